"""Small runs for the tests of pages and exports."""

import json

import headtail
from headtail.scenarios.scenario import parse_scenario

HOSTILE = "</script><img src=x onerror=alert(1)>"

# A step is 1 ms on the host, 2 ms of gemm and 1 ms of all_reduce: 4 ms.
TRAINING = """
params: {ranks: 4, name: gemm}
ranks: $ranks
groups: {tp: {size: 2}}
program:
  - repeat: 3
    steps:
      - span: step
        steps:
          - {host: load_batch, time: 1ms}
          - {kernel: $name, time: 2ms}
          - {collective: all_reduce, group: tp, time: 500us}
          - {collective: all_reduce, time: 500us}
          - {sync: all}
"""
STALL = "faults: [{stall: load_batch, rank: 2, occurrence: 3}]"


def training(extra="", log=None, **params):
    """`extra` holds further keys of the scenario."""
    scenario = parse_scenario(TRAINING + extra, params={k: json.dumps(v) for k, v in params.items()})
    return headtail.simulate(scenario, log=log)


def kernel(name, ts, dur, stream=7, **args):
    args = {"device": 0, "stream": stream, **args}
    return {
        "ph": "X",
        "cat": "kernel",
        "name": name,
        "pid": 0,
        "tid": stream,
        "ts": ts,
        "dur": dur,
        "args": args,
    }


def span(name, ts, dur, cat="user_annotation", **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": 9, "tid": 9, "ts": ts, "dur": dur, "args": args}


def trace_file(path, *events):
    path.write_text(json.dumps({"schemaVersion": 1, "traceEvents": events}))
    return path
