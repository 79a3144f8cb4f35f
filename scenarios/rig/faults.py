"""Faults as verbs. Their keywords are those of a scenario's `faults`."""

import abc
from typing import Unpack

from headtail.scenarios.rig.keys import FaultKeys, Keys

__tracebackhide__ = True


class FaultVerbs(abc.ABC):
    @abc.abstractmethod
    def inject(self, fault: Keys) -> None:
        """Plants a fault that is written as in a file."""

    def stall(self, step: str, **keys: Unpack[FaultKeys]) -> None:
        """A host step never returns; device work has a head and no tail."""
        self.inject({"stall": step, **keys})

    def skip(self, step: str, **keys: Unpack[FaultKeys]) -> None:
        self.inject({"skip": step, **keys})

    def slow(self, step: str, factor: float, **keys: Unpack[FaultKeys]) -> None:
        self.inject({"slow": step, "factor": factor, **keys})

    def crash(self, step: str, **keys: Unpack[FaultKeys]) -> None:
        """The host stops for good before the step. What it has queued still runs."""
        self.inject({"crash": step, **keys})
