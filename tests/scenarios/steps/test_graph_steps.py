import pytest

from headtail.events.errors import InputError
from headtail.events.messages import Ending, OpTail
from headtail.replay.loading import load
from headtail.scenarios.launcher import simulate
from headtail.scenarios.scenario import parse_scenario

HEAD = """ranks: 2
groups: {first: [0]}
tilings: {small: {key: 30}}
graphs:
  pair: {nodes: [{name: a, tiling: small}, {name: sum, type: HcomAllReduce, stream: 1, tiling: small}]}
  other: {nodes: [{name: b, tiling: small}]}
program:
"""


def run(*steps, more="", **options):
    return simulate(parse_scenario(HEAD + "".join(f"  - {step}\n" for step in steps) + more), **options)


def tails(finished, rank=0):
    return {m.work.name: m.at_ns for m in finished.messages() if type(m) is OpTail and m.lane.rank == rank}


def run_file(path, execute):
    text = f"ranks: 1\ngraphs: {{net: {{file: {path.name}}}}}\nprogram: [{{load: net}}, {execute}, {{sync: main}}]"
    return simulate(parse_scenario(text, path.with_name("scenario.yaml")))


def test_a_real_models_tasks_run_and_its_wait_blocks_until_the_record(data):
    execute = "{execute: net, time: 10ns, times: {'*RandomStandardNormal': 500ns}}"
    finished = run_file(data / "graphs/autoencoder.om", execute)
    device = finished.summary.devices[0]
    assert [(stream.name, stream.tail) for stream in device.streams] == [("net/0", 28), ("net/1", 2)]
    assert (device.device_events, device.compute_ns) == (25, 500 + 15 * 10)
    ended = tails(finished)
    assert (ended["trans_TransData_17"], ended["hh_om_0_Recv_0"], ended["end of graph"]) == (90, 500, 650)


@pytest.mark.parametrize(("name", "kernels"), [("tdnn.json", 73), ("resnet50.json", 60)])
def test_json_runs_the_operators_that_it_lists_tasks_for(data, name, kernels):
    device = run_file(data / "graphs" / name, "{execute: net, time: 1us}").summary.devices[0]
    assert (device.device_events, device.ops.tail) == (kernels, device.ops.launched)


def test_an_execution_follows_its_stream_which_then_waits_for_all_of_it():
    finished = run(
        "{load: pair}",
        "{kernel: before, time: 100ns, ranks: [0]}",
        "{kernel: before, time: 400ns, ranks: [1]}",
        "{execute: pair, times: {a: 10ns, Hcom*: 20ns}}",
        "{kernel: after, time: 1ns}",
    )
    assert tails(finished) == {"before": 100, "a": 110, "sum": 420, "after": 421}
    assert finished.summary.devices[0].counter.tail == 1


def test_each_graph_has_its_own_tiling_from_its_load_to_its_unload(tmp_path):
    pause = "{host: pause, time: 10ns}"
    steps = "{load: pair}", pause, "{load: other}", "{load: other}", "{execute: other, time: 1ns}", pause
    run(pause, *steps, "{unload: pair}", log=tmp_path / "run.htl")
    devices = [load(tmp_path / "run.htl", at=at).summary.devices[1] for at in (9, 10, 20, 30)]
    assert [(d.tiling.ids, d.tiling.results) for d in devices] == [(0, 0), (2, 1), (3, 2), (1, 1)]
    assert [[(g.name, g.loaded, g.executions) for g in d.graphs] for d in devices] == [
        [],
        [("pair", True, 0)],
        [("pair", True, 0), ("other", True, 1)],
        [("pair", False, 0), ("other", True, 1)],
    ]


def test_jitter_follows_the_seed():
    steps = "{load: other}", "{execute: other, time: 1ms, jitter: 10%}"
    first, again, second = (tails(run(*steps, seed=seed))["b"] for seed in (1, 1, 2))
    assert first == again != second
    assert 900_000 <= min(first, second) <= max(first, second) <= 1_100_000


def test_a_rank_whose_load_a_fault_skips_crashes_when_it_executes():
    steps = "{span: setup, steps: [{load: pair}]}", "{execute: pair, time: 1ms}", "{sync: all}"
    devices = run(*steps, more="faults: [{skip: setup, rank: 1}]").runtime.devices
    ends = [devices[rank, 0].record.ends[0] for rank in (0, 1)]
    assert [(end.how, end.detail) for end in ends] == [(Ending.BLOCKED, ""), (Ending.CRASHED, "execute pair")]


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (["{load: piar}"], "Did you mean 'pair'"),
        (["{execute: other, time: 1ms}"], "is never loaded"),
        (["{execute: other, time: 1ms}", "{load: other}"], "rank 0 has no graph 'other' loaded"),
        (["{execute: pair, times: {a: 1ms}}"], "the task 'sum' has no time"),
        (["{execute: pair, time: 1ms, times: {sun: 1ms}}"], "Did you mean 'sum'"),
        (["{execute: pair, time: 1ms, group: first}"], "rank 1 is not in 'first'"),
    ],
)
def test_a_mistake_has_its_line(steps, message):
    with pytest.raises(InputError, match=f"line 9: .*{message}"):
        run("{load: pair}", *steps)


def test_a_file_and_a_description_do_not_mix():
    with pytest.raises(InputError, match=r"line 2: .*cannot also have 'nodes'"):
        parse_scenario("ranks: 1\ngraphs: {net: {file: m.om, nodes: [{name: a}]}}\nprogram: []")


def test_a_fault_can_name_a_task():
    steps = "{load: pair}", "{execute: pair, time: 1ms}", "{sync: all}"
    assert run(*steps, more="faults: [{skip: sum, rank: 1}]").diagnosis.culprits == [1]


@pytest.mark.parametrize(
    ("fault", "executions", "culprits", "duration_ns"),
    [("skip:", 1, [1], 20), ("stall:", 1, [1], 20), ("factor: 3, slow:", 2, [], 40)],
)
def test_a_fault_can_name_an_execution(fault, executions, culprits, duration_ns):
    steps = "{load: pair}", "{repeat: 2, steps: [{execute: pair, time: 10ns}]}", "{sync: all}"
    summary = run(*steps, more=f"faults: [{{{fault} pair, rank: 1, occurrence: 2}}]").summary
    assert [device.graphs[0].executions for device in summary.devices] == [2, executions]
    assert (summary.diagnosis.culprits, summary.duration_ns) == (culprits, duration_ns)


def test_a_fault_strikes_once_where_a_task_has_its_graphs_name():
    text = """ranks: 1
graphs: {a: {nodes: [{name: a}]}}
program: [{load: a}, {execute: a, time: 10ns}]
faults: [{slow: a, factor: 3, rank: 0}]"""
    assert simulate(parse_scenario(text)).summary.duration_ns == 30
