import asyncio
import contextvars

import pytest

import headtail

MS = 1_000_000


def test_a_sleep_passes_on_virtual_time(rig):
    async def worker(host):
        await asyncio.sleep(0)
        await asyncio.sleep(3600)
        host.kernel("gemm", time="1ms")

    assert rig.run_sync(worker).summary.duration_ns == 3_600_001 * MS


@pytest.mark.asyncio
async def test_tasks_and_queues_work_within_a_rank_and_between_ranks(rig):
    batches, seen = asyncio.Queue(maxsize=1), []

    async def produce(host):
        for batch in range(3):
            await host.work("load", time="2ms")
            await batches.put(batch)

    async def consume(host):
        for _ in range(3):
            seen.append((await batches.get(), host.now_ns // MS))

    async def worker(host):
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(consume(host) if host.rank else produce(host))

    await rig.run(worker, ranks=2)

    assert seen == [(0, 2), (1, 4), (2, 6)]
    await asyncio.sleep(0)  # the test's own loop is back


def test_a_timeout_fires_on_virtual_time_and_an_unused_one_costs_none(rig):
    async def worker(host):
        host.kernel("gemm", time="5ms")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(host.done(), 0.002)
        assert host.now_ns == 2 * MS
        async with asyncio.timeout(60):
            await host.sync()

    assert rig.run_sync(worker).summary.duration_ns == 5 * MS


def test_done_leaves_the_host_free(rig):
    async def worker(host):
        host.kernel("long", time="9ms")
        host.kernel("short", time="2ms", stream="side")
        long, short = host.done(), host.done("side")
        await asyncio.wait([long, short], return_when=asyncio.FIRST_COMPLETED)
        assert (host.now_ns, long.done()) == (2 * MS, False)
        await host.work("log", time="1ms")
        await long

    assert rig.run_sync(worker).summary.duration_ns == 9 * MS


def test_each_worker_has_its_own_context(rig):
    current = contextvars.ContextVar("rank")

    async def worker(host):
        current.set(host.rank)
        await host.work("load", time="1ms")
        assert current.get() == host.rank

    assert rig.run_sync(worker, ranks=3).summary.durations[0].count == 3


def test_the_test_can_wake_a_worker_between_steps(rig):
    go = asyncio.Event()

    async def worker(host):
        await go.wait()
        host.kernel("gemm", time="1ms")

    job = rig.start(worker)
    job.advance("5ms")
    go.set()

    assert job.finish().summary.duration_ns == 6 * MS


async def never_set():
    await asyncio.Event().wait()


async def polling(pause):
    while True:
        await pause()


@pytest.mark.asyncio
@pytest.mark.parametrize(
    ("outside", "message"),
    [
        (
            lambda host: never_set(),
            r"rank 1 awaits something that nothing in the rig will finish, at test_loop.py, line",
        ),
        (lambda host: asyncio.sleep(float("inf")), "nothing in the rig will finish"),
        (
            lambda host: asyncio.to_thread(print),
            r"cannot wait for threads, sockets or processes \(run_in_executor",
        ),
        (lambda host: asyncio.create_subprocess_exec("true"), "cannot wait for threads"),
        (lambda host: polling(lambda: asyncio.sleep(0)), "polls for what never comes"),
        (lambda host: polling(lambda: asyncio.sleep(1)), "polls for what never comes"),
        (lambda host: polling(host.sync), "polls for what never comes"),
    ],
)
async def test_what_the_rig_cannot_finish_is_an_error_and_no_hang(rig, outside, message, monkeypatch):
    monkeypatch.setattr("headtail.scenarios.rig.loop.MAX_IDLE_TURNS", 1000)

    async def worker(host):
        if host.rank == 1:
            await outside(host)
        host.collective("all_reduce", time="1ms")
        await host.sync()

    with pytest.raises(headtail.InputError, match=message):
        await rig.run(worker, ranks=2)


@pytest.mark.asyncio
async def test_a_future_of_the_tests_own_loop_is_refused(rig):
    future = asyncio.get_running_loop().create_future()

    async def worker(host):
        await future

    with pytest.raises(headtail.InputError, match="belongs to another event loop"):
        await rig.run(worker)


def test_waiting_for_a_worker_that_hung_is_a_hang(rig):
    loaded = asyncio.Event()

    async def worker(host):
        if host.rank == 0:
            host.kernel("gemm", time="1ms")
            await host.sync()
            loaded.set()
        await loaded.wait()

    rig.stall("gemm", rank=0)

    found = rig.run_sync(worker, ranks=2).diagnosis

    assert (found.headline, found.culprits) == ("Rank 0 is stuck in gemm on stream main", [0])


def test_a_worker_that_waits_for_a_hung_one_is_not_blamed_for_what_it_misses(rig, tmp_path):
    loaded = asyncio.Event()

    async def worker(host):
        if host.rank == 0:
            await host.work("load", time="1ms")
            loaded.set()
        if host.rank == 1:
            await loaded.wait()
        host.collective("all_reduce", time="1ms")
        await host.sync()

    rig.stall("load", rank=0)
    run = rig.run_sync(worker, ranks=3)
    run.save(tmp_path / "run.htl")

    assert (run.diagnosis.culprits, run.diagnosis.cause) == ([0], "not_launched")
    assert headtail.load(tmp_path).diagnosis == run.diagnosis


def test_workers_that_watch_a_hung_stream_are_not_blamed(rig):
    async def worker(host):
        if host.rank != 2:
            host.collective("all_reduce", time="1ms")
        await host.done()

    found = rig.run_sync(worker, ranks=4).diagnosis

    assert (found.culprits, found.victims) == ([2], [0, 1, 3])


def test_a_watch_that_was_given_up_explains_no_wait(rig):
    async def worker(host):
        if host.rank == 0:
            host.collective("all_reduce", time="1ms")
            host.done().cancel()
        await never_set()

    with pytest.raises(headtail.InputError, match="ranks 0, 1 awaits something"):
        rig.run_sync(worker, ranks=2)


def test_a_task_that_outlives_the_workers_does_not_keep_the_run_going(rig):
    async def worker(host):
        host.heartbeat = asyncio.create_task(polling(lambda: asyncio.sleep(0.001)))
        await host.work("load", time="2.5ms")

    assert rig.run_sync(worker, ranks=2).summary.duration_ns == 2.5 * MS


@pytest.mark.parametrize("kept", [False, True])
def test_a_failure_in_a_task_that_nobody_awaits_is_not_lost(rig, kept):
    tasks = []

    async def fail():
        raise KeyError("mine")

    async def worker(host):
        tasks.append(asyncio.create_task(fail()))
        if not kept:
            tasks.clear()
        await host.work("load", time="1ms")

    with pytest.raises(KeyError, match="mine"):
        rig.run_sync(worker)


def test_spans_of_two_tasks_cannot_overlap(rig):
    async def worker(host):
        async def phase(name, seconds):
            with host.span(name):
                await asyncio.sleep(seconds)

        await asyncio.gather(phase("a", 1), phase("b", 2))

    with pytest.raises(headtail.InputError, match="spans that overlap"):
        rig.run_sync(worker)
