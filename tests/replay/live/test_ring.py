"""The drain of NCCL's ring, fed with dumps in the place of a running job."""

import json
import pickle

import pytest
from live_jobs import of_kind

import headtail
from headtail.actors.live import tape
from headtail.events.evidence import OpTimedOut
from headtail.events.messages import OpHead, OpLaunched, OpTail, Remark
from headtail.replay.live.ring import RingDrain


@pytest.fixture
def drain(tmp_path, monkeypatch):
    """Looks at each dump in turn, two seconds apart."""

    def drain(rank, dumps):
        monkeypatch.setenv("RANK", str(rank))
        ring = RingDrain(rank, lambda entries, stacks, only_open: current)
        with headtail.record(tmp_path):
            for current in dumps:  # noqa: B007
                monkeypatch.setattr(tape, "EPOCH_NS", tape.EPOCH_NS + 2 * 10**9)
                ring.poll(False)

    return drain


def dump(first, *states, name="nccl:all_reduce"):
    entries = [
        {
            "record_id": number,
            "collective_seq_id": number + 1,
            "profiling_name": name,
            "process_group": ("0", "default_pg"),
            "state": state,
        }
        for number, state in enumerate(states, first)
    ]
    return pickle.dumps({"version": "2.10", "pg_config": {"0": {"ranks": "[0, 1]"}}, "entries": entries})


def test_each_op_is_told_once_however_often_it_is_seen(tmp_path, drain):
    drain(
        0, [dump(0), dump(0, "started"), dump(0, "completed", "scheduled"), dump(1, "completed", "completed")]
    )

    assert [launch.seq for launch in of_kind(tmp_path, OpLaunched)] == [1, 2, 3]
    assert [len(of_kind(tmp_path, kind)) for kind in (OpHead, OpTail, OpTimedOut, Remark)] == [3, 3, 0, 0]


def test_a_ring_that_wrapped_unseen_is_said_to_have_and_leaves_nothing_open(tmp_path, drain):
    drain(0, [dump(0, "scheduled"), *[dump(50, "completed")] * 4])

    assert [launch.seq for launch in of_kind(tmp_path, OpLaunched)] == [1, 51]
    assert [len(of_kind(tmp_path, kind)) for kind in (OpTail, OpTimedOut, Remark)] == [2, 0, 1]


@pytest.mark.parametrize(
    "job",
    ["crossed_groups", "device_stuck", "healthy_mixed", "host_stall", "pipeline_stall", "transitive_tp_dp"],
)
def test_real_rings_give_the_answer_that_their_dumps_give(tmp_path, data, drain, job):
    for path in (data / "nccl" / job).glob("*rank_*"):
        drain(int(path.name.rpartition("_")[2]), [path.read_bytes()] * 4)

    truth = json.loads((data / "nccl" / job / "truth.json").read_text())
    diagnosis = headtail.load(tmp_path).diagnosis
    assert (diagnosis.verdict, diagnosis.culprits) == (truth["verdict"], truth["culprits"])
