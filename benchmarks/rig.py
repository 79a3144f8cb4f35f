"""A rig beside the same program as a scenario file, and the rate at which seeds are explored."""

import gc
import sys
import tempfile
from pathlib import Path

from measure import HEADTAIL, cost_of, row, seconds_of

import headtail

TRAINING = """
      - span: step
        steps:
          - {host: load, time: 2ms}
          - {kernel: forward, time: 3ms}
          - {kernel: backward, time: 6ms}
          - {record: grads}
          - {wait: grads, stream: comm}
          - {collective: all_reduce, stream: comm, time: 1ms}
          - {sync: all}
"""
AWAITS_ONLY = """
      - {host: load, time: 2ms}
"""


async def training(host, steps):
    for _ in range(steps):
        with host.span("step"):
            await host.work("load", time="2ms")
            host.kernel("forward", time="3ms")
            host.kernel("backward", time="6ms")
            host.record("grads")
            host.wait("grads", stream="comm")
            host.collective("all_reduce", stream="comm", time="1ms")
            await host.sync()


async def awaits_only(host, steps):
    for _ in range(steps):
        await host.work("load", time="2ms")


def alone(run):
    """Neither pays for the other's garbage."""
    gc.collect()
    return seconds_of(run, 1)


def compare(title, body, worker, ranks, steps, folder):
    """The rig's speed, as a share of the file's."""
    path = folder / "job.yaml"
    path.write_text(f"ranks: {ranks}\nprogram:\n  - repeat: {steps}\n    steps:{body}")

    def by_rig():
        return headtail.Rig().run_sync(lambda host: worker(host, steps), ranks=ranks).summary

    def by_file():
        return headtail.simulate(path).summary

    assert by_rig() == by_file()
    in_turn = [(alone(by_rig), alone(by_file)) for _ in range(5)]  # both meet the same load
    rig_s, file_s = map(min, zip(*in_turn, strict=True))
    job = f"rig: {title}, {ranks:,} ranks, {steps:,} steps"
    row(job, f"{rig_s:.3f} s", f"the scenario file: {file_s:.3f} s", f"{file_s / rig_s:.2f} of its speed")
    return file_s / rig_s


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        shares = [
            compare("training", TRAINING, training, 4, 10, folder),
            compare("training", TRAINING, training, 8, 2000, folder),
            compare("training", TRAINING, training, 1024, 20, folder),
            compare("the worst case, nothing but awaits", AWAITS_ONLY, awaits_only, 8, 20_000, folder),
        ]
        for jobs in (["--jobs", 1], []):
            cost = cost_of(HEADTAIL, "explore", "rare_skip", "-o", folder, *jobs, runs=1)
            row(
                f"explore rare_skip: 100 seeds and the shrink, on {'one core' if jobs else 'all cores'}", cost
            )
    return int(min(shares) < 0.5)


if __name__ == "__main__":
    sys.exit(main())
