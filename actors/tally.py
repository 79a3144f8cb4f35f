"""Running statistics, in constant space."""

from collections.abc import Iterable

import attrs


@attrs.define(weakref_slot=False)
class Tally:
    count: int = 0
    total_ns: int = 0
    min_ns: int = 1 << 64
    max_ns: int = 0

    def add(self, took_ns: int) -> None:
        self.count += 1
        self.total_ns += took_ns
        if took_ns < self.min_ns:
            self.min_ns = took_ns
        if took_ns > self.max_ns:
            self.max_ns = took_ns

    def merge(self, other: "Tally") -> None:
        self.count += other.count
        self.total_ns += other.total_ns
        self.min_ns = min(self.min_ns, other.min_ns)
        self.max_ns = max(self.max_ns, other.max_ns)


@attrs.define(weakref_slot=False)
class Progress:
    """How many ops the host has queued, and how many of them the device has reached and finished."""

    launched: int = 0
    head: int = 0
    tail: int = 0

    @classmethod
    def total(cls, parts: Iterable["Progress"]) -> "Progress":
        return cls(*map(sum, zip(*((part.launched, part.head, part.tail) for part in parts), strict=True)))
