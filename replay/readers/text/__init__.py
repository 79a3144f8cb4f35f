"""Console text and log files, as they are pasted or saved: PyTorch's watchdog, HCCL, and duration records.

One job's text is one part, however many files it lies in, since a line often needs another to say whose it is.
"""

import re
from collections.abc import Iterator
from functools import partial

from headtail.events.messages import Message
from headtail.replay.readers.inputs import InputFile, Part, ReadOptions

TITLE = "UTF-8 text with PyTorch's watchdog lines, HCCL's log lines or duration records"

_SIGNS = (b"ProcessGroupNCCL.cpp", b"WorkNCCL(", b"WorkHCCL(", b"HCCL(", b"Duration record:")
_RARER_SIGNS = re.compile(rb"\[rank\d+\]:|EI00\d\d\)?:|\(local_rank: \d|RankID:-?\d")
_NOT_LOGS = (
    ".py",
    ".md",
    ".html",
    ".ipynb",
    ".cpp",
    ".cc",
    ".h",
    ".yaml",
    ".yml",
)  # though they may quote one


def claims(file: InputFile) -> bool:
    """The lines that matter are often the last of a long log, so this reads on until it finds one."""
    if not file.named and (b"\0" in file.start[:1024] or file.name.endswith(_NOT_LOGS)):
        return False
    with file.open() as stream:
        overlap = b""
        while fresh := stream.read(1 << 20):
            block = overlap + fresh
            if any(sign in block for sign in _SIGNS) or _RARER_SIGNS.search(block):
                return True
            overlap = block[-32:]
    return False


def parts(files: list[InputFile], options: ReadOptions) -> list[Part]:
    return [Part(partial(_read, files), max(1, sum(file.size_bytes for file in files)))]


def _read(files: list[InputFile]) -> Iterator[list[Message]]:
    from headtail.replay.readers.text.job import job_messages

    yield from job_messages(files)
