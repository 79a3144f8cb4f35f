"""A group: who has joined which collective, who waited for whom, and the first disagreement."""

from collections import defaultdict

import attrs

from headtail.actors.actor import Actor, Home, handles
from headtail.actors.agreement import TRANSFERS, Disagreement, disagreement
from headtail.events.evidence import OpDone
from headtail.events.messages import OpHead, OpLaunched, OpTail
from headtail.events.values import Clock, GroupId, Lane, Work

_POLLED = Clock.POLLED

Channel = tuple[int, int] | None  # a transfer's sender and receiver; None for the collectives


def channel_of(rank: int, work: Work) -> Channel:
    if work.peer is None:
        return None
    return (rank, work.peer) if work.call == "send" else (work.peer, rank)


@attrs.define(weakref_slot=False, eq=False)
class Meeting:
    """One collective or transfer, held until all who take part have finished it."""

    channel: Channel
    seq: int
    at_ns: int | None  # of the first launch that was heard of
    unfinished: int  # starts at 0, and so never gets there, where the members are not known
    numbered: bool = True  # by its source; otherwise `seq` only counts from the start of each rank's record
    works: dict[int, Work] = attrs.Factory(dict)
    heads_ns: dict[int, int] = attrs.Factory(dict)
    took_ns: dict[int, int] = attrs.Factory(dict)


@attrs.define
class Waiting:
    """A member's time inside the collectives of a group. It needs no common clock: all leave together."""

    meetings: int = 0
    waited_ns: int = 0  # for the last to arrive


class Group(Actor):
    def __init__(self, home: Home, group: GroupId) -> None:
        super().__init__(home)
        self.id = group
        self.meetings: dict[int | tuple[Channel, int], Meeting] = {}
        self.latest: defaultdict[Channel, dict[int, int]] = defaultdict(dict)  # each rank's last seq
        self.has_transfers = False
        self._size = len(group.members)
        self._disagreement: tuple[Meeting, Disagreement] | None = None
        self._waiting: defaultdict[int, Waiting] = defaultdict(Waiting)
        self._joined: defaultdict[Lane, dict[int, Meeting]] = defaultdict(dict)

    @handles(OpLaunched)
    def on_launch(self, launch: OpLaunched | OpDone) -> None:
        lane, work, seq, channel = launch.lane, launch.work, launch.seq, None
        rank = lane.rank
        if work.call in TRANSFERS:
            self.has_transfers = True
            channel = channel_of(rank, work)
            if channel is None or seq is None:  # its other end cannot be told
                return
        latest = self.latest[channel]
        latest[rank] = number = latest.get(rank, 0) + 1 if seq is None else seq
        key = number if channel is None else (channel, number)
        try:
            meeting = self.meetings[key]
        except KeyError:
            meeting = self.meetings[key] = Meeting(
                channel, number, launch.at_ns, 2 if channel else self._size
            )
        if seq is None:
            meeting.numbered = False
        meeting.works[rank] = work
        self._joined[lane][launch.op] = meeting

    @handles(OpHead)
    def on_head(self, head: OpHead) -> None:
        lane = head.lane
        joined = self._joined[lane]
        if head.op not in joined:
            self.on_launch(OpLaunched(head.at_ns, lane, head.op, head.work))
        if head.op in joined and head.at_ns is not None and lane.clock is not _POLLED:
            joined[head.op].heads_ns[lane.rank] = head.at_ns

    @handles(OpTail)
    def on_tail(self, tail: OpTail | OpDone) -> None:
        lane = tail.lane
        meeting = self._joined[lane].pop(tail.op, None)
        if meeting is None:
            return
        if lane.rank in meeting.heads_ns and tail.at_ns is not None:
            meeting.took_ns[lane.rank] = tail.at_ns - meeting.heads_ns[lane.rank]
        meeting.unfinished -= 1
        if not meeting.unfinished:
            self._settle(meeting)

    @handles(OpDone)
    def on_done(self, done: OpDone) -> None:
        self.on_launch(done)
        self.on_tail(done)

    def first_disagreement(self, size: int, all_present: bool) -> tuple[Meeting, Disagreement] | None:
        """`size` is 0 where it is not known. With `all_present`, a meeting that lacks a member is not judged."""
        found = self._disagreement
        for meeting in self.meetings.values():
            if not all_present or len(meeting.works) == (2 if meeting.channel else size):
                found = _earlier_disagreement(meeting, size, found)
        return found

    def waiting(self) -> dict[int, Waiting]:
        """By rank. Collectives that not every member has reported count among those who did."""
        waiting = defaultdict(Waiting, {rank: attrs.evolve(so_far) for rank, so_far in self._waiting.items()})
        for meeting in self.meetings.values():
            _add_waits(meeting, waiting)
        return dict(waiting)

    def _settle(self, meeting: Meeting) -> None:
        self.meetings.pop((meeting.channel, meeting.seq) if meeting.channel else meeting.seq, None)
        self._disagreement = _earlier_disagreement(meeting, self._size, self._disagreement)
        _add_waits(meeting, self._waiting)


def _earlier_disagreement(
    meeting: Meeting, size: int, known: tuple[Meeting, Disagreement] | None
) -> tuple[Meeting, Disagreement] | None:
    if not meeting.numbered or (known and known[0].seq <= meeting.seq):
        return known
    found = disagreement(meeting.works, size)
    return (meeting, found) if found else known


def _add_waits(meeting: Meeting, waiting: defaultdict[int, Waiting]) -> None:
    """Whoever spends least time in a collective came last, and the rest of the others' time is waiting."""
    took_ns = meeting.took_ns
    if meeting.channel or len(took_ns) < 2:
        return
    if not meeting.numbered and disagreement(meeting.works, 0):  # the records start at different collectives
        return
    least_ns = min(took_ns.values())
    for rank, ns in took_ns.items():
        member = waiting[rank]
        member.meetings += 1
        member.waited_ns += ns - least_ns
