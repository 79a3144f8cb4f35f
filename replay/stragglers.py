"""The ranks that keep their peers waiting, told from the waits inside collectives."""

import statistics
from collections import Counter

from headtail.actors.runtime import Runtime

SHARE_OF_RUN = 0.1


def find_stragglers(runtime: Runtime, duration_ns: int) -> list[int]:
    """A rank that is late only because it waited in another group waits as much as any, and is not named."""
    waited_ns: Counter[int] = Counter()
    held_up_ns: Counter[int] = Counter()
    for group in runtime.groups.values():
        for rank, waiting in group.waiting().items():
            waited_ns[rank] += waiting.waited_ns
            held_up_ns[rank] += waiting.held_up_ns
    if not waited_ns:
        return []
    typical_ns = statistics.median_high(waited_ns.values())
    return sorted(
        rank
        for rank, ns in waited_ns.items()
        if typical_ns - ns > SHARE_OF_RUN * duration_ns and ns < typical_ns / 2
    )
