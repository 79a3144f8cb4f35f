"""A name that starts with a number is that test vector of the original heartbeat."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from service_runs import SECOND, run_text

from headtail.actors.services.heartbeat import Heartbeat, is_quoted, is_stuck, period_ns
from headtail.replay.loading import replay

TIMEOUT = 1836 * SECOND
JOB = """
ranks: 3
services: {%s}
program:
  - repeat: 3
    steps:
      - {host: load, time: 1s}
      - {collective: all_reduce, time: 1s}
      - {sync: all}
faults: [%s]
"""
STALL = "{stall: load, rank: 1, occurrence: 3}"


def stuck_samples(heartbeat, pair, until_s):
    times_s = []
    while (at_ns := heartbeat.next_ns) <= until_s * SECOND:
        heartbeat.sample_until(at_ns, pair)
        times_s += [at_ns // SECOND for episode in heartbeat.episodes if episode.last_ns == at_ns]
    return times_s


@pytest.mark.parametrize(("timeout_s", "period_s"), [(1836, 612), (204, 68), (100, 60)])
def test_25_the_period(timeout_s, period_s):
    assert period_ns(timeout_s * SECOND) == period_s * SECOND


def test_26_to_28_stuck_is_resting_between_ops():
    assert is_stuck((5, 5), (5, 5))
    assert not is_stuck((6, 5), (6, 5))
    assert [is_stuck((6, 5), (6, 6)), is_stuck((6, 6), (6, 6))] == [False, True]
    assert not is_stuck(None, None)


def test_29_a_pair_that_never_moves():
    assert stuck_samples(Heartbeat(0, TIMEOUT, back_off=True), (5, 5), 40000) == [1224, 2448, 4896, 39168]
    assert stuck_samples(Heartbeat(0, TIMEOUT), (5, 5), 3100) == [1224, 1836, 2448, 3060]


@pytest.mark.parametrize(("back_off", "over_s", "next_s"), [(True, 2448, 3060), (False, 1836, 2448)])
def test_30_a_pair_that_moves_again(back_off, over_s, next_s):
    heartbeat = Heartbeat(0, TIMEOUT, back_off)
    heartbeat.before_move(1300 * SECOND, lambda: (5, 5))
    heartbeat.sample_until(over_s * SECOND, (6, 6))
    [episode] = heartbeat.episodes
    assert (episode.first_ns, episode.over_ns) == (1224 * SECOND, over_s * SECOND)
    assert heartbeat.next_ns == next_s * SECOND


def test_31_the_quote_window():
    assert [is_quoted(TIMEOUT, age * SECOND) for age in (312, 313, 911, 912)] == [False, True, True, False]


@given(
    st.lists(st.tuples(st.integers(0, 5000), st.sampled_from([None, (0, 0), (1, 0), (1, 1)]))), st.booleans()
)
def test_jumping_over_like_samples_changes_nothing(stretches, back_off):
    jumping, stepping, now_s = Heartbeat(0, TIMEOUT, back_off), Heartbeat(0, TIMEOUT, back_off), 0
    for length_s, pair in stretches:
        now_s += length_s
        jumping.sample_until(now_s * SECOND, pair)
        stuck_samples(stepping, pair, now_s)
        assert (jumping.episodes, jumping.next_ns) == (stepping.episodes, stepping.next_ns)


def test_it_names_the_rank_that_failed_to_arrive():
    heartbeat = run_text(JOB % ("heartbeat: on", STALL)).summary.heartbeat
    [stuck] = heartbeat.stuck
    assert (stuck.ranks, stuck.count, stuck.at_ns, stuck.projected) == ([1], 2, 1224 * SECOND, True)
    assert (heartbeat.blamed, heartbeat.timeout_at_ns, stuck.quoted) == ([1], 1841 * SECOND, True)


def test_it_changes_no_other_figure():
    off, on = (run_text(JOB % (setting, STALL), shuffle=True).summary for setting in ("", "heartbeat: on"))
    for key in ("duration_ns", "totals", "kernels", "durations", "steps", "diagnosis"):
        assert getattr(on, key) == getattr(off, key)
    assert (off.heartbeat, on.messages) == (None, off.messages + 3)


@pytest.mark.parametrize(
    ("services", "fault", "stuck"),
    [
        ("heartbeat: on", "", []),  # it has ended long before the first sample
        ("heartbeat: on", "{stall: load, ranks: 0-2, occurrence: 3}", [[0, 1, 2]]),
        ("heartbeat: on", "{stall: all_reduce, rank: 1, occurrence: 3}", [[0, 2]]),  # idle, and innocent
        ("heartbeat: on, counter: {chip: 310P3}", STALL, []),
        ("heartbeat: {exec_timeout: 100s}", STALL, []),  # the timeout comes before the second sample
    ],
)
def test_it_blames_nobody_unless_a_peer_waits(services, fault, stuck):
    heartbeat = run_text(JOB % (services, fault)).summary.heartbeat
    assert ([report.ranks for report in heartbeat.stuck], heartbeat.blamed) == (stuck, [])


def test_an_uncounted_hang_looks_stuck_everywhere_but_one_rank_is_blamed():
    services = "heartbeat: on, counter: {mode: {aicpu: true, fused: true}}"
    heartbeat = run_text(JOB % (services, STALL)).summary.heartbeat
    assert ([report.ranks for report in heartbeat.stuck], heartbeat.blamed) == ([[0, 2], [1]], [1])


def test_a_deadlock_is_silent():
    run = run_text("""
        ranks: 2
        services: {heartbeat: on}
        program: [{recv: x, peer: next, ring: true, time: 1s}, {send: x, peer: next, ring: true, time: 1s}]
    """)
    assert run.summary.heartbeat.stuck == []


def test_a_crashed_rank_is_lost_and_not_stuck():
    heartbeat = run_text(JOB % ("heartbeat: on", STALL.replace("stall", "crash"))).summary.heartbeat
    assert (heartbeat.lost, heartbeat.stuck) == ([1], [])


def test_nothing_is_sampled_after_a_group_has_timed_out():
    run = run_text(JOB % ("heartbeat: on", STALL) + "groups: {world: {timeout: 10min}}")
    assert run.summary.heartbeat.stuck == []


def test_replay_shows_what_it_had_said_by_then():
    run = run_text(JOB % ("heartbeat: on", "{slow: load, rank: 1, occurrence: 3, factor: 1500}"))
    before, during = (replay(run.recording, s * SECOND).summary.heartbeat for s in (1223, 1224))
    assert (before.stuck, during.blamed, during.stuck[0].projected) == ([], [1], False)
    assert (run.summary.heartbeat.blamed, run.summary.heartbeat.stuck[0].resting) == ([], False)


def test_years_of_idling_cost_nothing():
    run = run_text(
        "{ranks: 64, services: {heartbeat: {exec_timeout: 1s}}, program: [{host: nap, time: 20000h}]}"
    )
    assert [stuck.samples for stuck in run.summary.heartbeat.stuck] == [20000 * 60 - 1]
