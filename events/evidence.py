"""Facts from what a stopped job leaves behind: dumps, console text and logs. They judge nothing."""

import enum

import attrs

from headtail.events.messages import Message, OpMessage
from headtail.events.values import GroupId

DEFAULT_GROUP = "0"  # PyTorch's name for the group of all ranks
TEXT_STREAM = "reported"  # the lane of ops that only text tells of


@attrs.define(weakref_slot=False)
class OpDone(OpMessage):
    """An op launched at `at_ns` has since finished: launch, head and tail in one, with no time for the last two."""

    seq: int | None = None
    doubtful: bool = False  # its source says the same of an op that it gave up on


@attrs.define(weakref_slot=False)
class OpTimedOut(OpMessage):
    """A watchdog gave up on an open op."""

    after_ns: int | None = None
    awaited: int | None = None  # the rank that its device was waiting for, which may be its own


@attrs.define(weakref_slot=False)
class Report(Message):
    """Something that a rank said. A rank makes few, so its device keeps them all."""


@attrs.define(weakref_slot=False)
class OpsLost(Report):
    """The rank has, or may have, unfinished ops that its record no longer holds."""


@attrs.define(weakref_slot=False)
class WorkerWaits(Report):
    """A rig's worker waits for another, as on a queue or a lock. Nothing says for which."""


@attrs.define(weakref_slot=False)
class ProgressReported(Report):
    """The numbers of the last collective that the rank launched in a group, and of the last that finished."""

    group: GroupId
    launched: int
    finished: int


@attrs.define(weakref_slot=False)
class Joined(Report):
    """The rank is a member of a group, and would have said so if it had timed out there."""

    group: GroupId
    position: int
    size: int | None = None


@attrs.define(weakref_slot=False)
class SomeTimedOut(Report):
    """The text has timeouts that it does not give to a rank, so a rank's silence proves nothing. Any lane will do."""


@attrs.define(weakref_slot=False)
class GroupClosed(Report):
    """The rank began to destroy a communicator, as a process does on its way out."""


@attrs.define(weakref_slot=False)
class HostNamed(Report):
    host: str


@attrs.define(weakref_slot=False)
class ErrorPrinted(Report):
    text: str
    own: bool  # it crashed by itself, and did not just complain of its peers


@attrs.define(weakref_slot=False)
class OwnFault(Report):
    """A task failed on the rank's device while it was waiting for nobody."""

    task: str


class LinkStage(enum.StrEnum):
    SETUP = "setup"  # the peer did not answer
    SOCKET = "socket"  # the rank's own socket failed
    TRAFFIC = "traffic"  # an established connection broke


@attrs.define(weakref_slot=False)
class LinkFailed(Report):
    stage: LinkStage
    peer: int | None = None
    call: str = ""  # the op that needed the link


@attrs.define(weakref_slot=False)
class CreationFailed(Report):
    """A group could not be formed."""

    absent: tuple[int, ...] = ()


@attrs.define(weakref_slot=False)
class ArgumentRejected(Report):
    """A peer passed another value for a parameter of one collective."""

    parameter: str
    own: str
    other: str


class Pulse(enum.StrEnum):
    STUCK = "stuck"  # outside any op for long
    LOST = "lost"  # silent


@attrs.define(weakref_slot=False)
class HeartbeatAlarm(Report):
    """Said of the lane's rank, by whoever noticed."""

    pulse: Pulse
