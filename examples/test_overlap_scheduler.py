"""A scheduler that overlaps gradient all-reduces with the backward pass, and the ordering bug that a rig finds.

The model has two towers, whose backward passes run side by side on two streams. Sending each tower's gradients
as soon as they are ready looks right, and nearly always is. But now and then the towers finish in another order
on one rank, which then pairs its text gradients with its peers' image gradients.

    pytest test_overlap_scheduler.py
"""

import asyncio
from typing import NamedTuple

import pytest


class Tower(NamedTuple):
    name: str
    backward: str
    parameters: int


TOWERS = [Tower("text", "4ms", 20_000_000), Tower("image", "4.8ms", 30_000_000)]


def all_reduce(host, tower):
    host.collective("all_reduce", count=tower.parameters, dtype="bf16", stream="comm")


async def first_come_first_sent(host):
    """The bug: the order of the collectives depends on this rank's timing."""

    async def send_when_ready(tower):
        await host.done(tower.name)
        all_reduce(host, tower)

    await asyncio.gather(*map(send_when_ready, TOWERS))


async def in_fixed_order(host):
    """The fix: every rank queues them in one order, and the stream does the waiting."""
    for tower in TOWERS:
        host.record("gradients", stream=tower.name)
        host.wait("gradients", stream="comm")
        all_reduce(host, tower)


async def after_the_backward_pass(host):
    """No overlap, to compare with."""
    await host.sync()
    for tower in TOWERS:
        all_reduce(host, tower)


def training(scheduler):
    async def worker(host):
        for _ in range(5):
            with host.span("step"):
                for tower in TOWERS:
                    host.kernel("backward", time=tower.backward, jitter="10%", stream=tower.name)
                await scheduler(host)
                await host.sync()

    return worker


@pytest.mark.asyncio
async def test_first_come_first_sent_mixes_up_gradients_under_a_few_seeds(rig):
    runs = [await rig.run(training(first_come_first_sent), ranks=4, seed=seed) for seed in range(100)]

    broken = [run for run in runs if run.diagnosis.verdict != "healthy"]
    assert 0 < len(broken) < 20
    assert {run.diagnosis.verdict for run in broken} == {"mismatch"}


@pytest.mark.asyncio
async def test_one_slow_kernel_shows_the_bug_every_time(rig):
    rig.slow("backward", factor=2, rank=2, occurrence=1)  # its first kernel is the text tower's

    run = await rig.run(training(first_come_first_sent), ranks=4)

    assert (run.diagnosis.verdict, run.diagnosis.culprits) == ("mismatch", [2])


@pytest.mark.rig_seeds(25)
@pytest.mark.asyncio
async def test_a_fixed_order_holds_whatever_is_slow(rig):
    rig.slow("backward", factor=2, chance="20%")

    run = await rig.run(training(in_fixed_order), ranks=4)

    assert run.diagnosis.verdict == "healthy"


def test_a_fixed_order_still_overlaps(rig):
    overlapped = rig.run_sync(training(in_fixed_order), ranks=4).summary
    serial = rig.run_sync(training(after_the_backward_pass), ranks=4).summary

    assert overlapped.totals.comm_overlapped_ns > 0 == serial.totals.comm_overlapped_ns
    assert overlapped.steps.median_ns < serial.steps.median_ns
