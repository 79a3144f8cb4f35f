"""The core vocabulary: records, ops, waits and spans.

A message is a fact. Each happens on a lane, at a time in nanoseconds or, where the source has none, at None.
One device's heads and tails come in time order; apart from that, ranks may interleave in any way.
Messages are never changed once sent. They are not frozen only because that triples the cost of building one.

Class and field names are part of the log format. A field added later needs a default.
"""

import enum

import attrs

from headtail.events.values import Label, Lane, Work


@attrs.define(weakref_slot=False)
class Message:
    at_ns: int | None
    lane: Lane


class Source(enum.StrEnum):
    SIMULATION = "simulation"
    TRACE = "trace"
    DUMP = "dump"
    TEXT = "text"
    LIVE = "live"


class Ending(enum.StrEnum):
    FINISHED = "finished"
    BLOCKED = "blocked"  # the host can never go on
    CRASHED = "crashed"
    TIMED_OUT = "timed_out"
    SNAPSHOT = "snapshot"  # the state at one moment, taken because something seemed wrong
    WINDOW = "window"  # a profiler stopped looking
    CUT = "cut"  # the rest of the input is lost


@attrs.define(weakref_slot=False)
class RecordStarted(Message):
    """A source starts to tell of the lane's device, at the earliest time that it holds."""

    source: Source
    host: str = ""  # the machine
    model: str = ""  # the device's product name
    world: int | None = None  # how many ranks the job has


@attrs.define(weakref_slot=False)
class RecordEnded(Message):
    """That source has told all, at the latest time that it holds."""

    how: Ending
    detail: str = ""  # such as the step in which the rank crashed


@attrs.define(weakref_slot=False)
class Remark(Message):
    """A reader's warning about its input. It holds no path, as it becomes part of the summary."""

    text: str


@attrs.define(weakref_slot=False)
class OpMessage(Message):
    """About one op. `op` is unique on its stream, and rises in the order of the stream's queue."""

    op: int
    work: Work


@attrs.define(weakref_slot=False)
class OpLaunched(OpMessage):
    """The host queues an op. It comes before the op's head, or not at all where it was not recorded."""

    seq: int | None = None  # a collective's number in its group, or a transfer's between its two ends
    call: int | None = None  # the host span that launched it


@attrs.define(weakref_slot=False)
class OpHead(OpMessage):
    """The device reaches an op."""


@attrs.define(weakref_slot=False)
class OpTail(OpMessage):
    """The device finishes an op."""


@attrs.define(weakref_slot=False)
class OpWaits(Message):
    """Op `op` of this stream cannot start until op `on_op` of stream `on` has finished."""

    op: int
    on: Lane
    on_op: int


@attrs.define(weakref_slot=False)
class HostWaits(Message):
    """This host thread does not go on until op `on_op` of stream `on` has finished."""

    on: Lane
    on_op: int
    call: int | None = None  # the host span that blocks


@attrs.define(weakref_slot=False)
class SpanBegan(Message):
    """Profiling begins on a host thread. `span` is unique on the lane's device."""

    span: int
    label: Label


@attrs.define(weakref_slot=False)
class SpanEnded(Message):
    span: int
