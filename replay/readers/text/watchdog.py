"""The lines of PyTorch's watchdog, from every version."""

# ruff: noqa: E501 (the table has one pattern to a line)

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

import attrs

from headtail.events.evidence import DEFAULT_GROUP, TEXT_STREAM, Joined, OpTimedOut, ProgressReported
from headtail.events.messages import Message, OpLaunched
from headtail.events.units import MAX_RANKS
from headtail.events.values import Clock, GroupId, Lane, Work, WorkKind
from headtail.replay.readers.calls import call_of, users_line
from headtail.replay.readers.text.lines import Line, apply, table

# These patterns see a message with all white space taken out, so that it matches however it was wrapped.
_GROUP = re.compile(
    r"\[PG(?:ID\d+PGGUID)?(?P<name>[^()\[\]]+?)(?:\((?P<label>[^\[\]]*)\))?Rank(?P<position>\d{1,6})\]"
)
_POSITION = re.compile(r"Rank(\d{1,6})\]")
_WORK_FIELD = re.compile(r"(SeqNum|OpType|NumelIn|NumelOut|Timeout\(ms\))=(\w{1,40})")
_FRAME = re.compile(r"#\d+ (\S+) from (\S+):(\d+)")
_STARTS_MESSAGE = re.compile(r"ProcessGroup[NH]CCL|\[Rank \d|\[PG |Work[NH]CCL\(")
_WRAPPED_LINES = 8
_PLACEHOLDER = 2**62  # sizes above this stand for none


@attrs.define
class _Timeout:
    position: int  # its rank within the group
    rank: int | None
    seq: int | None
    group: GroupId | None = None
    fields: dict[str, str] = attrs.Factory(dict)
    launched: int | None = None

    @property
    def call(self) -> str:
        return call_of(self.fields.get("OpType", ""))

    def elements(self, key: str) -> int | None:
        text = self.fields.get(key, "")
        return int(text) if text.isdecimal() and int(text) < _PLACEHOLDER else None


class Watchdog:
    def __init__(self) -> None:
        self.alive: set[int] = set()
        self.world = 0
        self._timeouts: dict[tuple[int | None, int, int | None], _Timeout] = {}
        self._progress: dict[int, tuple[int, int]] = {}  # in the default group
        self._frames: defaultdict[int, list[tuple[str, str, object]]] = defaultdict(list)
        self._stack_of: int | None = None
        self._message: list[Line] = []

    def read(self, line: Line) -> None:
        if "CCL" in line.text or "Rank " in line.text or line.ranks:
            starts = _STARTS_MESSAGE.search(line.text)
            wraps = self._message and not line.ranks and ".cpp:" not in line.text and self._is_unfinished()
            if not wraps and (starts or line.ranks):
                self.flush()
                self._message = [line] if starts else []
                return
        if "#" in line.text and (frame := _FRAME.search(line.text)):
            self.flush()
            if self._stack_of is not None:
                self._frames[self._stack_of].append((frame[1], frame[2], frame[3]))
        elif self._message and len(self._message) <= _WRAPPED_LINES:
            self._message.append(line)

    def flush(self) -> None:
        if self._message:
            text = "".join("".join(line.text.split()) for line in self._message)
            apply(_LINES, self, attrs.evolve(self._message[0], text=text))
            self._message = []

    def _is_unfinished(self) -> bool:
        return not self._message[-1].text.endswith((".", ")")) and not self._message[-1].text[-1:].isdigit()

    def _on_group(self, match: re.Match[str], line: Line) -> None:
        if (rank := _global_rank(line, int(match["position"]), _group(match))) is not None:
            self.alive.add(rank)

    def _on_timeout(self, match: re.Match[str], line: Line) -> None:
        fields = dict(_WORK_FIELD.findall(match["fields"]))
        seq = fields.get("SeqNum", "")
        if timeout := self._timeout(line, int(seq) if seq.isdecimal() and len(seq) < 19 else None):
            timeout.fields = fields

    def _on_failure(self, match: re.Match[str], line: Line) -> None:
        if timeout := self._timeout(line, int(match["seq"])):
            timeout.launched = int(match["launched"])

    def _on_dump_signal(self, match: re.Match[str], line: Line) -> None:
        if group := _GROUP.search(line.text):
            self._progress[int(group["position"])] = (
                max(0, int(match["launched"])),
                max(0, int(match["finished"])),
            )

    def _on_stack(self, match: re.Match[str], line: Line) -> None:
        self._stack_of = line.rank if line.rank not in self._frames else None

    def _timeout(self, line: Line, seq: int | None) -> _Timeout | None:
        named, position = _GROUP.search(line.text), _POSITION.search(line.text)
        if position is None:
            return None
        group = _group(named) if named else None
        key = _global_rank(line, int(position[1]), None), int(position[1]), seq
        timeout = self._timeouts.setdefault(key, _Timeout(key[1], key[0], seq))
        timeout.group = timeout.group or group
        return timeout

    def messages(self, unnamed_too: bool) -> Iterator[Message]:
        """`unnamed_too` keeps the timeouts that name no group, which better lines may make needless."""
        timeouts = [timeout for timeout in self._timeouts.values() if timeout.group or unnamed_too]
        oldest: dict[tuple[GroupId | None, int], _Timeout] = {}
        for timeout in sorted(_placed(timeouts), key=lambda timeout: timeout.seq or 0):
            rank = timeout.position if timeout.rank is None else timeout.rank
            oldest.setdefault((timeout.group, rank), timeout)
        incomparable = _incomparable(list(oldest.values()))
        for op, ((group, rank), timeout) in enumerate(oldest.items()):
            self.alive.add(rank)
            yield from self._timeout_messages(timeout, rank, op, comparable=group not in incomparable)
        if GroupId(DEFAULT_GROUP) not in incomparable:
            for rank, (launched, finished) in sorted(self._progress.items()):
                yield ProgressReported(None, Lane(rank), GroupId(DEFAULT_GROUP), launched, finished)

    def _timeout_messages(self, timeout: _Timeout, rank: int, op: int, comparable: bool) -> Iterator[Message]:
        group, call = timeout.group, timeout.call
        count_in, count_out = timeout.elements("NumelIn"), timeout.elements("NumelOut")
        size = None
        if (
            count_in
            and count_out
            and timeout.fields.get("OpType") in ("_ALLGATHER_BASE", "_REDUCE_SCATTER_BASE")
        ):
            size = min(max(count_in, count_out) // min(count_in, count_out), MAX_RANKS)
        unsized = not call or call == "scatter" or timeout.fields.get("OpType") == "ALLTOALL"
        inputs, outputs = (() if unsized or count is None else ((count,),) for count in (count_in, count_out))
        source = users_line(self._frames.get(rank, ()))
        work = Work(
            call or "collective", WorkKind.COMM, group if comparable else None, call, None, inputs, outputs
        )
        work = attrs.evolve(work, source=source)
        lane = Lane(rank, 0, TEXT_STREAM, Clock.POLLED)
        yield OpLaunched(None, lane, op, work, timeout.seq)
        yield OpTimedOut(None, lane, op, work)
        if group and comparable:
            yield Joined(None, Lane(rank), group, timeout.position, size)
            if timeout.launched and timeout.seq:
                yield ProgressReported(None, Lane(rank), group, timeout.launched, timeout.seq - 1)
            if size and group.name == DEFAULT_GROUP:
                self.world = min(self.world or size, size)  # a rank with the wrong sizes must not add members


_COUNTERS = r"(?i:lastenqueued)(?:[NH]CCL)?work:(?P<launched>-?\d{1,18}),lastcompleted(?:[NH]CCL)?work:(?P<finished>-?\d{1,18})"
_LINES = table(
    ("[PG", _GROUP.pattern, Watchdog._on_group),
    ("operationtimeout", r"operationtimeout:Work[NH]CCL\((?P<fields>.{1,400}?)\)ranfor", Watchdog._on_timeout),
    ("inblockingwait", r"Work[NH]CCL\((?P<fields>.{1,400}?)\)timedoutinblockingwait", Watchdog._on_timeout),
    ("work", r"(?:TimeoutatNCCLwork|watchdogatwork(?:sequenceid)?):(?P<seq>\d{1,18})(?:,|PGstatus:)" + _COUNTERS, Watchdog._on_failure),
    ("dumpsignal", r"Receivedadumpsignal.{1,200}?" + _COUNTERS, Watchdog._on_dump_signal),
    ("Stacktrace", r"Stacktraceofthefailedcollective", Watchdog._on_stack),
)  # fmt: skip


def _group(match: re.Match[str]) -> GroupId:
    label = match["label"] or ""
    return GroupId(match["name"], (), "" if label in ("undefined", "default_pg") else label)


def _global_rank(line: Line, position: int, group: GroupId | None) -> int | None:
    if position in line.ranks or (group and group.name == DEFAULT_GROUP):
        return position
    return line.rank


def _placed(timeouts: list[_Timeout]) -> Iterator[_Timeout]:
    """Gives each its group, or None where the lines leave in doubt which ranks share one."""
    is_world = all(timeout.rank in (None, timeout.position) for timeout in timeouts if not timeout.group)
    if is_world and all(timeout.group in (None, GroupId(DEFAULT_GROUP)) for timeout in timeouts):
        timeouts = [attrs.evolve(timeout, group=GroupId(DEFAULT_GROUP)) for timeout in timeouts]
    holders = Counter(
        place[:2] for place in {(t.group, t.position, t.rank) for t in timeouts if t.rank is not None}
    )
    shared_names = {group for (group, _), ranks in holders.items() if ranks > 1}
    for timeout in timeouts:
        if timeout.group is GroupId(DEFAULT_GROUP):
            yield attrs.evolve(timeout, rank=timeout.position)
        else:
            doubtful = timeout.group in shared_names or timeout.rank is None
            yield attrs.evolve(timeout, group=None) if doubtful else timeout


def _incomparable(timeouts: list[_Timeout]) -> set[GroupId | None]:
    """The groups with sends and receives, whose numbers differ from rank to rank."""
    seqs: defaultdict[GroupId | None, set[int | None]] = defaultdict(set)
    for timeout in timeouts:
        seqs[timeout.group].add(timeout.seq)
    return {
        timeout.group
        for timeout in timeouts
        if timeout.call in ("send", "recv")
        or (timeout.fields.get("OpType") == "COALESCED" and len(seqs[timeout.group]) > 1)
    }
