"""The critical path: the chain of ops and host spans that sets the run's length."""

import attrs

from headtail.events.values import Lane
from headtail.replay.explanation.result import PathKind
from headtail.replay.timeline import TimedOp, TimedSpan


@attrs.define(weakref_slot=False)
class Leg:
    """A stretch of the path on one lane, in that lane's clock."""

    kind: PathKind
    lane: Lane
    start_ns: int
    end_ns: int
    on: TimedOp | TimedSpan | None  # None between ops, and where the host is in no span
