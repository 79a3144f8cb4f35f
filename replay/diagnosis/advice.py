"""What to look at next, or what to collect so that next time the evidence decides."""

from collections.abc import Iterator

from headtail.events.evidence import Joined
from headtail.events.messages import Ending, Source
from headtail.events.units import name_ranks
from headtail.replay.diagnosis.facts import Facts
from headtail.replay.diagnosis.finding import Finding
from headtail.replay.diagnosis.result import Cause, Verdict

_BY_CAUSE = {
    Cause.NOT_LAUNCHED: "Find what the host of {who} was doing: read its own output, or run `py-spy dump` on it. "
    "A data loader, a checkpoint, or a branch that skips the call is usual",
    Cause.STUCK: "Look at the device of {who}: a kernel that never ends, or a hardware fault in `dmesg`",
    Cause.NO_RECORD: "Read the output and `dmesg` of {who}: a process that is killed, frozen or exiting leaves "
    "no record",
    Cause.MISMATCH: "Compare the code path and the shapes of {who} with the others' at that call",
    Cause.DEADLOCK: "Make {who} launch these ops in the same order",
    Cause.LINK: "Check the network ports, cables and firewall of {who}",
}


def advice(facts: Facts, finding: Finding) -> Iterator[str]:
    if finding.verdict is Verdict.HEALTHY or facts.sources <= {Source.SIMULATION, Source.TRACE}:
        return
    if finding.culprits and finding.cause:
        yield _about_culprits(facts, finding, finding.cause).format(who=name_ranks(finding.culprits))
    elif finding.verdict is Verdict.MISMATCH:
        yield "Compare the arguments of that call on each side: the record cannot say which is the intended one"
    elif idle := [rank.rank for rank in facts.ranks.values() if rank.hides_transfers and not rank.ops]:
        yield f"Run `py-spy dump` on {name_ranks(idle)}: a rank that stands in a send or a receive is a victim"
    elif not all(facts.ranks[rank].ended(Ending.FINISHED) for rank in facts.recorded):
        yield from _to_collect(facts)


def _about_culprits(facts: Facts, finding: Finding, cause: Cause) -> str:
    if cause is Cause.NOT_LAUNCHED and all(facts.ranks[rank].crashed for rank in finding.culprits):
        return "Fix the error of {who}; the timeouts only follow from it"
    if cause is Cause.NOT_LAUNCHED and Source.LIVE in facts.sources and not finding.roots:
        return "Read `dmesg` on the machine of {who}: the kernel kills a process when memory runs out"
    return _BY_CAUSE[cause]


def _to_collect(facts: Facts) -> Iterator[str]:
    cut = [rank for rank in facts.recorded if facts.ranks[rank].ended(Ending.CUT)]
    if lacking := [*facts.silent, *cut]:
        yield f"Collect the whole output and dumps of {name_ranks(lacking)}"
    if any(facts.ranks[rank].obscured for rank in facts.recorded if rank not in cut):
        yield "Raise TORCH_FR_BUFFER_SIZE: the oldest unfinished ops have left the ring"
    if facts.sources == {Source.TEXT}:
        if any(joined.size and joined.group.name[:1].isalpha() for joined in facts.said(Joined)):
            yield "Keep ~/ascend/log of every machine, and set TORCH_HCCL_TRACE_BUFFER_SIZE=2000"
        else:
            yield "Set TORCH_FR_BUFFER_SIZE=2000 and TORCH_NCCL_DUMP_ON_TIMEOUT=1, so that every rank leaves a dump"
    elif Source.DUMP in facts.sources and not facts.runtime.groups:
        yield "Set TORCH_FR_BUFFER_SIZE=2000"
    elif Source.DUMP in facts.sources and not facts.heads_known:
        yield "Set TORCH_NCCL_ENABLE_TIMING=1, which shows whose device never started the op"
    if facts.ops and not lacking and Source.LIVE not in facts.sources:
        yield "If all ranks are in the same op, suspect the network: rerun with NCCL_DEBUG=INFO"
