"""Times `headtail graph`, and the execution of a graph, as whole commands on models that it builds.

    python benchmarks/graphs.py [--nodes N]

The exit status is 1 if a model with 1 GB of weights takes a second or 150 MB.
"""

import argparse
import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "tests" / "support"))
import ge_models as ge

SCENARIO = """ranks: 8
graphs: {net: {file: weights.om}}
program: [{load: net}, {repeat: 20, steps: [{execute: net, time: 20us}, {sync: all}]}]
"""


def build_model(nodes):
    """Two streams that take turns. As in real models, a node has 30 attributes and each tensor 8."""
    described = ge.tensor(8, 1024, 4096, **{f"_tensor_attribute_{k}": [k, 1, 2] for k in range(8)})
    filler = {f"_compiler_attribute_{k}": [k, "some_text_value", True][k % 3] for k in range(30)}
    filler |= {"input_desc": [described] * 2, "output_desc": [described]}
    ops = [ge.op("node_0", "Data")]
    while len(ops) < nodes - 1:
        source, k = ops[-1], len(ops)
        stream = k // 50 % 2
        if stream != source["stream_id"]:
            ops.append(ge.op(f"send_{k}", "Send", source["stream_id"], event_id=k))
            ops.append(ge.op(f"recv_{k}", "Recv", stream, event_id=k))
        ops.append(ge.op(f"node_{k}", "MatMul", stream, [source["name"]], **filler))
    ops.append(ge.op("out", "NetOutput", ops[-1]["stream_id"], [ops[-1]["name"]], input_desc=[described]))
    return ge.model(ge.graph("net", *ops), weight_size=10**9, stream_num=2)


def build_files(folder, nodes):
    ge.write_om(folder / "weights.om", ge.partitions(*ge.compress(build_model(2000)), p1=10**9))
    (folder / "execute.yaml").write_text(SCENARIO)
    large = build_model(nodes)
    for form in ("recent", "om", "json", "text"):
        ge.write(folder, form, large)


def measure(*arguments):
    """Seconds and peak megabytes: the best of three runs."""
    runs = []
    for _ in range(3):
        start = time.perf_counter()
        process = subprocess.Popen([sys.executable, "-m", "headtail", *arguments], stdout=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        assert status == 0, arguments
        runs.append((time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e6))
    return min(runs)


def report(title, path, *arguments):
    seconds, megabytes = measure(*arguments, path)
    print(f"{title:<52}{path.stat().st_size / 1e6:>9,.0f} MB{seconds:>8.2f} s{megabytes:>7.0f} MB")
    return seconds, megabytes


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=20_000, help="of the large graph")
    nodes = parser.parse_args().nodes
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # In another process, as a child's peak memory starts from its parent's.
        builder = multiprocessing.Process(target=build_files, args=(folder, nodes))
        builder.start()
        builder.join()
        print(f"{'':<52}{'file':>12}{'time':>10}{'memory':>10}")
        seconds, megabytes = report("graph: 1 GB of weights, 2,000 nodes", folder / "weights.om", "graph")
        for path in sorted(set(folder.iterdir()) - {folder / "weights.om", folder / "execute.yaml"}):
            report(f"graph --check: {nodes:,} nodes, {path.name[-10:]}", path, "graph", "--check")
        report("run: 2,000 tasks, 20 times, on 8 ranks", folder / "execute.yaml", "run")
    return int(seconds >= 1 or megabytes >= 150)


if __name__ == "__main__":
    sys.exit(main())
