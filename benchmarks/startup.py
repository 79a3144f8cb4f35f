"""Every command on a small input, where starting up is most of the cost."""

import sys

from measure import HEADTAIL, ROOT, cost_of, row, work_path

SAMPLES = ROOT / "headtail" / "samples"


def main() -> None:
    dumps, trace, log = SAMPLES / "nccl_hang", SAMPLES / "h100_fork_join.json.gz", work_path("small.htl")
    for arguments in (
        ["--help"],
        ["run", "data_parallel", "-o", log],
        ["diagnose", dumps],
        ["replay", trace],
        ["verify", log],
        ["cat", log],
        ["import", trace, "-o", work_path("imported.htl")],
        ["extract", dumps, "-o", work_path("small.yaml")],
        ["explain", trace],
        ["whatif", trace],
        ["diff", trace, trace],
        ["report", trace, "-o", work_path("small.html")],
        ["export", trace, "-o", work_path("small.json")],
        ["codegen", "-o", work_path("probes")],
        ["demo"],
    ):
        row(f"`{arguments[0]}`, small", cost_of(HEADTAIL, *arguments, runs=5))
    program = "import sys, headtail; headtail.load(sys.argv[1]).summary"
    row(
        "`headtail.load`, small, with Python's start",
        cost_of(sys.executable, "-P", "-c", program, trace, runs=5),
    )


if __name__ == "__main__":
    main()
