"""The core scenario language as a user would model it in SimPy: an independent oracle and a speed peer.

Usage: python simpy_model.py SCENARIO.json [LOG]   (pip install simpy msgpack)
With LOG it does the product's whole job: statistics, and every message in a msgpack log.
"""

import contextlib
import json
import re
import sys
from collections import Counter, defaultdict
from pathlib import Path

import msgpack
import simpy

UNITS = {"ns": 1, "us": 10**3, "ms": 10**6, "s": 10**9}
KINDS = ("repeat", "span", "host", "kernel", "collective", "record", "wait", "sync")


def nanoseconds(text):
    number, unit = re.fullmatch(r"([\d.]+)\s*(\w+)", text).groups()
    return round(float(number) * UNITS[unit])


def members(scenario, group, rank):
    world = range(scenario["ranks"])
    shape = scenario.get("groups", {}).get(group, list(world))
    if isinstance(shape, list):
        return tuple(shape)
    if "size" in shape:
        first = rank - rank % shape["size"]
        return tuple(world[first : first + shape["size"]])
    return tuple(world[rank % shape["stride"] :: shape["stride"]])


def prepare(scenario, steps, rank):
    prepared = []
    for step in steps:
        if rank in step.get("ranks", [rank]):
            kind = next(k for k in KINDS if k in step)
            group = step.get("group", "world")
            ranks = members(scenario, group, rank) if kind == "collective" else ()
            if ranks and rank not in ranks:
                continue
            meeting = ((group, ranks[0]), len(ranks)) if ranks else None
            inner = prepare(scenario, step.get("steps", []), rank)
            time = nanoseconds(step.get("time", "0ns"))
            prepared.append((kind, step[kind], step.get("stream", "main"), time, meeting, inner))
    return prepared


class Model:
    def __init__(self, scenario, log=None):
        self.env = simpy.Environment()
        self.pack, self.log = msgpack.Packer().pack, log
        self.meetings, self.stats = {}, defaultdict(lambda: [0, 0, 1 << 62, 0])
        self.launched, self.head, self.tail = Counter(), Counter(), Counter()
        self.ranks = [
            Rank(self, r, prepare(scenario, scenario["program"], r)) for r in range(scenario["ranks"])
        ]

    def note(self, *message):
        if self.log:
            self.log.write(self.pack((self.env.now, *message)))

    def measure(self, key, time):
        row = self.stats[key]
        row[0] += 1
        row[1] += time
        if time < row[2]:
            row[2] = time
        if time > row[3]:
            row[3] = time

    def run(self):
        self.env.run()
        spans = Counter()
        for (_, kind, name), row in self.stats.items():
            if kind == "span":
                spans[name] += row[1]
        ops = [[self.launched[r.rank], self.head[r.rank], self.tail[r.rank]] for r in self.ranks]
        return {"duration_ns": self.env.now, "ops": ops, "span_total_ns": spans}


class Rank:
    def __init__(self, model, rank, program):
        self.model, self.rank, self.env = model, rank, model.env
        self.streams, self.events, self.sequence = {}, {}, Counter()
        self.env.process(self.host(program))

    def enqueue(self, stream, item):
        if stream not in self.streams:
            self.streams[stream] = simpy.Store(self.env)
            self.env.process(self.device(stream))
        self.streams[stream].put(item)

    def marker(self, stream):
        event = self.env.event()
        self.enqueue(stream, ("record", event, 0, None))
        return event

    def host(self, steps):
        model, env, rank = self.model, self.env, self.rank
        for kind, name, stream, time, meeting, inner in steps:
            if kind in ("kernel", "collective"):
                model.launched[rank] += 1
                model.note("launch", rank, stream, name)
                if meeting:
                    self.sequence[meeting] += 1
                    meeting = (meeting[0], self.sequence[meeting]), meeting[1]
                self.enqueue(stream, (kind, name, time, meeting))
            elif kind == "repeat":
                for _ in range(name):
                    yield from self.host(inner)
            elif kind in ("span", "host"):
                began = env.now
                model.note("begin", rank, name)
                yield from self.host(inner) if kind == "span" else [env.timeout(time)]
                model.note("end", rank, name)
                model.measure((rank, "span", name), env.now - began)
            elif kind == "record":
                model.note("record", rank, stream, name)
                self.events[name] = self.marker(stream)
            elif kind == "wait" and name in self.events:
                model.note("wait", rank, stream, name)
                self.enqueue(stream, ("wait", self.events[name], 0, None))
            elif kind == "sync":
                model.note("sync", rank, name)
                yield env.all_of([self.marker(s) for s in (list(self.streams) if name == "all" else [name])])

    def device(self, stream):
        model, env, rank, queue = self.model, self.env, self.rank, self.streams[stream]
        while True:
            kind, name, time, meeting = yield queue.get()
            if kind == "record":
                name.succeed()
            elif kind == "wait":
                yield name
            else:
                began = env.now
                model.head[rank] += 1
                model.note("head", rank, stream)
                if meeting:
                    key, size = meeting
                    if key not in model.meetings:
                        model.meetings[key] = [size, env.event()]
                    state = model.meetings[key]
                    state[0] -= 1
                    if not state[0]:
                        model.meetings.pop(key)[1].succeed()
                    yield state[1]
                yield env.timeout(time)
                model.tail[rank] += 1
                model.note("tail", rank, stream)
                model.measure((rank, "op", name), env.now - began)


if __name__ == "__main__":
    with Path(sys.argv[2]).open("wb") if sys.argv[2:] else contextlib.nullcontext() as log:
        print(json.dumps(Model(json.loads(Path(sys.argv[1]).read_text()), log).run()))
