"""Which ops of different ranks are one collective, or the two ends of one transfer."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterator
from statistics import median_low

import attrs

from headtail.actors.agreement import is_transfer
from headtail.actors.group import Channel, channel_of
from headtail.events.values import GroupId, Work
from headtail.replay.timeline import TimedOp, Timeline

_NEAR_SHIFTS = 12  # tried either way, whatever the clocks say
_SAMPLE = 24  # pairs by which a shift is judged
_TOGETHER_NS = 50_000  # members leave a collective within about this of each other


@attrs.define(eq=False)
class Meeting:
    group: GroupId
    channel: Channel
    ops: list[TimedOp]  # one for each member that was recorded

    def last(self) -> TimedOp | None:
        """All leave together, so whoever spends least time in it came last, whatever the clocks say."""
        return min((op for op in self.ops if op.took_ns is not None), key=_took_ns, default=None)


def match_meetings(timeline: Timeline) -> list[Meeting]:
    series: defaultdict[tuple[GroupId, Channel, str], defaultdict[Hashable, list[TimedOp]]]
    series = defaultdict(lambda: defaultdict(list))
    for lane, ops in timeline.streams.items():
        for op in ops:
            if op.work.group is not None and (key := _series_of(op, op.work.group)):
                series[key][lane.rank, lane.device].append(op)
    return [
        Meeting(group, channel, ops)
        for (group, channel, _), by_member in series.items()
        if len(by_member) > 1
        for ops in _match(list(by_member.values()))
        if len(ops) > 1
    ]


def _series_of(op: TimedOp, group: GroupId) -> tuple[GroupId, Channel, str] | None:
    """The ops of one series come in the same order on all its members."""
    work, rank = op.work, op.lane.rank
    if is_transfer(work):
        if work.peer is None and len(group.members) == 2:
            work = attrs.evolve(work, peer=sum(group.members) - rank)
        return None if work.peer is None else (group, channel_of(rank, work), "")
    if (
        work.call == "send_recv" and len(group.members) > 2
    ):  # with some of the members, and it does not say which
        return None
    is_known = group.name or group.members or op.seq is not None  # if not, it may stand for several groups
    return group, None, "" if is_known else work.call


def _match(members: list[list[TimedOp]]) -> Iterator[list[TimedOp]]:
    by_number: defaultdict[int | None, list[TimedOp]] = defaultdict(list)
    if all(op.seq is not None for ops in members for op in ops):
        for ops in members:
            for seq, op in {op.seq: op for op in ops}.items():
                by_number[seq].append(op)
        yield from by_number.values()
        return
    for ops in members:
        ops.sort(key=lambda op: op.order)
    reference = max(members, key=len)
    for ops in members:
        shift = 0 if ops is reference else _shift(ops, reference)
        for number, op in enumerate(ops, shift) if shift is not None else ():
            by_number[number].append(op)
    for _, (first, *others) in sorted(by_number.items()):
        yield [first, *(op for op in others if _alike(op.work, first.work))]


def _shift(ops: list[TimedOp], reference: list[TimedOp]) -> int | None:
    """The place in `reference` of the first of `ops`, since two profilers need not start at one collective.

    Under the right shift the ops are alike, and their tails differ by one constant: the skew of the clocks.
    """
    by_clock = _shift_by_clock(ops, reference)
    near = sorted(range(-_NEAR_SHIFTS, _NEAR_SHIFTS + 1), key=abs)
    fits: dict[int, tuple[int, int]] = {}
    for shift in dict.fromkeys([0, by_clock, len(reference) - len(ops), *near]):
        least = 1 if shift in (0, by_clock) else max(3, len(ops) // 2)
        if fit := _fit(ops, reference, shift, least):
            fits[shift] = fit
    if not fits:
        return None
    tightest_ns = min(scatter_ns for _, scatter_ns in fits.values())
    good = [shift for shift, (_, scatter_ns) in fits.items() if scatter_ns <= 4 * tightest_ns + _TOGETHER_NS]
    return by_clock if by_clock in good and abs(fits[by_clock][0]) <= _TOGETHER_NS else good[0]


def _shift_by_clock(ops: list[TimedOp], reference: list[TimedOp]) -> int:
    """The shift if the two clocks agree."""
    if (ops[0].tail_ns or 0) < (reference[0].tail_ns or 0):
        return -_nearest(ops, reference[0].tail_ns or 0)
    return _nearest(reference, ops[0].tail_ns or 0)


def _nearest(ops: list[TimedOp], tail_ns: int) -> int:
    above = bisect_left(ops, tail_ns, key=lambda op: op.tail_ns or 0)
    around = range(max(above - 1, 0), min(above + 1, len(ops)))
    place = min(around, key=lambda place: abs((ops[place].tail_ns or 0) - tail_ns))
    return place if above < len(ops) or (ops[-1].tail_ns or 0) + _TOGETHER_NS >= tail_ns else 0


def _fit(ops: list[TimedOp], reference: list[TimedOp], shift: int, least: int) -> tuple[int, int] | None:
    """The skew that a shift implies, and the scatter about it. None if it pairs too few ops, or unlike ones."""
    shared = range(max(0, -shift), min(len(ops), len(reference) - shift))
    if len(shared) < least:
        return None
    pairs = [(ops[place], reference[place + shift]) for place in shared[:: len(shared) // _SAMPLE + 1]]
    if sum(not _alike(a.work, b.work) for a, b in pairs) > len(pairs) // 8:
        return None
    apart_ns = [a.tail_ns - b.tail_ns for a, b in pairs if a.tail_ns is not None and b.tail_ns is not None]
    if not apart_ns:
        return 0, 0
    skew_ns = median_low(apart_ns)
    off_ns = sorted(abs(ns - skew_ns) for ns in apart_ns)
    # A few pairs fit any shift, so they must not outbid many.
    return skew_ns, off_ns[len(off_ns) * 3 // 4] if len(shared) > 2 or len(ops) <= 2 else max(
        off_ns[-1], 10**6
    )


def _alike(one: Work, other: Work) -> bool:
    if one is other:
        return True
    if one.call and other.call and one.call != other.call and not is_transfer(one):
        return False
    sizes = {one.size_bytes, other.size_bytes} - {None}
    return len(sizes) < 2 or one.call.startswith(("all_to_all", "send_recv", "scatter", "gather"))


def _took_ns(op: TimedOp) -> int:
    return op.took_ns or 0
