"""All the text of one job, as messages."""

from collections import defaultdict
from collections.abc import Iterator

from headtail.events.errors import InputError
from headtail.events.evidence import ErrorPrinted, OpTimedOut
from headtail.events.messages import Ending, Message, RecordEnded, RecordStarted, Remark, Source
from headtail.events.units import count_of
from headtail.events.values import Lane
from headtail.replay.readers.inputs import InputFile
from headtail.replay.readers.text import durations
from headtail.replay.readers.text.crashes import Crashes
from headtail.replay.readers.text.hccl import hccl_messages
from headtail.replay.readers.text.hccl_lines import HcclLines
from headtail.replay.readers.text.hccl_roster import Roster
from headtail.replay.readers.text.lines import Line, lines_of
from headtail.replay.readers.text.watchdog import Watchdog


def job_messages(files: list[InputFile]) -> Iterator[list[Message]]:
    """A batch for each rank. Only a rank that wrote something itself gets a record."""
    watchdog, crashes, hccl = Watchdog(), Crashes(), HcclLines()
    records: list[Message] = []
    for file in files:
        for line in lines_of(file):
            watchdog.read(line)
            crashes.read(line)
            hccl.read(line)
            if "Duration record:" in line.text:
                records += _duration_record(line)
        watchdog.flush()
    roster = Roster(hccl.processes)
    told = list(hccl_messages(roster))
    told += watchdog.messages(unnamed_too=not any(isinstance(message, OpTimedOut) for message in told))
    told += [*crashes.messages(), *records]
    alive = watchdog.alive | crashes.alive | roster.processes.keys()
    alive |= {message.lane.rank for message in told if isinstance(message, ErrorPrinted)}
    if not alive:  # duration records need no rank, and other text then tells of none
        alive = {0}
    placed = {id(process) for some in roster.processes.values() for process in some}
    if unplaced := [
        p
        for p in hccl.processes
        if id(p) not in placed and p.of_kind("task") and not p.of_kind("init", "setup")
    ]:
        text = (
            f"the rank of {count_of(len(unplaced), 'failed task')} is not known: add the files under run/plog"
        )
        told.append(Remark(None, Lane(min(alive)), text))
    by_rank: defaultdict[int, list[Message]] = defaultdict(list)
    for message in told:
        by_rank[message.lane.rank].append(message)
    world = max(watchdog.world, roster.world) or None
    for rank in sorted(alive | by_rank.keys()):
        yield _record(rank, by_rank[rank], world) if rank in alive else by_rank[rank]


def _record(rank: int, messages: list[Message], world: int | None) -> list[Message]:
    times_ns = [message.at_ns for message in messages if message.at_ns is not None]
    how = (
        Ending.TIMED_OUT if any(isinstance(message, OpTimedOut) for message in messages) else Ending.SNAPSHOT
    )
    start = RecordStarted(min(times_ns, default=None), Lane(rank), Source.TEXT, world=world)
    return [start, *messages, RecordEnded(max(times_ns, default=None), Lane(rank), how)]


def _duration_record(line: Line) -> list[Message]:
    try:
        return durations.parse(line.text, Lane(line.rank or 0))
    except InputError as error:
        error.path, error.place = line.path, f"line {line.number}"
        raise
