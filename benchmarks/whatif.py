"""Times `headtail whatif` on a large trace, and on simulated jobs of more and more ranks."""

import json

from measure import DATA, HEADTAIL, cost_of, row, work_path

LAYER = [
    {"kernel": "gemm", "time": "800us", "jitter": "5%"},
    {"record": "gradients"},
    {"wait": "gradients", "stream": "comm"},
    {"collective": "all_reduce", "stream": "comm", "time": "400us"},
]
STEP = [{"host": "load_batch", "time": "2ms"}, {"repeat": 8, "steps": LAYER}, {"sync": "all"}]


def main():
    if (large := DATA / "large").is_dir():
        row("whatif, 559,000 events", cost_of(HEADTAIL, "whatif", large, "--scale", "*gemm*=0.5", runs=1))
        row("whatif, 559,000 events, ranking 8 items", cost_of(HEADTAIL, "whatif", large, runs=1))
    for ranks in (256, 1024, 4096):
        scenario, log = work_path("whatif.json"), work_path("whatif.htl")
        program = [{"repeat": 4, "steps": [{"span": "step", "steps": STEP}]}]
        scenario.write_text(json.dumps({"ranks": ranks, "program": program}))
        cost_of(HEADTAIL, "run", scenario, "-o", log, runs=1)
        cost = cost_of(HEADTAIL, "whatif", log, "--scale", "gemm=0.5", runs=1)
        row(f"whatif, {ranks:,} ranks, {ranks * 64:,} ops", cost)


if __name__ == "__main__":
    main()
