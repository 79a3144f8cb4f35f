"""What ten times the steps, or ten times the ranks, cost."""

from measure import HEADTAIL, Cost, cost_of, row, work_path
from simulation import training_job


def simulated(ranks: int, steps: int) -> Cost:
    return cost_of(HEADTAIL, "run", training_job(ranks, steps), "-o", work_path("scale.htl"), runs=1)


def main() -> None:
    for small, large in (((64, 100), (64, 1000)), ((1640, 2), (16_384, 2))):
        base, grown = simulated(*small), simulated(*large)
        growth = f"{grown.seconds / base.seconds:.1f}x the time, {grown.mib / base.mib:.1f}x the memory"
        row(
            "`run -o`, {:,} ranks, {:,} steps".format(*large),
            grown,
            "{:,} and {:,}: {}".format(*small, base),
            growth,
        )


if __name__ == "__main__":
    main()
