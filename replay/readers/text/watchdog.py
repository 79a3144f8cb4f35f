"""What the watchdog's messages say, as messages about global ranks."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

import attrs

from headtail.events.evidence import (
    DEFAULT_GROUP,
    TEXT_STREAM,
    Joined,
    OpTimedOut,
    ProgressReported,
    SomeTimedOut,
)
from headtail.events.messages import Message, OpLaunched
from headtail.events.units import MAX_RANKS
from headtail.events.values import Clock, GroupId, Lane, Work, WorkKind
from headtail.replay.readers.calls import call_of
from headtail.replay.readers.text.watchdog_lines import Signal, Timeout, WatchdogLines

_WORLD = GroupId(DEFAULT_GROUP)


@attrs.define
class _Op:
    """An op that a rank waits in, from all the messages that tell of it."""

    rank: int | None
    position: int
    group: GroupId | None
    seq: int | None
    op_type: str = ""
    counts: tuple[int | None, int | None] = (None, None)
    launched: int | None = None
    timed_out: bool = True

    def absorb(self, timeout: Timeout) -> bool:
        """Adds what the message says, unless it is of another op."""
        group = timeout.speaker.group
        if (group and self.group and group is not self.group) or (
            timeout.op_type and self.op_type and timeout.op_type != self.op_type
        ):
            return False
        if group:
            self.group, self.position = group, timeout.speaker.position
        self.op_type = self.op_type or timeout.op_type
        self.counts = timeout.counts if None in self.counts and any(timeout.counts) else self.counts
        self.launched = self.launched or timeout.launched
        return True

    @property
    def group_size(self) -> int | None:
        count_in, count_out = self.counts
        if count_in and count_out and self.op_type in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE"):
            return min(max(count_in, count_out) // min(count_in, count_out), MAX_RANKS)
        return None


class Watchdog:
    def __init__(self, lines: WatchdogLines, told: Collection[int]) -> None:
        """`told` are the ranks whose timeouts HCCL's own lines tell better."""
        since_s = _last_run_s(lines.timeouts)
        self._signals = {s.speaker.position: s for s in lines.signals if s.speaker.at_s >= since_s}
        ops = _merged(timeout for timeout in lines.timeouts if timeout.speaker.at_s >= since_s)
        if told:
            ops = [op for op in ops if op.rank is not None and op.rank not in told]
        else:
            _place(ops)
        self._some_unknown = lines.folded or any(op.rank is None for op in ops)
        self._ops: dict[tuple[int, GroupId | None], _Op] = {}  # each rank's oldest in each group
        for op in sorted([*ops, *_signalled(self._signals, ops, told)], key=lambda op: op.seq or 0):
            if op.rank is not None:
                self._ops.setdefault((op.rank, op.group), op)
        self._mixed = _with_transfers(self._ops.values())
        speakers = (speaker for speaker in lines.speakers if speaker.at_s >= since_s)
        self.alive = {s.position for s in speakers if s.group is _WORLD} | {rank for rank, _ in self._ops}
        # A rank with the wrong sizes must not add members.
        self.world = min(filter(None, (op.group_size for op in ops if op.group is _WORLD)), default=0)

    def messages(self, source_lines: Mapping[int, str]) -> Iterator[Message]:
        for number, ((rank, _), op) in enumerate(self._ops.items()):
            yield from self._of_op(op, rank, number, source_lines.get(rank, ""))
        if _WORLD not in self._mixed:
            for rank, signal in sorted(self._signals.items()):
                yield ProgressReported(None, Lane(rank), _WORLD, signal.launched, signal.finished)
        if self._some_unknown or (self._signals and not self._ops):
            yield SomeTimedOut(None, Lane(min(self.alive, default=0)))

    def _of_op(self, op: _Op, rank: int, number: int, source: str) -> Iterator[Message]:
        call, mixed = call_of(op.op_type), op.group in self._mixed
        unsized = not call or call == "scatter" or op.op_type == "ALLTOALL"
        inputs, outputs = (() if unsized or count is None else ((count,),) for count in op.counts)
        # A batch of transfers waits for some peers only, and does not say which.
        group = None if mixed and not call else op.group
        name = call or op.op_type.lower() or "collective"
        work = Work(name, WorkKind.COMM, group, call, None, inputs, outputs, source=source)
        lane = Lane(rank, 0, TEXT_STREAM, Clock.POLLED)
        yield OpLaunched(None, lane, number, work, None if mixed else op.seq)
        if op.timed_out:
            yield OpTimedOut(None, lane, number, work)
        if op.group:
            yield Joined(None, Lane(rank), op.group, op.position, op.group_size)
            if op.launched and op.seq and not mixed:
                yield ProgressReported(None, Lane(rank), op.group, op.launched, op.seq - 1)


def _last_run_s(timeouts: Iterable[Timeout]) -> int:
    """A rank that times out in an op launched after its last timeout has been restarted."""
    times: defaultdict[int, list[tuple[int, int]]] = defaultdict(list)
    for timeout in timeouts:
        if timeout.speaker.rank is not None and timeout.speaker.at_s and timeout.limit_s:
            times[timeout.speaker.rank].append((timeout.speaker.at_s, timeout.limit_s))
    launches = ((min(some)[0], max(some)[0] - max(some)[1]) for some in times.values())
    return max((launch_s for first_s, launch_s in launches if launch_s > first_s), default=0)


def _merged(timeouts: Iterable[Timeout]) -> list[_Op]:
    """The line with the op names no group, and the line with the group no op. Both have its number."""
    found: defaultdict[tuple[int | None, int | None, int | None], list[_Op]] = defaultdict(list)
    for timeout in timeouts:
        rank, position = timeout.speaker.rank, timeout.speaker.position
        ops = found[rank, position if rank is None else None, timeout.seq]
        if not any(op.absorb(timeout) for op in reversed(ops[-4:])):
            ops.append(_Op(rank, position, None, timeout.seq))
            ops[-1].absorb(timeout)
    merged = [op for ops in found.values() for op in ops]
    # The C++ runtime prints the exception once more, without the rank's prefix.
    prefixed = {(op.position, op.seq) for op in merged if op.rank is not None}
    return [op for op in merged if op.rank is not None or (op.position, op.seq) not in prefixed]


def _place(ops: list[_Op]) -> None:
    """Gives each its rank and its group, or None where the lines leave them in doubt."""
    named = {op.group for op in ops} - {None}
    if named <= {_WORLD} and all(op.rank in (None, op.position) for op in ops if not op.group):
        for op in ops:
            op.group = _WORLD
    only_numbering = len(named) == 1 and all(op.rank is None for op in ops)
    for op in ops:
        if op.group is _WORLD or only_numbering:
            op.rank = op.position
    seats = {(op.group, op.position, op.rank) for op in ops if op.rank is not None}
    holders = Counter((group, position) for group, position, _ in seats)
    shared_names = {group for (group, _), ranks in holders.items() if ranks > 1}
    for op in ops:
        if op.group in shared_names:
            op.group = None


def _signalled(signals: Mapping[int, Signal], ops: list[_Op], told: Collection[int]) -> Iterator[_Op]:
    """The ops that only the dump signals tell of. Their counters count only if the hang is in the default group."""
    sources = {signal.source for signal in signals.values() if signal.source is not None}
    waiting = {rank: signal for rank, signal in signals.items() if signal.launched > signal.finished}
    if sources and not ops and sources <= waiting.keys():
        for rank, signal in waiting.items():
            yield _Op(rank, rank, _WORLD, signal.finished + 1, timed_out=rank in sources)
    else:
        for rank in sorted(sources.difference(told, (op.rank for op in ops))):
            yield _Op(rank, rank, None, None)


def _with_transfers(ops: Collection[_Op]) -> set[GroupId | None]:
    """The groups with sends and receives, whose numbers differ from rank to rank."""
    seqs: defaultdict[GroupId | None, set[int | None]] = defaultdict(set)
    for op in ops:
        seqs[op.group].add(op.seq)
    return {
        op.group
        for op in ops
        if op.op_type in ("SEND", "RECV") or (op.op_type == "COALESCED" and len(seqs[op.group]) > 1)
    }
