"""A rank's communication on the tape, and which of it has been open for too long."""

import itertools

import attrs

from headtail.actors.live import tape
from headtail.events.evidence import OpTimedOut
from headtail.events.messages import OpHead, OpLaunched, OpTail
from headtail.events.values import Lane, Work

OVERDUE_NS = 3 * 10**9

_numbers = itertools.count(1)
latest_launch_ns = 0


@attrs.define
class _Wait:
    op: OpLaunched
    since_ns: int
    overdue_ns: int = OVERDUE_NS


class Ops:
    """Any thread may call any method: each changes the state in single steps."""

    def __init__(self, lane: Lane) -> None:
        self.lane = lane
        self._awaited: dict[int, _Wait] = {}

    def launch(self, at_ns: int, work: Work, seq: int | None, batch: int | None = None) -> OpLaunched:
        global latest_launch_ns
        latest_launch_ns = at_ns
        op = OpLaunched(at_ns, self.lane, next(_numbers), work, seq, batch)
        tape.add(op)
        return op

    def reach(self, op: OpLaunched, at_ns: int | None) -> None:
        tape.add(OpHead(at_ns, op.lane, op.op, op.work))

    def wait_for(self, op: OpLaunched, since_ns: int) -> None:
        """From now on it can become overdue."""
        self._awaited[op.op] = _Wait(op, since_ns)

    def finish(self, op: OpLaunched, at_ns: int | None) -> None:
        self._awaited.pop(op.op, None)
        tape.add(OpTail(at_ns, op.lane, op.op, op.work))

    def fail(self, op: OpLaunched) -> None:
        """It stays open."""
        if wait := self._awaited.pop(op.op, None):
            self._time_out(wait, tape.now_ns())

    def report_overdue(self, now_ns: int) -> None:
        """Again whenever the wait has doubled, which shows that this rank is alive where another may not be."""
        for wait in self._awaited.copy().values():
            if now_ns - wait.since_ns >= wait.overdue_ns:
                wait.overdue_ns = 2 * (now_ns - wait.since_ns)
                self._time_out(wait, now_ns)

    def _time_out(self, wait: _Wait, now_ns: int) -> None:
        op = wait.op
        tape.add(OpTimedOut(now_ns, op.lane, op.op, op.work, after_ns=now_ns - wait.since_ns))
