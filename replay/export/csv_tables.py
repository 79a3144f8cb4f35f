"""CSV: a row for each op and span, or any table of the summary."""

import csv
import io
from collections.abc import Iterable, Iterator, Sequence
from typing import IO, Any, get_args, get_origin

import attrs
import msgspec

from headtail.events.errors import InputError, nearest
from headtail.events.tables import LazyTable
from headtail.replay.export.tracks import recorded_ranks, tracks_of
from headtail.replay.run import Run
from headtail.replay.summary import Summary

TIMELINE = "timeline"

_TIMELINE_HEADER = (
    *("type", "rank", "device", "lane", "clock", "name", "class", "state"),
    *("launched_ns", "start_ns", "end_ns", "duration_ns", "group", "seq", "size_bytes"),
)
_PLACE = ("rank", "device")
_Path = tuple[str, ...]


def write_csv(run: Run, file: IO[bytes], table: str = TIMELINE, ranks: Iterable[int] | None = None) -> None:
    rows = _timeline_rows(run, ranks) if table == TIMELINE else _summary_rows(run, table, ranks)
    text = io.TextIOWrapper(file, "utf-8", "backslashreplace", newline="")
    # Quoted, a name stays one cell even for a spreadsheet that also splits at semicolons.
    csv.writer(text, quoting=csv.QUOTE_NONNUMERIC).writerows(rows)
    text.detach()


def as_text(name: str) -> str:
    """A spreadsheet runs a cell that starts like a formula, unless an apostrophe comes first."""
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) or name[:1] in ("\t", "\r") else name


def _timeline_rows(run: Run, ranks: Iterable[int] | None) -> Iterator[Sequence[object]]:
    """Times count from the run's start: a spreadsheet keeps 15 digits, and a date in nanoseconds has 19."""
    texts, start_ns = LazyTable[str, str](as_text), run.start_ns

    def times(launched: int | None, start: int | None, end: int | None) -> list[int | None]:
        took_ns = None if start is None or end is None else end - start
        return [None if at_ns is None else at_ns - start_ns for at_ns in (launched, start, end)] + [took_ns]

    yield _TIMELINE_HEADER
    for device in tracks_of(run, ranks):
        for lane, spans in device.threads.items():
            place = ("span", lane.rank, lane.device, texts[lane.name], lane.clock.value)
            for span in spans:
                state = "running" if span.ended_ns is None else "finished"
                what = (texts[span.label.name], span.label.kind.value, state)
                yield (*place, *what, *times(None, span.began_ns, span.ended_ns), None, None, None)
        for lane, ops in device.streams.items():
            place = ("op", lane.rank, lane.device, texts[lane.name], lane.clock.value)
            for op in ops:
                work = op.work
                what = (texts[work.name], work.kind.value, device.state_of(op))
                more = (work.group and texts[work.group.title], op.seq, work.size_bytes)
                yield (*place, *what, *times(op.launched_ns, op.head_ns, op.tail_ns), *more)


def table_names() -> list[str]:
    return [TIMELINE, *_tables()]


def check_table(name: str) -> None:
    if name not in table_names():
        raise InputError(f"there is no table '{name}'", nearest(name, table_names()))


def _tables() -> dict[str, tuple[_Path, type]]:
    """Each part of the summary, and each list of rows within one, by its key or else by its whole path."""
    tables: dict[str, tuple[_Path, type]] = {}
    level: list[tuple[_Path, type]] = [((), Summary)]
    while level:
        parents, level = level, []
        for path, kind in parents:
            for name, hint in _hints(kind).items():
                if row_type := _row_type(hint):
                    level.append(((*path, name), row_type))
                    if not path or get_origin(hint) is list:
                        tables[".".join((*path, name)) if name in tables else name] = level[-1]
    return tables


def _hints(kind: type) -> dict[str, Any]:
    return {field.name: field.type for field in attrs.fields(attrs.resolve_types(kind))}


def _row_type(hint: Any) -> type | None:
    """The class in `T`, `T | None` or `list[T]`."""
    options = () if get_origin(hint) is dict else get_args(hint) or (hint,)
    return next((option for option in options if isinstance(option, type) and attrs.has(option)), None)


def _columns(kind: type) -> Iterator[_Path]:
    for name, hint in _hints(kind).items():
        if not (inner := _row_type(hint)):
            yield (name,)
        elif get_origin(hint) is not list:  # a list of rows is a table of its own
            yield from ((name, *rest) for rest in _columns(inner))


def _summary_rows(run: Run, table: str, ranks: Iterable[int] | None) -> Iterator[Sequence[object]]:
    path, row_type = _tables()[table]
    by_device = path[0] == "devices"
    if ranks is not None and not by_device:
        raise InputError(f"the table '{table}' is over all ranks", "Leave --ranks out")
    place = _PLACE if by_device else ()
    columns = [column for column in _columns(row_type) if column[0] not in place]
    yield [*place, *map("_".join, columns)]
    wanted = recorded_ranks(run, ranks)
    for part in _follow(run.summary, path[:1]):
        if not by_device or part.rank in wanted:
            for row in _follow(part, path[1:]):
                yield [*(getattr(part, key) for key in place), *(_cell(row, column) for column in columns)]


def _follow(value: Any, path: _Path) -> list[Any]:
    found = [value]
    for name in path:
        values = (getattr(parent, name) for parent in found)
        found = [item for v in values if v is not None for item in (v if isinstance(v, list) else [v])]
    return found


def _cell(value: Any, column: _Path) -> object:
    for name in column:
        value = getattr(value, name, None)
    if isinstance(value, list | tuple | dict | bool):
        return msgspec.json.encode(value).decode()
    return as_text(str(value)) if isinstance(value, str) else value
