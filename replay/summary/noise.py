"""How much longer than its peers a rank may take by chance. Each time is taken to be spread evenly over a range."""

import math
from collections import defaultdict

from headtail.actors.tally import Tally

Pieces = list[tuple[str, Tally]]  # of one rank's work, with their names

_FEW = 4  # what a rank did no more often than this says too little about its own spread
_DOUBT = 0.003  # the chance that a range is wider than is assumed
_WIDEST = 0.9  # of the time itself: with nothing else to go by, only twice the time is no chance


def own_noise_ns(work: Pieces) -> float:
    """The standard deviation of a rank's total, from the pieces that it repeats."""
    variance = 0.0
    for _, tally in work:
        if tally.count > 1:
            width_ns = (tally.max_ns - tally.min_ns) * (tally.count + 1) / (tally.count - 1)
            variance += tally.count * width_ns**2 / 12
    return math.sqrt(variance)


class Spread:
    """How each piece varies among healthy ranks. It judges the pieces that a rank does only a few times."""

    def __init__(self) -> None:
        self._healthy = defaultdict[str, Tally](Tally)

    def add(self, pieces: Pieces) -> None:
        for name, tally in pieces:
            self._healthy[name].merge(tally)

    def bad_luck_ns(self, delay_ns: int, work: Pieces, drawn: Pieces) -> float:
        """The part of a delay that chance explains. A short draw in a collective looks like coming late to it."""
        luck_ns, unseen_ns = 0.0, delay_ns
        for own, healthy in self._paired(work):
            extra_ns = max(0, own.total_ns - own.count * healthy.min_ns)
            luck_ns += min(extra_ns, _leeway_ns(own, healthy, healthy.total_ns / healthy.count))
            unseen_ns -= max(0, own.total_ns - own.count * healthy.total_ns // healthy.count)
        drawn_ns = sum(_leeway_ns(own, healthy, own.min_ns) for own, healthy in self._paired(drawn))
        return luck_ns + min(max(unseen_ns, 0), drawn_ns)

    def _paired(self, pieces: Pieces) -> list[tuple[Tally, Tally]]:
        own = Spread()
        own.add(pieces)
        return [(t, self._healthy[name]) for name, t in own._healthy.items() if self._healthy[name].count]


def _leeway_ns(own: Tally, healthy: Tally, usual_ns: float) -> float:
    if own.count > _FEW:
        return 0
    width_ns, count = _WIDEST * usual_ns, healthy.count
    if count > 1:  # few samples show little of their range
        width_ns = min(width_ns, (healthy.max_ns - healthy.min_ns) * (count / _DOUBT) ** (1 / (count - 1)))
    return width_ns * math.sqrt(own.count)
