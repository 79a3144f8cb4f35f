"""Faults planted in a simulated run."""

import enum
from collections import Counter
from typing import TYPE_CHECKING

import attrs

from headtail.actors.ops import FOREVER

if TYPE_CHECKING:
    from headtail.actors.host import Host


class FaultKind(enum.StrEnum):
    STALL = "stall"  # a host step never returns; device work has a head and no tail
    SKIP = "skip"
    SLOW = "slow"
    CRASH = "crash"  # the host stops for good before the step; what it has queued still runs


@attrs.frozen
class Fault:
    kind: FaultKind
    step: str
    ranks: tuple[int, ...] | None = None  # None is all
    occurrence: int | None = None  # counted from 1 on each rank; None is every one
    factor: float = 1.0
    chance: float = 1.0


class HostFaults:
    """Decides what becomes of each step of one host. A fault on a span applies to the steps inside it."""

    def __init__(self, host: "Host") -> None:
        self._host = host
        self._faults: dict[str, list[Fault]] = {}
        self._occurrences: Counter[str] = Counter()
        self._random = host.simulator.random(f"faults/{host.rank}")
        self._factors: list[float | None] = [1.0]  # one for each open span; None inside a skipped one

    def add(self, fault: Fault) -> None:
        self._faults.setdefault(fault.step, []).append(fault)

    @property
    def skipping(self) -> bool:
        return self._factors[-1] is None or self._host.stopped

    def time_of(self, step: str, time_ns: int) -> int | None:
        """The time that the step now takes, which may be FOREVER; None if it does not happen."""
        factor = self._factor(step)
        if factor is None:
            return None
        return FOREVER if factor == FOREVER else time_ns if factor == 1 else round(time_ns * factor)

    def enter(self, span: str) -> bool:
        """Whether the span happens."""
        factor = self._factor(span)
        self._factors.append(factor)
        if factor == FOREVER:
            self._host.stop()
        return factor is not None

    def leave(self) -> bool:
        happened = not self.skipping
        if len(self._factors) > 1:  # a fault may be planted inside an open span
            self._factors.pop()
        return happened

    def _factor(self, step: str) -> float | None:
        factor = self._factors[-1]
        if factor is None or self._host.stopped:
            return None
        self._occurrences[step] += 1
        striking = [fault for fault in self._faults.get(step, ()) if self._strikes(fault)]
        if not striking:
            return factor
        kinds = {fault.kind for fault in striking}
        if FaultKind.CRASH in kinds:
            self._host.stop(crashed_in=step)
        if kinds & {FaultKind.CRASH, FaultKind.SKIP}:
            return None
        for fault in striking:
            factor *= fault.factor
        return FOREVER if FaultKind.STALL in kinds else factor

    def _strikes(self, fault: Fault) -> bool:
        due = fault.occurrence in (None, self._occurrences[fault.step])
        return due and (fault.chance >= 1 or self._random.random() < fault.chance)
