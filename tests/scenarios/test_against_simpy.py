"""The simulator and an independent model in SimPy must agree to the nanosecond."""

from hypothesis import given, settings
from hypothesis import strategies as st
from peers import peer
from playing import play

Model = peer("simpy_model").Model

times = st.integers(0, 5000).map("{}ns".format)
streams = st.sampled_from(["main", "comm", "side"])
events = st.sampled_from(["a", "b"])


@st.composite
def scenarios(draw):
    ranks = draw(st.integers(1, 6))
    some_ranks = st.lists(st.integers(0, ranks - 1), min_size=1, unique=True)
    groups = {
        "row": {"size": draw(st.integers(1, 4))},
        "column": {"stride": draw(st.integers(1, 4))},
        "few": draw(some_ranks),
    }

    def step(**fields):
        plain = st.fixed_dictionaries(fields)
        return st.one_of(plain, plain, plain, st.fixed_dictionaries(fields | {"ranks": some_ranks}))

    leaves = st.one_of(
        step(host=st.sampled_from(["load", "log"]), time=times),
        step(kernel=st.just("gemm"), time=times, stream=streams),
        step(
            collective=st.just("reduce"),
            time=times,
            stream=streams,
            group=st.sampled_from([*groups, "world"]),
        ),
        step(record=events, stream=streams),
        step(wait=events, stream=streams),
        step(sync=streams | st.just("all")),
    )
    program = st.lists(leaves, max_size=6)
    for _ in range(2):
        loops = step(repeat=st.integers(0, 3), steps=program) | step(span=st.just("outer"), steps=program)
        program = st.lists(leaves | loops, min_size=2, max_size=7)
    return {"ranks": ranks, "groups": groups, "program": draw(program)}


@settings(max_examples=250)
@given(scenarios())
def test_duration_counts_and_span_totals_agree(scenario):
    expected, summary = Model(scenario).run(), play(scenario).summary
    assert summary.duration_ns == expected["duration_ns"]
    assert [[d.ops.launched, d.ops.head, d.ops.tail] for d in summary.devices] == expected["ops"]
    assert {row.name: row.total_ns for row in summary.durations} == dict(expected["span_total_ns"])
    if any(launched > tail for launched, _, tail in expected["ops"]):
        assert summary.diagnosis.verdict == "hang"
        assert summary.diagnosis.culprits
    else:
        assert summary.diagnosis.verdict == "healthy"
