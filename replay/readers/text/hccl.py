"""What HCCL's lines say, as messages about global ranks."""

import re
from collections.abc import Iterator

from headtail.events.evidence import (
    TEXT_STREAM,
    ArgumentRejected,
    CreationFailed,
    HeartbeatAlarm,
    HostNamed,
    Joined,
    LinkFailed,
    LinkStage,
    OpTimedOut,
    OwnFault,
    Pulse,
)
from headtail.events.messages import Message, OpLaunched
from headtail.events.values import Clock, Lane, Work, WorkKind
from headtail.replay.readers.calls import call_of, dtype_of
from headtail.replay.readers.text.hccl_lines import Event
from headtail.replay.readers.text.hccl_roster import Roster

_DEFAULT_TIMEOUT_S = 1836
_LOCAL = ("local", "4294967295")
_TRANSFER_TAG = re.compile(r"SendRecv_(\d{1,6})_(\d{1,6})_")
_DTYPES = "int8 int16 int32 fp16 fp32 int64 uint64 uint8 uint16 uint32 fp64 bf16"
_DTYPE_NAMES = {str(number): name for number, name in enumerate(_DTYPES.split())}
_TRANSFER_TYPES = {"4": "send", "5": "recv"}


def hccl_messages(roster: Roster) -> Iterator[Message]:
    alarms: dict[tuple[int, str], str] = {}
    for rank in roster.processes:
        yield from _Speaker(roster, rank).messages()
        for event in (event for process in roster.processes[rank] for event in process.of_kind("heartbeat")):
            if (accused := roster.rank_at(event.fields)) is not None:
                alarms[accused, event.fields["pulse"].lower()] = event.fields["server"]
    for (rank, pulse), server in alarms.items():
        yield HeartbeatAlarm(None, Lane(rank), Pulse(pulse))
        yield HostNamed(None, Lane(rank), server)


class _Speaker:
    """One rank's lines."""

    def __init__(self, roster: Roster, rank: int) -> None:
        self._roster, self._rank, self._lane = roster, rank, Lane(rank)
        self._processes = roster.processes[rank]

    def _events(self, kind: str) -> list[Event]:
        return [event for process in self._processes for event in process.of_kind(kind)]

    def messages(self) -> Iterator[Message]:
        roster, lane = self._roster, self._lane
        if host := roster.servers.get(self._rank) or max(process.machine for process in self._processes):
            yield HostNamed(None, lane, host)
        for seat in dict.fromkeys(roster.seats[self._rank]):
            if group := roster.groups.get(seat.group):
                yield Joined(None, lane, group, seat.position, seat.size)
        for event in self._events("conflict")[:1]:
            yield ArgumentRejected(event.at_ns, lane, **event.fields)
        for event in self._events("creation"):
            absent = (int(number) for number in re.findall(r"\d{1,6}", event.fields.get("absent", "")))
            yield CreationFailed(event.at_ns, lane, tuple(absent))
        yield from self._links()
        yield from self._tasks()

    def _links(self) -> Iterator[Message]:
        roster, lane = self._roster, self._lane
        call = next((_call(event.fields["tag"]) for event in self._events("failed op")), "")
        for event in self._events("link"):
            peer = roster.rank_at(event.fields, roster.servers.get(self._rank))
            if peer is None and int(event.fields.get("peer", roster.world)) < roster.world:
                # The number is local to a group, so it is global only if this rank's own number is.
                own_number_is_global = (
                    int(event.fields.get("own", -1)) == self._rank or len(roster.groups) == 1
                )
                peer = int(event.fields["peer"]) if own_number_is_global else None
            yield LinkFailed(event.at_ns, lane, LinkStage.SETUP, None if peer == self._rank else peer, call)
        for event in self._events("socket")[:1]:
            yield LinkFailed(event.at_ns, lane, LinkStage.SOCKET)
        for event in self._events("cqe"):
            yield LinkFailed(event.at_ns, lane, LinkStage.TRAFFIC, roster.rank_at(event.fields))

    def _tasks(self) -> Iterator[Message]:
        waits: dict[str | None, Event] = {}  # a process reports one op once for each of its streams
        for task in self._events("task"):
            kind = task.fields.get("task", "notify wait")
            if kind.lower().replace("_", " ") != "notify wait":
                yield OwnFault(task.at_ns, self._lane, kind)
                continue
            first = waits.setdefault(self._roster.group_name(task), task)
            if first.fields.get("tag") == task.fields.get("tag"):
                first.fields = task.fields | first.fields
                if (
                    task.fields.get("remote", "local") not in _LOCAL
                ):  # its other streams only wait for this one
                    first.fields["remote"] = task.fields["remote"]
        timeout_s = next((p.timeout_s for p in self._processes if p.timeout_s), _DEFAULT_TIMEOUT_S)
        lane = Lane(self._rank, 0, TEXT_STREAM, Clock.POLLED)
        for op, (group, task) in enumerate(waits.items(), start=1 << 32):  # clear of the watchdog's numbers
            work, remote = self._work(task, group), task.fields.get("remote")
            awaited = (
                self._rank
                if remote in _LOCAL
                else self._roster.rank_in(group, int(remote))
                if remote
                else None
            )
            numbered = "seq" in task.fields and work.call not in ("send", "recv")
            yield OpLaunched(None, lane, op, work, int(task.fields["seq"]) if numbered else None)
            yield OpTimedOut(task.at_ns, lane, op, work, int(timeout_s * 10**9), awaited)

    def _work(self, task: Event, group: str | None) -> Work:
        fields, roster = task.fields, self._roster
        call, peer = _call(fields.get("tag", "")), None
        if ends := _TRANSFER_TAG.search(fields.get("tag", "")):
            sender, receiver = (roster.rank_in(group, int(position)) for position in ends.groups())
            call = _TRANSFER_TYPES.get(fields.get("op_type", ""), "send" if sender == self._rank else "recv")
            other = fields.get("peer") or fields.get("remote", "")
            by_tag = receiver if call == "send" else sender
            peer = roster.rank_in(group, int(other)) if other.isdecimal() and other not in _LOCAL else by_tag
        uneven = call.endswith("v") or call == "all_to_all"
        inputs = ((int(fields["count"]),),) if "count" in fields and not uneven else ()
        dtype = dtype_of(_DTYPE_NAMES.get(fields.get("dtype", ""), fields.get("dtype", "")))
        group_id = roster.groups.get(group or "") if "batch" not in call else None
        return Work(call or "collective", WorkKind.COMM, group_id, call, peer, inputs, (), dtype)


def _call(tag: str) -> str:
    return call_of(tag.partition("_")[0])
