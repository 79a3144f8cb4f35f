"""What ten times the steps, or ten times the ranks, cost."""

from measure import HEADTAIL, Cost, cost_of, row, work_path
from simulation import training_job


def costs(ranks: int, steps: int) -> dict[str, Cost]:
    log = work_path("scale.htl")
    simulated = cost_of(HEADTAIL, "run", training_job(ranks, steps), "-o", log, runs=2)
    return {"run -o": simulated, "replay": cost_of(HEADTAIL, "replay", log, runs=2)}


def main() -> None:
    for small, large in (((64, 100), (64, 1000)), ((64, 40), (640, 40)), ((1640, 2), (16_384, 2))):
        bases = costs(*small)
        for command, cost in costs(*large).items():
            base = bases[command]
            row(
                f"`{command}`, {large[0]:,} ranks, {large[1]:,} steps",
                cost,
                f"{small[0]:,} ranks, {small[1]:,} steps: {base}",
                f"{cost.seconds / base.seconds:.1f}x the time, {cost.mib / base.mib:.1f}x the memory",
            )


if __name__ == "__main__":
    main()
