"""The verdict where no rule names a rank."""

from headtail.events.evidence import HeartbeatAlarm, LinkFailed, ProgressReported, SomeTimedOut
from headtail.events.messages import Source
from headtail.events.units import count_of, name_ranks
from headtail.replay.diagnosis.facts import Facts
from headtail.replay.diagnosis.finding import Finding, op_in_group, subject
from headtail.replay.diagnosis.result import Verdict


def nobody(facts: Facts) -> Finding:
    if headline := _why_hung(facts):
        return Finding(Verdict.HANG, headline)
    if Source.TRACE in facts.sources and not facts.incomplete:
        return Finding(Verdict.HEALTHY, "No hang: the job was running while the profiler looked")
    if headline := _why_unknown(facts):
        return Finding(Verdict.UNKNOWN, headline)
    if any(rank.unsure for rank in facts.ranks.values()):
        return Finding(
            Verdict.HEALTHY, "No hang is seen, but these dumps show a call that timed out as finished"
        )
    return Finding(Verdict.HEALTHY, "No hang: every op that was launched has finished")


def _why_hung(facts: Facts) -> str | None:
    if ops := facts.timed_out:
        where = op_in_group(ops[0], facts) if len({(op.group, op.seq) for op in ops}) == 1 else "several ops"
        return (
            f"{subject([op.rank for op in ops], 'timed out')} in {where}, and the evidence singles out nobody"
        )
    if any(facts.said(SomeTimedOut)):
        return "An op timed out, and the text does not say on which rank"
    if ranks := [link.lane.rank for link in facts.said(LinkFailed)]:
        return f"{subject(ranks, 'could not connect')}, and the evidence does not say to whom"
    return None


def _counters_are_level(facts: Facts) -> bool:
    reports = list(facts.said(ProgressReported))
    return bool(reports) and all(report.launched == report.finished > 0 for report in reports)


def _why_unknown(facts: Facts) -> str | None:
    if not facts.runtime.count:
        return "Nothing could be read: the input holds no whole message"
    if facts.incomplete:
        return f"No sign of a hang so far, with {count_of(len(facts.ops), 'op')} in flight"
    if facts.ops:
        return f"No rank stands out: the {count_of(len(facts.ops), 'open op')} may be in flight"
    if ranks := [alarm.lane.rank for alarm in facts.said(HeartbeatAlarm)]:
        return f"The heartbeat reports {name_ranks(ranks)}, but no rank waits: the job may be idle"
    if facts.crashed:
        return f"{subject(facts.crashed, 'crashed')}, and no rank is seen to wait"
    if not facts.recorded or not all(facts.ranks[rank].has_ops_record for rank in facts.recorded):
        return "The input shows no timeout and no unfinished op"
    if facts.sources == {Source.DUMP} and not facts.runtime.groups and not _counters_are_level(facts):
        return "The dumps hold no op: the flight recorder was off, or kept only open ones"
    return None
