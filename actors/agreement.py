"""What the members of one collective, or the two ends of a transfer, must agree on."""

import math
from collections import Counter
from collections.abc import Callable, Hashable, Mapping

import attrs

from headtail.events.values import Work

TRANSFERS = frozenset(("send", "recv"))
POINT_TO_POINT = TRANSFERS | {"send_recv"}  # with the batch of transfers, which names no peer

Shapes = tuple[tuple[int, ...], ...]


@attrs.frozen
class Disagreement:
    about: str  # op, type, size or totals
    works: Mapping[int, Work]  # by rank
    minority: list[int]  # empty on a tie, and where only totals differ


def disagreement(works: Mapping[int, Work], member_count: int) -> Disagreement | None:
    """The first aspect in which those who state it differ. `member_count` is 0 where it is not known."""
    distinct = set(works.values())
    if len(distinct) == 1 and not _is_all_to_all(*distinct):
        return None
    for about, aspect in _ASPECTS:
        stated = {work: value for work in distinct if (value := aspect(work)) is not None}
        if len(set(stated.values())) > 1:
            sides = {rank: stated[work] for rank, work in works.items() if work in stated}
            return Disagreement(about, works, minority(sides))
    sized_exchanges = (_is_all_to_all(work) and work.inputs and work.outputs for work in distinct)
    if len(works) == member_count > 1 and all(sized_exchanges):
        sent = sum(elements(work.inputs) for work in works.values())
        if sent != sum(elements(work.outputs) for work in works.values()):
            return Disagreement("totals", works, [])
    return None


def minority(sides: Mapping[int, Hashable]) -> list[int]:
    """The ranks that are not on the one largest side; nobody where two sides are largest."""
    (largest, most), *others = Counter(sides.values()).most_common(2)
    if others and others[0][1] == most:
        return []
    return sorted(rank for rank, side in sides.items() if side != largest)


def elements(shapes: Shapes) -> int:
    return sum(map(math.prod, shapes))


def is_transfer(work: Work) -> bool:
    return work.call in TRANSFERS


def _is_all_to_all(work: Work) -> bool:
    return work.call.startswith("all_to_all")


def _op(work: Work) -> Hashable:
    return None if is_transfer(work) else work.call or None


def _sizes(side: Callable[[Work], Shapes], free_in: tuple[str, ...]) -> Callable[[Work], Hashable]:
    """Element counts, since the libraries see flat buffers. In the calls `free_in`, this side may differ."""

    def aspect(work: Work) -> Hashable:
        shapes = side(work)
        return elements(shapes) if shapes and work.call not in free_in and not _is_all_to_all(work) else None

    return aspect


_ASPECTS: tuple[tuple[str, Callable[[Work], Hashable]], ...] = (
    ("op", _op),
    ("type", lambda work: work.dtype or None),
    ("size", _sizes(lambda work: work.inputs, free_in=("scatter",))),
    ("size", _sizes(lambda work: work.outputs, free_in=("gather", "send", "recv"))),
    ("size", lambda work: None if _is_all_to_all(work) else work.size_bytes),
)
