"""HCCL's lines, from plog files and from the console, gathered by the process that wrote them.

Every rank number here is local to its group, as the lines have it. hccl.py makes them global.
"""

# ruff: noqa: E501 (the table has one pattern to a line)

import contextlib
import datetime
import re
from pathlib import Path

import attrs

from headtail.replay.readers.text.lines import Line, Meaning, apply, table

_TIME = re.compile(r"(20\d\d-\d\d-\d\d)-(\d\d:\d\d:\d\d)\.(\d{3})\.(\d{3})")
_PID = re.compile(r"HCCL\((\d+),|\bPID: ?(\d+)")
_FILE_PID = re.compile(r"^(?:plog|device)-(?:parser-)?(\d+)[_-]")
_LOG_FOLDER = re.compile(r"run|debug|plog|security|device-\d+")
_LAUNCHER = re.compile(r"\s*\([^()]{0,80}pid=\d+[^()]{0,40}\)")
_RESTART_AFTER_NS = 5 * 10**9
_NUMBER = r"(\d{1,18})"
_RANK = r"(\d{1,6})\b"

# The spellings of each field, in any line that holds it.
_FIELDS = {
    name: re.compile(pattern)
    for name, pattern in {
        "size": rf"\b(?:ranks|rankNum|totalRanks|rankSize)\[{_RANK}",
        "position": rf"(?:(?<!remote )\brank|rankId)\[{_RANK}",
        "identifier": r"identifier\[([^\]]+)\]",
        "server": r"\bserver(?:Id)?\[([^\]%]*)",
        "device": rf"(?:phydevId|\bdevice)\[{_RANK}",
        "device_ip": r"deviceIp\[([^\]]+)\]",
        "task": r"taskType\[([^\]]+)\]|, type:([^,]+),",
        "tag": r"\btag(?:\[|:\[?)([^\],]+)",
        "group": r"\bgroup:\[?([^\],]+)|communicator: ?\[?(?!group:)([^\s\],]+?)\]?\.?$",
        "seq": rf"(?:\bindex\[|opIndex:){_NUMBER}",
        "count": rf"\bcount[\[:]{_NUMBER}",
        "dtype": r"dataType[\[:](\w+)",
        "op_type": rf"\bopType:{_NUMBER}",
        "remote": r"(?:remote rank: ?\[|remoteRank:|Waiting peer rank: ?|rankId\[\d+ )(\d{1,10}|local)",
        "peer": rf"peerRankId\[{_RANK}",
    }.items()
}


@attrs.define
class Event:
    """A line that matters, or the lines of one failed task."""

    kind: str
    at_ns: int | None
    fields: dict[str, str]


@attrs.define
class Process:
    pid: str
    machine: str = ""  # the folder of its logs
    rank: int | None = None  # global, where the console gives it
    device: int | None = None  # logical, likewise
    started_ns: int = 0
    timeout_s: float | None = None
    events: list[Event] = attrs.Factory(list)

    def of_kind(self, *kinds: str) -> list[Event]:
        """Of its last run, if the pid was used again."""
        return [e for e in self.events if e.kind in kinds and (e.at_ns is None or e.at_ns >= self.started_ns)]


class HcclLines:
    def __init__(self) -> None:
        self.processes: list[Process] = []
        self._by_key: dict[tuple[object, ...], Process] = {}
        self._speaker: dict[
            object, Process
        ] = {}  # by console prefix: whose block a line without a pid continues
        self._firsts: dict[tuple[int, str], int] = {}

    def read(self, line: Line) -> None:
        if "HCCL(" in line.text or "EI00" in line.text or "RankID" in line.text or self._speaker:
            apply(_LINES, self, line)

    def _process(self, line: Line) -> Process:
        if in_name := _FILE_PID.match(line.path.name):
            folder = next(
                (f for f in line.path.absolute().parents if not _LOG_FOLDER.fullmatch(f.name)), Path()
            )
            machine = folder.parent.name if folder.name in ("process_log", "log") else folder.name
            return self._known((folder, in_name[1]), Process(in_name[1], machine))
        launcher = _LAUNCHER.match(line.text)
        prefix = line.rank, launcher and launcher[0]
        if pid := _PID.search(line.text):
            key = line.path, line.rank, pid[1] or pid[2]
            self._speaker[prefix] = self._known(key, Process(pid[1] or pid[2], rank=line.rank))
        elif prefix not in self._speaker:
            self._speaker[prefix] = self._known((line.path, prefix), Process("", rank=line.rank))
        return self._speaker[prefix]

    def _known(self, key: tuple[object, ...], new: Process) -> Process:
        if key not in self._by_key:
            self._by_key[key] = new
            self.processes.append(new)
        return self._by_key[key]

    def _add(self, kind: str, line: Line, fields: dict[str, str]) -> None:
        self._process(line).events.append(Event(kind, _time_ns(line.text), fields))

    def _note_once_a_run(self, what: str, line: Line) -> None:
        process, at_ns = self._process(line), _time_ns(line.text) or 0
        if at_ns - self._firsts.setdefault((id(process), what), at_ns) > _RESTART_AFTER_NS:
            process.started_ns = max(process.started_ns, at_ns - _RESTART_AFTER_NS)

    def _on_rank_id(self, match: re.Match[str], line: Line) -> None:
        process, rank = self._process(line), int(match["rank"])
        if process.rank not in (None, rank):  # the same pid, on another machine
            del self._by_key[line.path, line.rank, process.pid]
            process = self._process(line)
        process.rank, process.device = rank, int(match["device"])

    def _on_timeout_setting(self, match: re.Match[str], line: Line) -> None:
        self._process(line).timeout_s = float(match[1])
        self._note_once_a_run("timeout", line)

    def _on_init(self, match: re.Match[str], line: Line) -> None:
        fields = {"identifier": "hccl_world_group"} | _fields(line.text)
        self._add("setup" if "SetupAgent" in match[0] else "init", line, fields)

    def _on_task(self, match: re.Match[str], line: Line) -> None:
        self._add("task", line, _fields(line.text))

    def _on_more_of_task(self, match: re.Match[str], line: Line) -> None:
        task = next((event for event in reversed(self._process(line).events) if event.kind == "task"), None)
        if task:
            task.fields = _fields(line.text) | task.fields
        else:
            self._on_task(match, line)


def _event(kind: str) -> Meaning:
    """The line is an event of that kind, whose fields are the pattern's named groups."""

    def add(reader: HcclLines, match: re.Match[str], line: Line) -> None:
        reader._add(kind, line, {key: value for key, value in match.groupdict().items() if value is not None})

    return add


_ADDRESS = r"(?P<server>[^\[\]%/]*)(?:%[^\[\]/]*)?/(?P<device>\d{1,6})\]"
_END = r"server[ \[](?P<server>[^\],%]*)[^,]{0,40}, ?device(?:Id\[| ID )(?P<device>\d{1,6})"
_LINES = table(
    ("RankID", r"Device:(?P<device>\d{1,6}), RankID:(?P<rank>\d{1,6})\)", HcclLines._on_rank_id),
    ("HCCL_EXEC_TIMEOUT set", r"HCCL_EXEC_TIMEOUT set by \w+ to \[(\d{1,9}(?:\.\d+)?)\]", HcclLines._on_timeout_setting),
    ("rank[", r"Entry-HcclCommInit\w*:ranks|SetupAgent rankNum|hcclCommInitInfo:|hcom init by \w+ success", HcclLines._on_init),
    ("information", r"base information is |EI0002\)?:", HcclLines._on_task),
    ("information", r"(?:para|groupRank|opData) information is |group information: |communicator: ", HcclLines._on_more_of_task),
    ("|", r"\| +(?P<ip>[\w.:]+)\((?P<peer>\d{1,6})\) +\|(?: +\d+ +\|)? +[\w.:]+\((?P<own>\d{1,6})\) .*\| *(?:time out|no connect)", _event("link")),
    ("p2p timeout", r"connected p2p timeout.{0,80}remote physic id:(?P<device>\d{1,6})", _event("link")),
    ("Transport init error", r"Transport init error.{0,200}remoteUserrank\[(?P<peer>\d{1,6})\]-remoteIpAddr\[(?:" + _ADDRESS + ")?", _event("link")),
    ("dstRank", r"fails to connect to dstRank \(" + _END, _event("link")),
    ("socket times out", r"Getting socket times out", _event("link")),
    ("establish timeout", r"wait socket establish timeout", _event("link")),
    ("[Recv][RaSocket]", r"\[Recv\]\[RaSocket\]", _event("socket")),
    ("tag[", r"^(?=.*\[ERROR\]).*?\btag\[(?P<tag>[^\]]+)\]", _event("failed op")),
    ("cqe error", r"cqe error status.{0,300}remoteIP\{" + _END + r"(?:\],deviceIp\[(?P<ip>[^\]]+))?", _event("cqe")),
    ("Peer information", r"Peer information: " + _END + r"(?:, device IP (?P<ip>[\w.:]*\w))?", _event("cqe")),
    ("check fail", r"CMD information (?P<parameter>\w+) check fail\. local\[(?P<own>[^\]]*)\], remote\[(?P<other>[^\]]*)\]", _event("conflict")),
    ("inconsistent between", r"parameter \[?(?P<parameter>\w+)\]?, local (?:rank )?\[?(?P<own>[^\],]*)\]?, remote (?:rank )?\[?(?P<other>[^\],]*?)\]?\.?(?:\s|$)", _event("conflict")),
    ("HcclCommInit", r"HcclCommInit\w* failed", _event("creation")),
    ("EI0015", r"EI0015\)?:", _event("creation")),
    ("unconnected ranks", r"unconnected ranks: \"?\[(?P<absent>[\d, ]*)\]", _event("creation")),
    ("crimer rank", r"crimer rank \[" + _ADDRESS + r" status\[(?P<pulse>STUCK|LOST)\]", _event("heartbeat")),
    ("Cluster Exception", r"Location\[IP/ID\]:\[" + _ADDRESS + r".{0,200}ExceptionType:\[(?:Heartbeat )?(?P<pulse>Stuck|Lost)", _event("heartbeat")),
)  # fmt: skip


def _fields(text: str) -> dict[str, str]:
    matches = ((name, pattern.search(text)) for name, pattern in _FIELDS.items())
    return {name: match[match.lastindex or 0] for name, match in matches if match}


def _time_ns(text: str) -> int | None:
    """The lines give local time without a zone. It is read as UTC, which keeps one job's times in order."""
    if match := _TIME.search(text):
        with contextlib.suppress(ValueError):
            when = datetime.datetime.fromisoformat(f"{match[1]}T{match[2]}Z")
            return int(when.timestamp()) * 10**9 + int(match[3] + match[4]) * 1000
    return None
