"""headtail's own logs."""

from collections.abc import Iterator
from functools import partial

from headtail.events.log import LogReader, LogState, looks_like_log
from headtail.events.messages import Message
from headtail.replay.readers.inputs import InputFile, Part, ReadOptions

TITLE = "headtail logs"


class TornLog(Exception):
    """Raised after the last whole chunk of a torn log."""


def claims(file: InputFile) -> bool:
    return looks_like_log(file.start) or file.name.endswith(".htl")


def parts(files: list[InputFile], options: ReadOptions) -> list[Part]:
    # A size of 0, because a worker could only decode a log and encode it again.
    return [Part(partial(_read, file), size_bytes=0) for file in files]


def _read(file: InputFile) -> Iterator[list[Message]]:
    with file.open() as stream:
        reader = LogReader(stream, file.path)
        yield from reader
    if reader.state is LogState.TORN:
        raise TornLog
