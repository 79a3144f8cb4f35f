"""Text as lines that each come from one writer, and tables that say what to do with them."""

import io
import re
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import attrs

from headtail.events.units import MAX_RANKS
from headtail.replay.readers.inputs import InputFile

MAX_LINE_CHARACTERS = 16_384  # a longer line is read as several

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_RANK_PREFIX = re.compile(r"\[rank(\d{1,7})\]:")
# Where one writer's message starts in the middle of another's line.
_MESSAGE_START = re.compile(r"(?<!\]:)(?=\[rank\d+\]:|\[[EWI]\d{0,4} [\d:. ]{0,24}ProcessGroup)")


@attrs.define(weakref_slot=False)
class Line:
    text: str
    ranks: list[int]  # of its `[rankN]:` prefixes: several, where writers cut in on one another
    path: Path
    number: int

    @property
    def rank(self) -> int | None:
        return self.ranks[0] if len(self.ranks) == 1 else None


Meaning = Callable[[Any, re.Match[str], Line], None]
Table = Sequence[tuple[str, re.Pattern[str], Meaning]]


def table(*rows: tuple[str, str, Meaning]) -> Table:
    """Each row is a word that the line must hold, which is quick to look for; a pattern; and what a match means."""
    return [(word, re.compile(pattern), method) for word, pattern, method in rows]


def apply(rows: Table, reader: object, line: Line) -> None:
    for word, pattern, method in rows:
        if word in line.text and (match := pattern.search(line.text)):
            method(reader, match, line)


def lines_of(file: InputFile) -> Iterator[Line]:
    with file.open() as stream:
        text = io.TextIOWrapper(stream, encoding="utf-8-sig", errors="replace")
        for number, raw in enumerate(iter(lambda: text.readline(MAX_LINE_CHARACTERS), ""), start=1):
            if "\x1b" in raw:
                raw = _COLOUR.sub("", raw)
            if "[rank" not in raw and "ProcessGroup" not in raw:
                yield Line(raw.rstrip(), [], file.path, number)
                continue
            for piece in filter(None, _MESSAGE_START.split(raw.rstrip())):
                ranks = [rank for rank in map(int, _RANK_PREFIX.findall(piece)) if rank < MAX_RANKS]
                yield Line(piece, ranks, file.path, number)
