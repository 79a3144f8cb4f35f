"""Rules that follow the waits to their ends. Ranks that only wait are victims, however early they complained."""

from collections import defaultdict

from headtail.actors.agreement import is_transfer
from headtail.events.evidence import HeartbeatAlarm, Joined, LinkFailed, SomeTimedOut
from headtail.events.messages import Ending, Source
from headtail.events.units import count_of, name_ranks
from headtail.events.values import GroupId
from headtail.replay.diagnosis.facts import Facts, OpenOp, RankFacts
from headtail.replay.diagnosis.finding import Finding, group_name, group_title, op_in_group, subject
from headtail.replay.diagnosis.graph import End, Gathering, Node, WaitGraph
from headtail.replay.diagnosis.paths import knots, reachable
from headtail.replay.diagnosis.result import Cause, Verdict


def roots_of(facts: Facts) -> list[Node]:
    """What is known to wait in vain. Other open work is merely in flight."""
    if facts.at_rest:
        return [*facts.ops, *(host for host in facts.ranks.values() if not host.ended(Ending.FINISHED))]
    ops = [op for op in facts.ops if op.timeout or facts.ranks[op.rank].ended(Ending.SNAPSHOT)]
    links = (link for link in facts.said(LinkFailed) if link.peer is not None)
    return [*ops, *(facts.ranks[link.lane.rank] for link in links)]


def ends_and_cycles(graph: WaitGraph) -> Finding | None:
    ends = [
        node for node in graph.edges if isinstance(node, End) and not node.unheard and _counts(node, graph)
    ]
    ends = [end for end in ends if end.cause is Cause.LINK] or ends
    # A cycle that also waits for one of those ends may be no more than the order in which its ops were queued.
    explained = set(reachable(graph.waiters, ends))
    cycles = [
        cycle
        for cycle in knots(graph.edges, graph.waiters)
        if cycle[0] not in explained and not any(graph.facts.ranks[rank].obscured for rank in ranks_of(cycle))
    ]
    cycles = _last_cycles(cycles, graph)
    on_cycles = [node for cycle in cycles for node in cycle]
    culprits = sorted({end.rank for end in ends} | ranks_of(on_cycles))
    if not culprits:
        return None
    cause, headline = _tell_ends(ends, graph) if ends else _tell_cycle(cycles[0], graph.facts)
    told = {end.rank for end in ends if end.cause is ends[0].cause} if ends else ranks_of(cycles[0])
    if others := set(culprits) - told:
        headline += f", and {name_ranks(others)} cannot go on either"
    return Finding(Verdict.HANG, headline, culprits, cause, [*ends, *on_cycles])


def silent_members(graph: WaitGraph) -> Finding | None:
    """Where many ranks are unheard of, the input is an excerpt, and being left out of it is no guilt."""
    facts = graph.facts
    ends = [node for node in graph.edges if isinstance(node, End) and node.unheard]
    unheard = {end.rank for end in ends}.union(facts.silent)
    if (len(unheard) > 1 and 2 * len(unheard) >= facts.size) or any(facts.said(SomeTimedOut)):
        ends = [end for end in ends if end.named]
    if not ends:
        return None
    ends = [end for end in ends if end.named] or [end for end in ends if end.cause is Cause.NO_RECORD] or ends
    cause, headline = _tell_ends(ends, graph)
    return Finding(Verdict.HANG, headline, sorted({end.rank for end in ends}), cause, [*ends])


def by_elimination(graph: WaitGraph) -> Finding | None:
    """A group that timed out is visibly short of a member, and one rank of the job alone waits for nobody."""
    facts = graph.facts
    idle = [
        facts.ranks[rank] for rank in range(facts.size if facts.timed_out else 0) if not facts.ranks[rank].ops
    ]
    if len(idle) != 1 or not idle[0].sources or idle[0].obscured or any(facts.said(SomeTimedOut)):
        return None
    joined: defaultdict[GroupId, dict[int, Joined]] = defaultdict(dict)
    for report in facts.said(Joined):
        joined[facts.same_group(report.group, report.lane.rank)][report.lane.rank] = report
    for group, reports in joined.items():
        ops = [
            op for rank in reports for op in facts.ranks[rank].ops if op.timeout and op.group in (group, None)
        ]
        # Where the members are listed, the text can still hide the peer of a transfer.
        hidden = [op for op in ops if not facts.lists_members(group) or _hides_its_peer(op)]
        if hidden and not group.members and _is_short(list(reports.values()), len(facts.members(group))):
            op = hidden[0]
            what = f"its side of a transfer in {group_title(group, facts)}"
            headline = f"Rank {idle[0].rank} never launched {what if _hides_its_peer(op) else op_in_group(op, facts)}"
            roots: list[Node] = [*facts.timed_out]
            return Finding(Verdict.HANG, headline, [idle[0].rank], Cause.NOT_LAUNCHED, roots, inferred=True)
    return None


def nobody(graph: WaitGraph) -> Finding:
    facts = graph.facts
    if ops := facts.timed_out:
        where = op_in_group(ops[0], facts) if len({(op.group, op.seq) for op in ops}) == 1 else "several ops"
        who = subject([op.rank for op in ops], "timed out")
        return Finding(Verdict.HANG, f"{who} in {where}, and the evidence singles out nobody")
    if any(facts.said(SomeTimedOut)):
        return Finding(Verdict.HANG, "An op timed out, and the text does not say on which rank")
    if links := list(facts.said(LinkFailed)):
        who = subject([link.lane.rank for link in links], "could not connect")
        return Finding(Verdict.HANG, f"{who}, and the evidence does not say to whom")
    if Source.TRACE in facts.sources and not facts.incomplete:
        return Finding(Verdict.HEALTHY, "No hang: the job was running while the profiler looked")
    if facts.incomplete:
        return Finding(
            Verdict.UNKNOWN, f"No sign of a hang so far, with {count_of(len(facts.ops), 'op')} in flight"
        )
    if facts.ops:
        return Finding(
            Verdict.UNKNOWN, f"No rank stands out: the {count_of(len(facts.ops), 'open op')} may be in flight"
        )
    if alarms := list(facts.said(HeartbeatAlarm)):
        who = name_ranks(alarm.lane.rank for alarm in alarms)
        return Finding(
            Verdict.UNKNOWN, f"The heartbeat reports {who}, but no rank waits: the job may be idle"
        )
    if crashed := facts.crashed:
        return Finding(Verdict.UNKNOWN, f"{subject(crashed, 'crashed')}, and no rank is seen to wait")
    if not facts.recorded or not all(facts.ranks[rank].has_ops_record for rank in facts.recorded):
        return Finding(Verdict.UNKNOWN, "The input shows no timeout and no unfinished op")
    if facts.sources == {Source.DUMP} and not facts.runtime.groups:
        return Finding(
            Verdict.UNKNOWN, "The dumps hold no op: the flight recorder was off, or kept only open ones"
        )
    return Finding(Verdict.HEALTHY, "No hang: every op that was launched has finished")


def ranks_of(nodes: list[Node]) -> set[int]:
    return {node.rank for node in nodes if not isinstance(node, Gathering)}


def _counts(end: End, graph: WaitGraph) -> bool:
    if not end.if_awaited:
        return True
    return sum(isinstance(node, Gathering) for node in reachable(graph.waiters, [end])) > 1


def _last_cycles(cycles: list[list[Node]], graph: WaitGraph) -> list[list[Node]]:
    """Those that wait for no other cycle."""
    outside = (
        waiter for c in map(set, cycles) for node in c for waiter in graph.waiters[node] if waiter not in c
    )
    upstream = set(reachable(graph.waiters, outside))
    return [cycle for cycle in cycles if cycle[0] not in upstream]


def _hides_its_peer(op: OpenOp) -> bool:
    return op.work.peer is None and (is_transfer(op.work) or op.work.name == "coalesced") and op.seq is None


def _is_short(joined: list[Joined], known_size: int) -> bool:
    positions = {report.position for report in joined}
    return len(positions) < max(2, known_size, max(positions) + 1, *(report.size or 0 for report in joined))


def _tell_ends(ends: list[End], graph: WaitGraph) -> tuple[Cause | None, str]:
    facts, first = graph.facts, ends[0]
    ranks = [end.rank for end in ends if end.cause is first.cause]
    if first.cause is Cause.LINK:
        return first.cause, f"The socket of {name_ranks(ranks)} failed while its peers were connecting"
    if first.op:
        how = "in" if first.op.reached or first.op.timeout else "before"
        return first.cause, f"{subject(ranks, 'is', 'are')} stuck {how} {op_in_group(first.op, facts)}"
    waiting = reachable(graph.waiters, [first])
    gathering = next((node for node in waiting if isinstance(node, Gathering)), None)
    if gathering and gathering in waiting[: 2 + len(graph.waiters[facts.ranks[first.rank]])]:
        what = _missed(gathering, first.rank, facts)
        if first.cause is Cause.NO_RECORD:
            return (
                first.cause,
                f"{subject(ranks, 'left no record, and is', 'left no record, and are')} awaited for {what}",
            )
        return first.cause, f"{subject(ranks, 'never launched')} {what}"
    if len(ranks_of(waiting)) > 1:
        return first.cause, subject(
            ranks, "did not answer its peers over the network", "did not answer their peers over the network"
        )
    host = facts.ranks[first.rank]
    what = (
        "crashed"
        if host.ended(Ending.CRASHED)
        else f"never returned from {host.open_spans[-1]}"
        if host.open_spans
        else "never finished"
    )
    return None, subject(ranks, what)


def _missed(gathering: Gathering, rank: int, facts: Facts) -> str:
    op = next(iter(gathering.ops.values()))
    if not gathering.channel:
        return op_in_group(op, facts)
    sender, receiver = gathering.channel
    what = f"the send to rank {receiver}" if rank == sender else f"the recv from rank {sender}"
    return f"{what} in {group_title(gathering.group, facts)}"


def _tell_cycle(cycle: list[Node], facts: Facts) -> tuple[Cause, str]:
    who = name_ranks(ranks_of(cycle)).capitalize()
    gatherings = [node for node in cycle if isinstance(node, Gathering)]
    if gatherings:
        groups = sorted({group_name(gathering.group) for gathering in gatherings})
        where = f"{', '.join(groups[:3])}{' and more' if len(groups) > 3 else ''}"
        if any(gathering.channel for gathering in gatherings):
            return Cause.DEADLOCK, f"{who} wait for one another in sends and receives of {where}"
        ops: list[OpenOp] = [min(g.ops.values(), key=lambda op: bool(op.ahead)) for g in gatherings]
        titles = sorted(op_in_group(op, facts) for op in ops)
        return (
            Cause.DEADLOCK,
            f"{who} wait for one another in {' and '.join(titles) if len(titles) < 3 else where}",
        )
    hosts = (node for node in cycle if isinstance(node, RankFacts))
    calls = sorted({link.call for host in hosts for link in host.said(LinkFailed) if link.call})
    if len(calls) > 1:
        return (
            Cause.DEADLOCK,
            f"{who} wait for one another to connect, for different ops: {' and '.join(calls)}",
        )
    return Cause.LINK, f"{who} cannot connect to one another"
