"""`headtail graph`, and the execution of a graph, on models that are built here."""

import sys
import tempfile
from pathlib import Path

from measure import HEADTAIL, ROOT, cost_of, row

sys.path.insert(0, str(ROOT / "tests" / "support"))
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


def main():
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        ge.write_om(folder / "weights.om", ge.partitions(*ge.compress(build_model(2000)), p1=10**9))
        row("`graph`, 1 GB of weights and 2,000 nodes", cost_of(HEADTAIL, "graph", folder / "weights.om"))
        large = build_model(20_000)
        for form in ("recent", "om", "json", "text"):
            path = ge.write(folder, form, large)
            job = f"`graph --check`, 20,000 nodes, {path.stat().st_size / 1e6:.0f} MB of {path.suffix}"
            row(job, cost_of(HEADTAIL, "graph", "--check", path))
        (folder / "execute.yaml").write_text(SCENARIO)
        row("`run`, 2,000 tasks 20 times on 8 ranks", cost_of(HEADTAIL, "run", folder / "execute.yaml"))


if __name__ == "__main__":
    main()
