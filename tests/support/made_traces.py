"""Small PyTorch profiler traces, written call by call. Times are in µs."""

import json


class Trace:
    def __init__(self, rank=0, world=1, skew=0):
        self._rank, self._world, self._skew = rank, world, skew
        self._events = []

    def _add(self, category, name, start, end, tid, **args):
        event = {"ph": "X", "cat": category, "name": name, "pid": 0, "tid": tid, "args": args}
        self._events.append(event | {"ts": 1000 + self._skew + start, "dur": end - start})

    def span(self, name, start, end, category="user_annotation", thread=1, **args):
        self._add(category, name, start, end, thread, **args)

    def call(self, name, start, end=None, thread=1):
        correlation = len(self._events) + 1
        self._add("cuda_runtime", name, start, end or start + 1, thread, correlation=correlation)
        return correlation

    def kernel(self, name, launch, head, tail, stream=7, category="kernel", call="cudaLaunchKernel", **args):
        """`launch` is the start of its call, or its start and end, or None where that was not recorded."""
        times = launch if isinstance(launch, tuple) else (launch,)
        correlation = 0 if launch is None else self.call(call, *times)
        self._add(
            category, name, head, tail, stream, device=0, stream=stream, correlation=correlation, **args
        )

    def all_reduce(self, launch, head, tail, elements=1024):
        group = {"Process Group Name": "0", "Process Group Ranks": str(list(range(self._world)))}
        about = {"Collective name": "allreduce", "In msg nelems": elements, "dtype": "Float"}
        self.kernel("ncclDevKernel_AllReduce", launch, head, tail, stream=20, **group, **about)

    def wait_stream(self, at):
        self.call("cudaEventRecord", at)
        self.call("cudaStreamWaitEvent", at + 2)

    def save(self, folder):
        folder.mkdir(exist_ok=True)
        job = {"rank": self._rank, "world_size": self._world}
        document = {"schemaVersion": 1, "distributedInfo": job, "traceEvents": self._events}
        (folder / f"rank{self._rank}.json").write_text(json.dumps(document))
        return folder
