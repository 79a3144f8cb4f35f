"""A runtime for messages that people write by hand. What cannot be true is refused before it is logged."""

import functools
import threading
from collections.abc import Sequence
from typing import Any, get_args, get_origin

import attrs
import msgspec
from pykka._envelope import Envelope

from headtail.actors.actor import Actor, Look
from headtail.actors.counter import Counter
from headtail.actors.device import Device
from headtail.actors.group import Group
from headtail.actors.runtime import Runtime
from headtail.actors.stream import Stream
from headtail.events.errors import InputError
from headtail.events.log import LogWriter
from headtail.events.messages import Message, OpHead, OpMessage, OpTail, SpanBegan, SpanEnded
from headtail.events.units import MAX_RANKS, shorten
from headtail.events.values import GroupId, Lane, Value, Work, WorkKind

# The fields that name or count ranks.
_OF_RANKS = {"members", "peer", "world", "awaited", "absent", "position", "size"}


class CheckedRuntime(Runtime):
    """Any thread may `tell`. Hold `lock` to index a table of actors, since that can create one."""

    def __init__(self, log: LogWriter | None = None, step: str | None = None) -> None:
        super().__init__(log, step)
        self.lock = threading.RLock()
        self.closed = False
        self._open: dict[tuple[object, ...], OpHead | SpanBegan] = {}

    def post(self, messages: Sequence[Message]) -> None:
        with self.lock:
            super().post(messages)

    def make_inbox(self, actor: Actor) -> Any:
        return Door(self, actor)

    def tell(self, message: Message, to: Actor | None = None) -> None:
        """The message reaches every actor that it concerns. `to` must be one of them."""
        _check_message(message)
        with self.lock:
            if self.closed:
                raise InputError("this run is over, and takes no more messages", "Send them before `finish`")
            if to is not None and not (to.handlers(type(message)) and self._concerns(message, to)):
                cause = f"this {type(message).__name__} on {_name(message.lane)} is not for this {type(to).__name__}"
                raise InputError(cause, "Check its kind, its lane and its group")
            self._pair(message)
            self.post([message])

    def answer(self, actor: Actor, envelope: Any) -> None:
        """Serves what is not logged, such as a `Look`, once the actor has handled all earlier messages."""
        with self.lock:
            super().make_inbox(actor).put(envelope)

    def settle(self) -> None:
        """Returns once every message so far has been handled."""

    def close(self) -> None:
        with self.lock:
            self.closed = True

    def _concerns(self, message: Message, actor: Actor) -> bool:
        lane = message.lane
        if isinstance(actor, Stream):
            return actor.lane is lane
        if isinstance(actor, Device):
            return (actor.rank, actor.index) == (lane.rank, lane.device)
        if isinstance(message, OpMessage) and message.work.kind is not WorkKind.COMM:
            return False
        if isinstance(actor, Group):
            return isinstance(message, OpMessage) and message.work.group is actor.id
        return isinstance(actor, Counter) and self.counters.get((lane.rank, lane.device)) is actor

    def _pair(self, message: Message) -> None:
        """Actors forgive a lone tail, as a real record may start anywhere. By hand it is a slip."""
        lane = message.lane
        key: tuple[object, ...]
        if isinstance(message, OpHead | OpTail):
            key, what, start = (lane, message.op), f"op {message.op} of {_name(lane)}", "OpHead"
        elif isinstance(message, SpanBegan | SpanEnded):
            key = lane.rank, lane.device, message.span
            what, start = f"span {message.span} of rank {lane.rank}", "SpanBegan"
        else:
            return
        begun = self._open.get(key)
        if isinstance(message, OpHead | SpanBegan):
            if begun:
                raise InputError(f"{what} has begun already", "End it first, or choose another number")
            self._open[key] = message
            return
        if begun is None:
            raise InputError(f"{what} cannot end, as it has not begun", f"Send its {start} first")
        if begun.at_ns is not None and message.at_ns is not None and message.at_ns < begun.at_ns:
            raise InputError(f"{what} cannot end at {message.at_ns} ns", f"It began at {begun.at_ns} ns")
        if getattr(message, "work", None) is not getattr(begun, "work", None):
            raise InputError(f"{what} ends as other work than it began as", "Give both the same Work")
        del self._open[key]


@attrs.frozen
class Door:
    """An actor's inbox, as senders see it."""

    runtime: CheckedRuntime
    actor: Actor

    def put(self, envelope: Any) -> None:
        if not isinstance(envelope.message, Message):
            self.runtime.answer(self.actor, envelope)
            return
        self.runtime.tell(envelope.message, self.actor)
        if envelope.reply_to is not None:
            self.runtime.answer(self.actor, Envelope(Look(lambda _: None), envelope.reply_to))


def _check_message(message: Message) -> None:
    if not isinstance(message, Message):
        cause = f"{shorten(repr(message), 40)} is not a message"
        raise InputError(cause, "Choose one from headtail.events.messages")
    _check_fields(message)
    lane = message.lane
    if not (0 <= lane.rank < MAX_RANKS and lane.device >= 0 and (message.at_ns or 0) >= 0):
        raise InputError(f"{_name(lane)} at {message.at_ns} ns is out of range", "Count from 0")
    group = message.work.group if isinstance(message, OpMessage) else None
    if group and group.members and lane.rank not in group.members:
        raise InputError(f"rank {lane.rank} is not in the group '{group.title}'", "Check its members")
    if type(message).__module__ != Message.__module__:
        _rehearse(message)


def _rehearse(message: Message) -> None:
    """A service may refuse a message's values, and then the log must not hold it."""
    try:
        (runtime := Runtime()).post([message])
        for device in runtime.devices.values():
            device.graphs.summary()
    except (ArithmeticError, LookupError, TypeError, ValueError) as error:
        cause = f"the values of this {type(message).__name__} make no sense ({error})"
        raise InputError(cause, "Let the host's service send it") from error


def _check_fields(item: Any) -> None:
    for field in attrs.fields(type(item)):
        value = getattr(item, field.name)
        if not _fits(value, field.type):
            wanted = getattr(field.type, "__name__", field.type)
            cause = f"{type(item).__name__}.{field.name} cannot be {shorten(repr(value), 40)}"
            raise InputError(cause, f"It takes {wanted}")
        if field.name in _OF_RANKS and isinstance(item, Message | Work | GroupId):
            for rank in value if isinstance(value, tuple) else [value or 0]:
                if not 0 <= rank <= MAX_RANKS:
                    cause = f"{type(item).__name__}.{field.name} cannot hold {rank}"
                    raise InputError(cause, f"A job has at most {MAX_RANKS:,} ranks, counted from 0")
        if isinstance(value, Value):
            _check_value(value)


_check_value = functools.lru_cache(maxsize=1024)(_check_fields)


def _fits(value: Any, hint: Any) -> bool:
    """Whether a log would give the value back."""
    options = (hint,) if get_origin(hint) is tuple else get_args(hint) or (hint,)
    if type(value) in options:
        return _in_range(value)
    try:
        return isinstance(value, tuple) and _in_range(value) and msgspec.convert(value, hint) == value
    except (msgspec.ValidationError, TypeError):
        return False


def _in_range(value: object) -> bool:
    if isinstance(value, tuple):
        return all(map(_in_range, value))
    return not isinstance(value, int) or -(1 << 63) <= value < 1 << 63


def _name(lane: Lane) -> str:
    return f"rank {lane.rank}'s '{lane.name}'"
