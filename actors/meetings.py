"""Where simulated collectives and transfers meet: the k-th of each member with the k-th of the others."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING

from headtail.actors.group import Channel
from headtail.actors.ops import FOREVER, Op
from headtail.events.evidence import OpTimedOut
from headtail.events.values import GroupId

if TYPE_CHECKING:
    from headtail.actors.simulator import Simulator

Key = tuple[GroupId, Channel, int]


class Meetings:
    def __init__(self, simulator: "Simulator", timeouts_ns: Mapping[str, int]) -> None:
        self.no_deadline_before_ns = math.inf  # spares the clock a search at every tick
        self._simulator = simulator
        self._timeouts_ns = timeouts_ns
        self._open: dict[Key, Rendezvous] = {}
        self._deadlines_ns: dict[Rendezvous, int] = {}

    def find(self, group: GroupId, channel: Channel, seq: int) -> "Rendezvous":
        key = group, channel, seq
        rendezvous = self._open.get(key)
        if rendezvous is None:
            rendezvous = self._open[key] = Rendezvous(self, key, 2 if channel else len(group.members))
        return rendezvous

    def opened(self, rendezvous: "Rendezvous") -> None:
        """Its first member waits, so its group's timeout starts to run."""
        if (timeout_ns := self._timeouts_ns.get(rendezvous.key[0].name)) is not None:
            deadline_ns = self._deadlines_ns[rendezvous] = self._simulator.now_ns + timeout_ns
            self.no_deadline_before_ns = min(self.no_deadline_before_ns, deadline_ns)

    def closed(self, rendezvous: "Rendezvous") -> None:
        """Its last member is there. The timeout runs on only if some member will not be done in time."""
        del self._open[rendezvous.key]
        if (deadline_ns := self._deadlines_ns.get(rendezvous)) is not None:
            left_ns = deadline_ns - self._simulator.now_ns
            if any(op.time_ns == FOREVER or op.time_ns > left_ns for op in rendezvous.arrived):
                return
            del self._deadlines_ns[rendezvous]
        rendezvous.arrived = []  # the ops point back at it

    def next_deadline_ns(self) -> float:
        self.no_deadline_before_ns = min(self._deadlines_ns.values(), default=math.inf)
        return self.no_deadline_before_ns

    def time_out(self) -> None:
        now_ns = self._simulator.now_ns
        for rendezvous, deadline_ns in self._deadlines_ns.items():
            for op in rendezvous.arrived:
                if deadline_ns <= now_ns and not op.done:
                    self._simulator.emit(OpTimedOut(now_ns, op.lane, op.number, op.work))


class Rendezvous:
    """Holds each member's op from its head until the last member's head."""

    __slots__ = ("_meetings", "_size", "arrived", "key")

    def __init__(self, meetings: Meetings, key: Key, size: int) -> None:
        self._meetings, self.key, self._size = meetings, key, size
        self.arrived: list[Op] = []

    def arrive(self, op: Op) -> None:
        self.arrived.append(op)
        if len(self.arrived) == 1:
            self._meetings.opened(self)
        if len(self.arrived) == self._size:
            for member in self.arrived:
                member.run()
            self._meetings.closed(self)
