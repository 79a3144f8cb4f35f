"""Who hung the job, and why. One judge serves simulated runs, dumps, text and live recordings."""

from headtail.actors.runtime import Runtime
from headtail.events.units import count_of
from headtail.replay.diagnosis import chains, direct, evidence
from headtail.replay.diagnosis.advice import advice
from headtail.replay.diagnosis.facts import Facts
from headtail.replay.diagnosis.finding import Finding
from headtail.replay.diagnosis.graph import WaitGraph
from headtail.replay.diagnosis.paths import reachable
from headtail.replay.diagnosis.result import Diagnosis, Verdict

# The first rule that applies decides. docs/hangs.md says the same in words.
_DIRECT_RULES = (
    direct.disagreement,
    direct.rejected_argument,
    direct.own_fault,
    direct.broken_link,
    direct.failed_creation,
)
_CHAIN_RULES = (chains.ends_and_cycles, chains.silent_members, chains.by_elimination)


def diagnose(runtime: Runtime, midway: bool) -> Diagnosis:
    """`midway` says that the replay was stopped before the record's end."""
    facts = Facts(runtime, midway)
    graph = WaitGraph(facts, chains.roots_of(facts))
    finding = (
        next(filter(None, (rule(facts) for rule in _DIRECT_RULES)), None)
        or next(filter(None, (rule(graph) for rule in _CHAIN_RULES)), None)
        or chains.nobody(graph)
    )
    if finding.verdict is Verdict.HEALTHY:
        return Diagnosis(finding.verdict, finding.headline, missing=[] if facts.at_rest else facts.silent)
    return _with_evidence(finding, graph)


def _with_evidence(finding: Finding, graph: WaitGraph) -> Diagnosis:
    facts, culprits = graph.facts, finding.culprits
    behind = reachable(graph.waiters, finding.roots)
    nodes = list(dict.fromkeys([*behind, *graph.edges]))
    victims = sorted(chains.ranks_of(behind if len(behind) > len(finding.roots) else nodes) & _waiting(graph))
    victims = sorted(set(victims) - set(culprits))
    headline = finding.headline
    if finding.roots and victims:
        verb, whom = "waits" if len(victims) == 1 else "wait", "it" if len(culprits) == 1 else "them"
        headline += f"; {count_of(len(victims), 'rank')} {verb} for {whom}"
    return Diagnosis(
        finding.verdict,
        headline,
        culprits,
        finding.cause,
        hosts=sorted({facts.ranks[rank].host for rank in culprits} - {""}),
        inferred=finding.inferred,
        victims=victims,
        missing=facts.silent,
        errors=evidence.errors(facts, culprits),
        sides=finding.sides,
        waits=evidence.waits(graph, nodes),
        source_lines=evidence.source_lines(facts, finding, nodes),
        groups=evidence.group_progress(facts, culprits) if graph.edges else [],
        advice=list(advice(facts, finding)),
    )


def _waiting(graph: WaitGraph) -> set[int]:
    return chains.ranks_of([node for node in graph.edges if graph.edges[node] or hasattr(node, "work")])
