import json
import random

import pytest
from made_traces import Trace
from parallel_jobs import Job, simulate

import headtail


@pytest.mark.parametrize("case", ["ddp_even", "ddp_slow_rank_2"])
def test_real_jobs_give_their_truths(data, case):
    folder = data / "stragglers" / case
    truth = json.loads((folder / "truth.json").read_text())

    assert headtail.load(folder).summary.stragglers == truth["stragglers"]


@pytest.mark.parametrize("slow_count", [0, 1, 2])
@pytest.mark.parametrize("seed", range(20))
def test_slowed_ranks_are_named_with_their_spans_and_no_victim_is(tmp_path, seed, slow_count):
    dice = random.Random(seed)
    job = Job.draw(dice)
    factors = {"forward": 3, "backward": 2} | ({"load_batch": 8 * job.micro_batches} if job.sync else {})
    slow = {rank: dice.choice(list(factors)) for rank in dice.sample(range(job.ranks), slow_count)}
    faults = [{"slow": name, "rank": rank, "factor": factors[name]} for rank, name in slow.items()]

    run = simulate(tmp_path, job.scenario(faults), seed=seed)

    assert run.summary.stragglers == sorted(slow)
    assert {row.rank: row.span for row in headtail.explain(run).straggler_causes} == slow


def test_a_small_but_steady_delay_is_named(tmp_path):
    job = Job(1, 4, 2, steps=30, micro_batches=1, jitter=5, overlap=True, own_streams=False, sync=True)

    run = simulate(tmp_path, job.scenario([{"slow": "backward", "rank": 5, "factor": 1.2}]))

    assert run.summary.stragglers == [5]


@pytest.mark.parametrize("skew", [0, 4_000, 3_600_000_000])
@pytest.mark.parametrize("first", [0, 1])
def test_neither_clock_skew_nor_a_later_window_matters(tmp_path, skew, first):
    for rank in range(3):
        trace = Trace(rank, 3, skew if rank == 0 else 0)
        for number in range(first if rank == 0 else 0, 10):
            start = 10_000 * number
            ready = start + (8000 if rank == 1 else 2000)
            trace.kernel("gemm", start, start + 10, ready)
            trace.all_reduce(start + 20, ready + 1, start + 9000, elements=1024 << number % 2)
            trace.call("cudaDeviceSynchronize", start + 30, start + 9010)
        trace.save(tmp_path)

    explanation = headtail.explain(headtail.load(tmp_path))

    assert explanation.stragglers == [1]
    assert explanation.findings[0].text.startswith("Rank 1 keeps its peers waiting")
    assert explanation.groups[0].slowest == 1
    assert explanation.duration_ns < 100_000_000


@pytest.mark.parametrize(("replicas", "named"), [(2, []), (1, [2])])
def test_a_stage_that_is_heavier_by_design_is_named_only_where_it_has_no_like(tmp_path, replicas, named):
    scenario = f"""
    mesh: {{pp: 3, dp: {replicas}}}
    program:
      - repeat: 20
        steps:
          - {{recv: in, peer: previous, group: pp, time: 10us}}
          - {{kernel: layers, time: 2ms}}
          - {{kernel: loss, time: 1ms, ranks: {list(range(2 * replicas, 3 * replicas))}}}
          - {{send: out, peer: next, group: pp, time: 10us}}
      - {{collective: all_reduce, group: dp, time: 1ms}}
    """
    assert simulate(tmp_path, scenario).summary.stragglers == named


def test_an_even_pipeline_has_none_at_any_moment(tmp_path):
    job = Job(4, 1, 1, steps=2, micro_batches=4, jitter=0, overlap=False, own_streams=False, sync=False)
    simulate(tmp_path, job.scenario(), log=tmp_path / "a.htl")

    for at_ms in range(5, 80, 5):
        assert headtail.load(tmp_path / "a.htl", at=f"{at_ms}ms").summary.stragglers == []


def one_step(ranks, jitter, faults=()):
    timed = [{"host": "load_batch", "time": "1ms"}, {"kernel": "gemm", "time": "2ms"}]
    program = [
        step | {"jitter": f"{jitter}%"} for step in (*timed, {"collective": "all_reduce", "time": "1ms"})
    ]
    return {"ranks": ranks, "program": [*program, {"sync": "all"}], "faults": list(faults)}


@pytest.mark.parametrize("ranks", [2, 3, 8, 32])
def test_one_step_with_much_jitter_names_nobody(tmp_path, ranks):
    for seed in range(25):
        assert simulate(tmp_path, one_step(ranks, 30), seed=seed).summary.stragglers == []


@pytest.mark.parametrize(("ranks", "jitter", "factor"), [(2, 0, 2), (4, 0, 1.6), (16, 5, 2), (8, 30, 5)])
def test_one_step_is_enough_where_the_delay_is_beyond_chance(tmp_path, ranks, jitter, factor):
    scenario = one_step(ranks, jitter, [{"slow": "gemm", "rank": 1, "factor": factor}])

    assert simulate(tmp_path, scenario).summary.stragglers == [1]
