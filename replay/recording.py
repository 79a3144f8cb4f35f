"""The messages of a run, which can be read any number of times."""

import io
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

import attrs

from headtail.actors.runtime import collector_paused
from headtail.events.log import LogReader, LogWriter
from headtail.events.messages import Message, RecordStarted
from headtail.replay.executor import Workers
from headtail.replay.readers.inputs import InputFile, Part, ReadOptions
from headtail.replay.readers.log import TornLog, parts

POOL_FROM_BYTES = 8 << 20

Progress = Callable[[int, int], None]  # parts done, of how many


@attrs.define
class Recording:
    parts: list[Part]
    inputs: list[Path] = attrs.Factory(list)  # the files that an output must never replace
    workers: Workers = attrs.Factory(Workers)
    torn: bool = False  # known once it has been read

    @classmethod
    def of_log(cls, log: Path | bytes, inputs: Iterable[Path] = ()) -> "Recording":
        file = InputFile(log) if isinstance(log, Path) else InputFile(Path("log"), content=log)
        return cls(parts([file], ReadOptions()), list(inputs))

    def batches(self, progress: Progress | None = None) -> Iterator[list[Message]]:
        """Part by part, in the same order whoever reads them."""
        foreign = [part for part in self.parts if part.size_bytes]
        size_bytes = sum(part.size_bytes for part in foreign)
        workers = self.workers.share(len(foreign), worthwhile=size_bytes >= POOL_FROM_BYTES)
        encoded = workers.map(_encode, foreign) if workers else None
        for done, part in enumerate(self.parts, start=1):
            try:
                yield from (
                    LogReader(io.BytesIO(next(encoded))) if encoded and part.size_bytes else part.read()
                )
            except TornLog:
                self.torn = True
            if progress:
                progress(done, len(self.parts))

    def start_ns(self) -> int:
        """The run's earliest time. Finding it takes a pass, since any part may hold it."""
        starts = (m.at_ns for batch in self.batches() for m in batch if type(m) is RecordStarted)
        return min((at_ns for at_ns in starts if at_ns is not None), default=0)

    def in_memory(self, progress: Progress | None = None) -> "Recording":
        """The same messages as one log in memory: far quicker to read again than foreign files are."""
        return self.kept_as(_encode(Part(lambda: self.batches(progress), 0)))

    def kept_as(self, log: bytes) -> "Recording":
        """`log` holds all that has been read of this one. It is whole even if this was torn, so that is passed on."""
        return attrs.evolve(Recording.of_log(log, self.inputs), torn=self.torn)


def _encode(part: Part) -> bytes:
    buffer = io.BytesIO()
    writer = LogWriter(buffer)
    with collector_paused():
        for batch in part.read():
            writer.append(batch)
    writer.close()
    return buffer.getvalue()
