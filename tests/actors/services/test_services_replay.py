"""Whatever a program does to the services, replay gives the live state: at its end, and at any moment."""

import contextlib

from hypothesis import given, settings
from hypothesis import strategies as st
from service_runs import SECOND, Bench, collective, work

from headtail.events.errors import InputError
from headtail.replay.msprof import api_records

TICK = 25 * SECOND  # a few of them make a heartbeat's period


def call(path, *arguments):
    return st.tuples(st.just(path), st.tuples(*arguments))


def one_of(*words):
    return st.sampled_from(words)


ticks, streams, names = st.integers(0, 6).map(TICK.__mul__), one_of("main", "side"), one_of("a", "b")
levels, devices = st.integers(0, 3), st.lists(st.integers(0, 1), max_size=2)
TIME = [call("work", ticks), call("sync")]
COUNTER = [
    *(call(f"counter.{name}") for name in ("init", "deinit", "clear", "read")),
    call("collective", ticks, names, streams),
    call("counter.add", one_of("head", "tail"), streams, one_of(None, "stars", "ffts")),
    call("mode", one_of("single_op", "graph", "reserved"), st.sets(one_of("ffts", "aicpu", "fused", "aiv"))),
    call("counter.start_heartbeat", st.just("100s"), st.booleans()),
]
DURATIONS = [
    *(call(f"durations.{name}") for name in ("finalize", "print", "clear")),
    call("durations.init", levels),
    call("durations.add", names, levels),
    call("durations.begin", names),
    call("durations.end", names),
    call("toggle", st.just("AUTOFUSE_DFX_FLAGS")),
]
API = [
    call("api.start", devices, st.integers(1, 3)),
    call("api.stop", devices),
    call("api.work", names, ticks, st.booleans()),
    call("api.begin", names),
    call("api.end", st.booleans()),
    call("toggle", st.just("GE_PROFILING_TO_STD_OUT")),
]
programs = st.one_of(
    st.lists(st.one_of(*TIME, *calls), min_size=8, max_size=30)
    for calls in (COUNTER, DURATIONS, API, COUNTER + DURATIONS + API)
)


def perform(host, path, arguments):
    if path == "toggle":
        name, was = arguments[0], host.environment
        host.environment = {} if name in was else {name: "att_profiling=true"}
    elif path == "mode":
        host.counter.set_mode(arguments[0], **dict.fromkeys(arguments[1], True))
    elif "." in path:
        service, method = path.split(".")
        getattr(getattr(host, service), method)(*arguments)
    else:
        {"work": work, "collective": collective, "sync": type(host).sync}[path](host, *arguments)


@settings(max_examples=120)
@given(programs, st.lists(st.integers(0, 20 * TICK), max_size=2))
def test_replay_gives_the_live_state(calls, moments_ns):
    def program(host):
        open_calls = 0
        for path, arguments in calls:
            if path != "api.end" or open_calls:
                open_calls += (path == "api.begin") - (path == "api.end")
                with contextlib.suppress(InputError):  # a stopwatch that is not running
                    perform(host, path, arguments)
                yield
        yield work(host, 21 * TICK)

    bench = Bench(program, ranks=2)
    live = {at_ns: bench.summary_at(at_ns) for at_ns in sorted(moments_ns)}
    run = bench.finish()
    assert bench.replayed().summary == run.summary
    assert {at_ns: bench.replayed(at_ns).summary for at_ns in live} == live
    assert len(list(api_records(run))) == sum(row.count for row in run.summary.api)
