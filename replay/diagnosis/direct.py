"""Rules that need no chain of waits: ranks disagree, or one reports a fault itself."""

import math
from collections import defaultdict
from collections.abc import Mapping

from headtail.actors import agreement
from headtail.actors.agreement import elements, minority
from headtail.events.evidence import (
    ArgumentRejected,
    CreationFailed,
    GroupClosed,
    HeartbeatAlarm,
    LinkFailed,
    LinkStage,
    OwnFault,
    Pulse,
)
from headtail.events.messages import Source
from headtail.events.units import name_ranks
from headtail.replay.diagnosis.facts import Facts
from headtail.replay.diagnosis.finding import Finding, arguments, group_title, op_title, subject
from headtail.replay.diagnosis.result import Cause, Side, Verdict

_ABOUT = {"op": "another op", "type": "another type", "size": "another size"}


def disagreement(facts: Facts) -> Finding | None:
    """The earliest collective whose members differ explains all that follows it, even if every call finished."""
    # A trace's ops are paired by guesswork, and a job that was traced was running.
    if facts.sources <= {Source.TRACE}:
        return None
    all_present = facts.incomplete and not facts.timed_out  # or the first few to launch would be the majority
    found = []
    for group, actor in facts.runtime.groups.items():
        size = len(facts.members(group)) if facts.lists_members(group) else 0
        if first := actor.first_disagreement(size, all_present):
            in_time = {rank: work for rank, work in first[1].works.items() if not facts.ranks[rank].late}
            if in_time and (differ := agreement.disagreement(in_time, size)):
                found.append((group, first[0], differ))
    if not found:
        return None
    group, meeting, differ = min(
        found, key=lambda entry: math.inf if entry[1].at_ns is None else entry[1].at_ns
    )
    works, culprits = differ.works, differ.minority
    usual = next(work for rank, work in works.items() if rank not in culprits)
    op = op_title(usual, meeting.seq) if culprits or differ.about != "op" else f"collective #{meeting.seq}"
    where = f"{op} in {group_title(facts.same_group(group, min(works)), facts)}"
    if differ.about == "totals":
        sent, expected = (
            sum(elements(getattr(w, side)) for w in works.values()) for side in ("inputs", "outputs")
        )
        headline = f"In {where}, the ranks send {sent:,} elements and expect {expected:,}"
    elif culprits:
        own = arguments(works[culprits[0]])
        headline = f"{subject(culprits, 'launched')} {_ABOUT[differ.about]} for {where}: {own}"
    else:
        headline = f"{subject(list(works), 'disagree')} on the {differ.about} of {where}, with no majority"
    sides = _sides({rank: arguments(work) for rank, work in works.items()})
    return Finding(Verdict.MISMATCH, headline, culprits, Cause.MISMATCH, sides=sides, disputed=works)


def rejected_argument(facts: Facts) -> Finding | None:
    reports = list(facts.said(ArgumentRejected))
    if not reports:
        return None
    first = reports[0]
    values = {report.lane.rank: report.own for report in reports if report.parameter == first.parameter}
    culprits = minority(values)
    if culprits:
        usual = next(value for rank, value in values.items() if rank not in culprits)
        headline = (
            f"{subject(culprits, 'passed')} {first.parameter} {values[culprits[0]]} where most passed {usual}"
        )
    else:
        headline = f"Ranks disagree on {first.parameter} ({first.own} or {first.other}), with no majority"
    sides = _sides({rank: f"{first.parameter} {value}" for rank, value in values.items() if len(values) > 1})
    return Finding(Verdict.MISMATCH, headline, culprits, Cause.MISMATCH, sides=sides)


def own_fault(facts: Facts) -> Finding | None:
    """A fault after the first timeout may be only its consequence."""
    timeouts_ns = (op.timeout.at_ns for op in facts.timed_out if op.timeout and op.timeout.at_ns)
    first_timeout_ns = min(timeouts_ns, default=math.inf)
    faults = [fault for fault in facts.said(OwnFault) if (fault.at_ns or 0) <= first_timeout_ns]
    if not faults:
        return None
    culprits = sorted({fault.lane.rank for fault in faults})
    headline = f"A task of type {faults[0].task} failed on the device of {name_ranks(culprits)}"
    return Finding(Verdict.HANG, headline, culprits, Cause.STUCK, [facts.ranks[rank] for rank in culprits])


def broken_link(facts: Facts) -> Finding | None:
    """A link to a peer that has exited is bound to break, and says nothing of the network."""

    def has_exited(rank: int, link: LinkFailed) -> bool:
        peer = facts.ranks[rank]
        closed = any((closing.at_ns or math.inf) < (link.at_ns or 0) for closing in peer.said(GroupClosed))
        return closed or peer.crashed or any(alarm.pulse is Pulse.LOST for alarm in peer.said(HeartbeatAlarm))

    links = [link for link in facts.said(LinkFailed) if link.stage is LinkStage.TRAFFIC]
    # The heartbeat repeats what a rank's own line says, without the peer.
    placed = {link.lane.rank for link in links if link.peer is not None}
    live = [
        link
        for link in links
        if (link.lane.rank not in placed if link.peer is None else not has_exited(link.peer, link))
    ]
    if not live:
        return None
    culprits = sorted({rank for link in live for rank in (link.lane.rank, link.peer) if rank is not None})
    return Finding(
        Verdict.HANG, f"A network connection of {name_ranks(culprits)} broke", culprits, Cause.LINK
    )


def failed_creation(facts: Facts) -> Finding | None:
    failures = list(facts.said(CreationFailed))
    if not failures:
        return None
    culprits = sorted({rank for failure in failures for rank in failure.absent})
    if not culprits:
        return Finding(
            Verdict.UNKNOWN, "A communicator could not be created, and no line says which rank was absent"
        )
    cause = Cause.NOT_LAUNCHED if all(facts.ranks[rank].sources for rank in culprits) else Cause.NO_RECORD
    return Finding(Verdict.HANG, f"{subject(culprits, 'never joined')} a new communicator", culprits, cause)


def _sides(launched: Mapping[int, str]) -> list[Side]:
    ranks: defaultdict[str, list[int]] = defaultdict(list)
    for rank in sorted(launched):
        ranks[launched[rank]].append(rank)
    return sorted((Side(side, text) for text, side in ranks.items()), key=lambda side: len(side.ranks))
