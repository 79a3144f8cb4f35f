import gzip
import json

from trace_reading import event, kernel, of_kind, read, remarks, write

from headtail.events.messages import OpHead, RecordEnded, RecordStarted


def places(messages):
    return {head.work.name: (head.lane.rank, head.lane.device) for head in of_kind(messages, OpHead)}


def test_files_without_a_rank_take_the_free_ones_in_natural_order(tmp_path):
    folder = tmp_path / "slow_rank_2"
    for name in ("run10", "run9", "rank-7"):
        write(folder / f"{name}.json", [kernel(name, 1, 1)])
    write(folder / "rank5.json", [kernel("first", 1, 1)], distributedInfo={"rank": 0})
    (folder / "z.json").write_text(
        json.dumps({"traceEvents": [kernel("last", 1, 1)], "distributedInfo": {"rank": 2}})
    )
    ranks = {name: rank for name, (rank, _) in places(read(folder)).items()}
    assert ranks == {"first": 0, "run9": 1, "last": 2, "run10": 3, "rank-7": 7}


def test_two_files_of_one_rank_are_different_devices(tmp_path):
    for name in "ab":
        write(tmp_path / f"{name}.json", [kernel(name, 1, 1)], distributedInfo={"rank": 3})
    messages = read(tmp_path)
    assert places(messages) == {"a": (3, 0), "b": (3, 1000)}
    assert "several traces" in remarks(messages)


def test_a_trace_unpacked_beside_its_archive_counts_once(tmp_path):
    content = write(tmp_path / "t.json", [kernel("same", 1, 1)]).read_bytes()
    (tmp_path / "t.json.gz").write_bytes(gzip.compress(content))
    assert len(of_kind(read(tmp_path), OpHead)) == 1
    write(tmp_path / "t.json", [kernel("other", 1, 1)])
    assert places(read(tmp_path)) == {"other": (0, 0), "same": (1, 0)}


def test_host_threads_belong_to_the_lowest_device_and_have_distinct_names(tmp_path):
    events = [kernel("k", 1, 1, device=5), kernel("k", 1, 1, device=2)]
    events += [event("cpu_op", "op", 1, 1, pid=pid, tid=1) for pid in (10, 11)]
    lanes = {message.lane for message in read(write(tmp_path / "t.json", events))}
    assert [lane.device for lane in lanes if lane.name.startswith("thread")] == [2, 2]


def test_a_trace_without_events_is_one_device_without_times(tmp_path):
    messages = read(write(tmp_path / "t.json", [], schemaVersion=1))
    assert [(type(message), message.at_ns) for message in messages] == [
        (RecordStarted, None),
        (RecordEnded, None),
    ]
