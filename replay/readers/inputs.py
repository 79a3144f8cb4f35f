"""What a reader is given, and what it gives back."""

import contextlib
import functools
import gzip
import io
import lzma
import mmap
import tempfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import IO, Any

import attrs

from headtail.events.errors import InputError
from headtail.events.messages import Message
from headtail.events.zstd import zstd

START_BYTES = 1 << 16
MAX_UNPACKED_BYTES = 32 << 30

_UNPACKERS: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".xz": lzma.open, ".zst": zstd.open}


@attrs.frozen
class ReadOptions:
    salvage: bool = False  # read what a cut-off trace still holds
    comm_kernels: tuple[str, ...] = ()  # further parts of names that mark a kernel as communication


@attrs.frozen
class Part:
    """A task that needs no other: as a rule, one rank's file. It may run in another process, so it pickles.

    `read` yields messages in batches of a few thousand, and can be called again. For each device that it
    tells of, it yields a RecordStarted first and a RecordEnded last.
    """

    read: Callable[[], Iterable[list[Message]]]
    size_bytes: int  # decides whether more processes are worth starting


@attrs.frozen(slots=False)
class InputFile:
    """A file that is unpacked as it is read, if its suffix says so."""

    path: Path
    named: bool = True  # by the user, and not just found in a folder
    content: bytes | None = attrs.field(default=None, repr=False)  # of a pipe, which can be read only once

    @property
    def packed(self) -> bool:
        return self.path.suffix.lower() in _UNPACKERS

    @property
    def name(self) -> str:
        """Without the suffix of its compression."""
        return self.path.stem if self.packed else self.path.name

    @property
    def size_bytes(self) -> int:
        """Unpacked; for a packed file, a guess."""
        stored = self.path.stat().st_size if self.content is None else len(self.content)
        return stored * 15 if self.packed else stored

    @functools.cached_property
    def start(self) -> bytes:
        """The first bytes, which tell the format."""
        with self.open() as file:
            return file.read(START_BYTES)

    def __getstate__(self) -> dict[str, Any]:
        """For a worker, which may have another working folder."""
        return {"path": self.path.absolute(), "named": self.named, "content": self.content}

    @contextlib.contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        try:
            with self.path.open("rb") if self.content is None else io.BytesIO(self.content) as file:
                unpack = _UNPACKERS.get(self.path.suffix.lower(), contextlib.nullcontext)
                with unpack(file) as unpacked:
                    yield unpacked
        except EOFError as error:
            raise InputError("the compressed file is truncated", "Copy it again", self.path) from error
        except (gzip.BadGzipFile, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
            remedy = "Copy it again, or give it the suffix of its real compression"
            raise InputError(f"cannot be unpacked: {error}", remedy, self.path) from error
        except OSError as error:
            raise InputError(
                f"cannot be read: {error.strerror}", "Check the path and its rights", self.path
            ) from error

    @contextlib.contextmanager
    def mapped(self) -> Iterator[mmap.mmap | bytes]:
        """All the bytes, without holding them in memory. The map closes when its last view is dropped."""
        with self.open() as file, contextlib.ExitStack() as stack:
            if self.packed or self.content is not None:
                file = self._unpack(file, stack.enter_context(tempfile.TemporaryFile()))
            yield mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.seek(0, io.SEEK_END) else b""

    def _unpack(self, source: IO[bytes], target: IO[bytes]) -> IO[bytes]:
        while block := source.read(1 << 20):
            if target.tell() + len(block) > MAX_UNPACKED_BYTES:
                cause = f"unpacks to over {MAX_UNPACKED_BYTES >> 30} GiB"
                raise InputError(cause, "Record a shorter stretch of the job", self.path)
            target.write(block)
        target.flush()
        return target
