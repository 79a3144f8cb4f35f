"""A group: who has joined which collective, who waited for whom, and the first disagreement."""

from collections import defaultdict

import attrs

from headtail.actors.actor import Actor, Home, handles
from headtail.actors.agreement import Disagreement, disagreement, is_transfer
from headtail.events.evidence import OpDone
from headtail.events.messages import OpHead, OpLaunched, OpMessage, OpTail
from headtail.events.values import Clock, GroupId, Lane, Work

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
    numbered: bool  # by its source; otherwise `seq` only counts from the start of each rank's record
    at_ns: int | None  # of the first launch that was heard of
    works: dict[int, Work] = attrs.Factory(dict)
    heads_ns: dict[int, int] = attrs.Factory(dict)
    took_ns: dict[int, int] = attrs.Factory(dict)
    finished: int = 0


@attrs.define
class Waiting:
    """A member's time inside the collectives of a group. It needs no common clock: all leave together."""

    meetings: int = 0
    waited_ns: int = 0  # for the last to arrive
    came_last: int = 0
    held_up_ns: int = 0  # how long after the next to last it came


class Group(Actor):
    def __init__(self, home: Home, group: GroupId) -> None:
        super().__init__(home)
        self.id = group
        self.meetings: dict[tuple[Channel, int], Meeting] = {}
        self.latest: defaultdict[Channel, dict[int, int]] = defaultdict(dict)  # each rank's highest seq
        self.has_transfers = False
        self._disagreement: tuple[Meeting, Disagreement] | None = None
        self._waiting: defaultdict[int, Waiting] = defaultdict(Waiting)
        self._joined: dict[tuple[Lane, int], Meeting] = {}

    @handles(OpLaunched)
    def on_launch(self, launch: OpLaunched) -> None:
        if meeting := self._join(launch, launch.seq):
            self._joined[launch.lane, launch.op] = meeting

    @handles(OpHead)
    def on_head(self, head: OpHead) -> None:
        lane = head.lane
        meeting = self._joined.get((lane, head.op))
        if meeting is None and (meeting := self._join(head, None)):
            self._joined[lane, head.op] = meeting
        if meeting and head.at_ns is not None and lane.clock is not Clock.POLLED:
            meeting.heads_ns[lane.rank] = head.at_ns

    @handles(OpTail)
    def on_tail(self, tail: OpTail) -> None:
        rank = tail.lane.rank
        if meeting := self._joined.pop((tail.lane, tail.op), None):
            if tail.at_ns is not None and rank in meeting.heads_ns:
                meeting.took_ns[rank] = tail.at_ns - meeting.heads_ns[rank]
            self._leave(meeting)

    @handles(OpDone)
    def on_done(self, done: OpDone) -> None:
        if meeting := self._join(done, done.seq):
            self._leave(meeting)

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

    def _join(self, message: OpMessage, seq: int | None) -> Meeting | None:
        rank, work = message.lane.rank, message.work
        channel = None
        if is_transfer(work):
            self.has_transfers = True
            channel = channel_of(rank, work)
            if channel is None or seq is None:  # its other end cannot be told
                return None
        latest = self.latest[channel]
        number = latest.get(rank, 0) + 1 if seq is None else seq
        if number > latest.get(rank, -1):
            latest[rank] = number
        meeting = self.meetings.get((channel, number))
        if meeting is None:
            meeting = self.meetings[channel, number] = Meeting(
                channel, number, seq is not None, message.at_ns
            )
        elif seq is None:
            meeting.numbered = False
        meeting.works[rank] = work
        return meeting

    def _leave(self, meeting: Meeting) -> None:
        meeting.finished += 1
        if meeting.finished == (2 if meeting.channel else len(self.id.members)):
            self.meetings.pop((meeting.channel, meeting.seq), None)
            self._disagreement = _earlier_disagreement(meeting, meeting.finished, self._disagreement)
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
    least_ns, next_least_ns = sorted(took_ns.values())[:2]
    for rank, ns in took_ns.items():
        member = waiting[rank]
        member.meetings += 1
        member.waited_ns += ns - least_ns
        if ns < next_least_ns:
            member.came_last += 1
            member.held_up_ns += next_least_ns - ns
