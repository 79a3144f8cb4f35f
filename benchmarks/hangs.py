"""Diagnosing a folder of flight-recorder dumps, beside PyTorch's torchfrtrace."""

import subprocess
import sys
from pathlib import Path

from measure import HEADTAIL, PEERS, compare, cost_of, peer_environment, row, work_path


def dumps(ranks: int, entries: int) -> Path:
    folder = work_path(f"dumps-{ranks}x{entries}")
    if not (folder / "truth.json").exists():
        sizes = ["--ranks", str(ranks), "--entries", str(entries)]
        subprocess.run([sys.executable, PEERS / "make_dumps.py", folder, *sizes], check=True)
    return folder


def main() -> None:
    folder = dumps(256, 2000)
    ours = cost_of(HEADTAIL, "diagnose", folder, statuses=(1,))
    torchfrtrace = peer_environment("torch", "torch==2.13.0 tabulate") / "torchfrtrace"
    peer = cost_of(torchfrtrace, folder, "--prefix", "nccl_trace_rank_", runs=1, statuses=(0,))
    compare("`diagnose`, 256 dumps of 2,000 entries (torchfrtrace)", ours, peer)
    compare("the same in one process", cost_of(HEADTAIL, "diagnose", folder, "--jobs", 1, runs=1), peer)
    for ranks, entries in ((1024, 2000), (4096, 500)):
        cost = cost_of(HEADTAIL, "diagnose", dumps(ranks, entries), runs=1, statuses=(1,))
        growth = (
            f"{ranks * entries // (256 * 2000)}x the entries in {cost.seconds / ours.seconds:.1f}x the time"
        )
        row(f"`diagnose`, {ranks:,} dumps of {entries:,} entries", cost, "", growth)


if __name__ == "__main__":
    main()
