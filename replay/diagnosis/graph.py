"""The wait-for graph: ops wait for what is ahead of them and for their peers, and hosts wait for ops."""

from collections import defaultdict
from collections.abc import Iterable

import attrs

from headtail.actors.agreement import is_transfer
from headtail.actors.group import Channel, channel_of
from headtail.events.evidence import HeartbeatAlarm, Joined, LinkFailed, LinkStage, Pulse, WorkerWaits
from headtail.events.messages import Source
from headtail.events.values import GroupId, WorkKind
from headtail.replay.diagnosis.facts import Facts, OpenOp, RankFacts
from headtail.replay.diagnosis.result import Cause

_SILENCE_NS = 3 * 10**9  # a live log says every second that its rank is alive


@attrs.define(eq=False)
class Gathering:
    """An open collective or transfer. One node for all its members keeps the graph linear in ranks."""

    group: GroupId
    channel: Channel
    seq: int | None  # None where its members' ops could only be paired by their order
    ops: dict[int, OpenOp] = attrs.Factory(dict)


@attrs.define(eq=False)
class End:
    """Where a chain of waits ends."""

    cause: Cause
    rank: int
    op: OpenOp | None = None  # the one that is stuck
    unheard: bool = False  # nothing says what the rank did; only that it is not known to have come
    named: bool = False  # by a waiter, as the peer that it waits for
    if_awaited: bool = False  # may be just work in flight, unless another collective waits for it


Node = OpenOp | Gathering | RankFacts | End  # a rank's facts stand for its host


class WaitGraph:
    """Holds the nodes that can be reached from `roots`."""

    def __init__(self, facts: Facts, roots: Iterable[Node]) -> None:
        self.facts = facts
        self._gathering_of = _gather(facts.ops)
        self._heads_known = any(op.reached for op in facts.ops)
        self.edges: dict[Node, list[Node]] = {}
        self.waiters: defaultdict[Node, list[Node]] = defaultdict(list)
        pending = list(roots)[::-1]
        while pending:
            node = pending.pop()
            if node not in self.edges:
                targets = self.edges[node] = self._targets(node)
                pending += targets
                for target in targets:
                    self.waiters[target].append(node)

    def _targets(self, node: Node) -> list[Node]:
        match node:
            case OpenOp():
                return self._of_op(node)
            case Gathering():
                return self._of_gathering(node)
            case RankFacts():
                return self._of_host(node)
        return []

    def _of_op(self, op: OpenOp) -> list[Node]:
        if op.ahead:
            return [*op.ahead]
        if op in self._gathering_of:
            return [self._gathering_of[op]]
        if op.work.kind is WorkKind.COMM:  # with nobody known to wait for
            return []
        # It waits for an event that the rank's other work may be holding up.
        if op.work.kind is WorkKind.CONTROL:
            work = (
                o for o in self.facts.ranks[op.rank].ops if o.reached and o.work.kind is not WorkKind.CONTROL
            )
            if others := list[Node](work):
                return others
        return [End(Cause.STUCK, op.rank, op)]

    def _of_host(self, host: RankFacts) -> list[Node]:
        links = host.said(LinkFailed)
        if peers := [link.peer for link in links if link.peer is not None]:
            return [self._absent(self.facts.ranks[peer], named=True) for peer in dict.fromkeys(peers)]
        if host.said(WorkerWaits):  # for a rank that the record does not name
            return []
        if Source.SIMULATION in host.sources:
            return [*host.awaited] or [End(Cause.NOT_LAUNCHED, host.rank)]
        if host.crashed:  # which only its launcher may have reported
            return [End(Cause.NOT_LAUNCHED if host.sources else Cause.NO_RECORD, host.rank)]
        if host.ops:  # a real host's waits are not recorded, but it cannot get far past its oldest open op
            return [op for op in host.ops if not op.ahead]
        if any(link.stage is LinkStage.SOCKET for link in links):
            return [End(Cause.LINK, host.rank)]
        # One that waits for a connection, without saying to whom, is a waiter like the others.
        return [] if host.obscured or links else [End(Cause.NOT_LAUNCHED, host.rank)]

    def _of_gathering(self, gathering: Gathering) -> list[Node]:
        ops = gathering.ops
        named = {op.timeout.awaited for op in ops.values() if op.timeout and op.timeout.awaited != op.rank}
        members = gathering.channel or self.facts.members(gathering.group)
        started = any(op.reached for op in ops.values())
        targets: list[Node] = []
        finished = 0
        for rank in dict.fromkeys((*members, *(rank for rank in named if rank is not None))):
            member, op = self.facts.ranks[rank], ops.get(rank)
            if op is None and _has_finished(member, gathering):
                finished += 1
            elif op is None:
                targets += self._of_member(member, gathering, named=rank in named or bool(gathering.channel))
            elif op.ahead:
                targets.append(op)
            elif started and not op.reached and member.has_ops_record and not member.obscured:
                targets.append(End(Cause.STUCK, rank, op))
        if finished and next(iter(ops.values())).needs_all:  # then all have been there, heard of or not
            targets = [target for target in targets if not (isinstance(target, End) and target.unheard)]
        if all(isinstance(target, End) and target.unheard for target in targets):
            return self._inside(gathering, finished, named) or targets
        return targets

    def _of_member(self, member: RankFacts, gathering: Gathering, named: bool) -> list[Node]:
        """What a member without an open op in the gathering adds to the wait."""
        launched = member.launched.get((gathering.group, gathering.channel))
        if gathering.seq is not None and launched is not None and launched >= gathering.seq:
            # It has launched the op, of which nothing more is known; but its host may have run ahead.
            return [op for op in member.ops if not member.has_ops_record and op.group is gathering.group]
        if member.has_ops_record or launched is not None or member.ops or member.crashed:
            return [member]
        if any(joined.group is gathering.group for joined in member.said(Joined)) or member.said(LinkFailed):
            return [member]
        if member.sources - {Source.TEXT}:  # its dump is cut off, and may have held the op
            return []
        return [self._absent(member, named) if not member.sources else self._unheard(member, named)]

    def _absent(self, member: RankFacts, named: bool) -> Node:
        return member if member.sources else self._unheard(member, named)

    def _unheard(self, member: RankFacts, named: bool) -> End:
        pulses = {alarm.pulse for alarm in member.said(HeartbeatAlarm)}
        cause = Cause.NOT_LAUNCHED if member.sources or Pulse.STUCK in pulses else Cause.NO_RECORD
        return End(cause, member.rank, unheard=not pulses, named=named)

    def _inside(self, gathering: Gathering, finished: int, named: set[int | None]) -> list[Node]:
        """No member is known to be absent. Which of those inside, if any, keep it from finishing?"""
        ranks = self.facts.ranks
        ops = [op for op in gathering.ops.values() if not ranks[op.rank].obscured]
        timed_out = any(op.timeout for op in ops)
        if self.facts.at_rest or 0 < len(gathering.ops) <= finished:
            sure = self.facts.at_rest or timed_out
            return [End(Cause.STUCK, op.rank, op, if_awaited=not sure) for op in ops]
        if (
            self._heads_known
            and self.facts.lists_members(gathering.group)
            and len(self.facts.members(gathering.group)) == 1
        ):
            # A group of one has no peer whose start would show that this rank is behind.
            return [End(Cause.STUCK, op.rank, op, if_awaited=True) for op in ops if not op.reached]
        all_in = len(gathering.ops) == len(self.facts.members(gathering.group))
        suspects = (
            [
                op
                for op in ops
                if op.timeout and op.timeout.awaited == op.rank and (all_in or op.rank in named)
            ],
            [op for op in ops if timed_out and not op.timeout and ranks[op.rank].broke_off],
            [op for op in ops if timed_out and ranks[op.rank].crashed],
            [op for op in ops if ranks[op.rank].said(HeartbeatAlarm)],
        )
        few = next((some for some in suspects if some and len(some) < len(gathering.ops)), [])
        if few is suspects[1] and all(ranks[op.rank].broke_off for op in ops):  # all may still be running
            now_ns = max(ranks[op.rank].alive_ns for op in ops)
            few = [op for op in few if now_ns - ranks[op.rank].alive_ns > _SILENCE_NS]
        return [End(Cause.STUCK, op.rank, op) for op in few]


def _has_finished(member: RankFacts, gathering: Gathering) -> bool:
    if gathering.seq is None:
        return False
    if member.has_ops_record:
        launched = member.launched.get((gathering.group, gathering.channel), 0)
        return launched >= gathering.seq and not member.obscured
    return not gathering.channel and member.finished.get(gathering.group, 0) >= gathering.seq


def _gather(ops: list[OpenOp]) -> dict[OpenOp, Gathering]:
    """Pairs ops by their numbers or, where some have none, the oldest open one of each rank with the others'."""
    queues: defaultdict[tuple[GroupId, Channel], list[OpenOp]] = defaultdict(list)
    for op in ops:
        if op.group is not None and not (is_transfer(op.work) and op.work.peer is None):
            queues[op.group, channel_of(op.rank, op.work)].append(op)
    gathering_of = {}
    for (group, channel), queue in queues.items():
        numbered = all(op.seq is not None for op in queue)
        gatherings: dict[int | None, Gathering] = {}
        positions: defaultdict[int, int] = defaultdict(int)
        for op in queue:
            positions[op.rank] += 1
            key = op.seq if numbered else positions[op.rank]
            if key not in gatherings:
                gatherings[key] = Gathering(group, channel, op.seq if numbered else None)
            gatherings[key].ops[op.rank] = op
            gathering_of[op] = gatherings[key]
    return gathering_of
