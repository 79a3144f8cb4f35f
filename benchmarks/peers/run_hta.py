"""Speed peer: load Kineto traces in Holistic Trace Analysis (HTA) and print three summaries.

Usage: run_hta.py TRACE_OR_FOLDER [--all-steps]

Install (in a virtual environment of its own):
    pip install pandas==2.2.3 numpy==2.2.6 plotly networkx PyYAML psutil pydot
    pip install --no-deps HolisticTraceAnalysis==0.5.0

A folder holds one .json or .json.gz file per rank. By default HTA leaves out the last
ProfilerStep; --all-steps keeps it. HTA's times are whole microseconds, so use it to compare
speed and memory, not as the truth. The last line is a JSON object with this run's cost.
"""

import json
import logging
import resource
import sys
import time
import warnings
from pathlib import Path


def main(argv):
    paths = [a for a in argv if a != "--all-steps"]
    if len(paths) != 1:
        sys.exit(__doc__)
    target = Path(paths[0]).resolve()
    files = [target] if target.is_file() else sorted(target.glob("*.json")) + sorted(target.glob("*.json.gz"))
    if not files:
        sys.exit(f"{target}: no .json or .json.gz trace found")

    began = time.perf_counter()
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)
    from hta.trace_analysis import TraceAnalysis

    imported = time.perf_counter()
    # Ranks are numbered in file order, so a trace without distributedInfo loads too.
    analysis = TraceAnalysis(
        trace_files={rank: str(file) for rank, file in enumerate(files)},
        trace_dir=str(files[0].parent),
        include_last_profiler_step="--all-steps" in argv,
    )
    loaded = time.perf_counter()

    print("Temporal breakdown", analysis.get_temporal_breakdown(visualize=False).to_string(), sep="\n")
    print("\nCommunication overlap", analysis.get_comm_comp_overlap(visualize=False).to_string(), sep="\n")
    by_type, by_name = analysis.get_gpu_kernel_breakdown(visualize=False, include_memory_kernels=True)
    print("\nKernel breakdown", by_type.to_string(), by_name.to_string(max_colwidth=60), sep="\n")
    done = time.perf_counter()

    peak = max(resource.getrusage(who).ru_maxrss for who in (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    print(
        json.dumps(
            {
                "import_s": round(imported - began, 3),
                "load_s": round(loaded - imported, 3),
                "analyse_s": round(done - loaded, 3),
                "largest_process_mib": round(peak / (2**20 if sys.platform == "darwin" else 2**10)),
            }
        )
    )


if __name__ == "__main__":
    main(sys.argv[1:])
