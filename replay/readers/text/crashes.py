"""What the rest of the console says of each rank: its last exception, how it exited, and its machine."""

# ruff: noqa: E501 (the table has one pattern to a line)

import re
from collections.abc import Iterator

from headtail.events.evidence import ErrorPrinted, HostNamed
from headtail.events.messages import Message
from headtail.events.values import Lane
from headtail.replay.readers.text.lines import Line, apply, table

# What a rank raises because a peer is gone or late, or because the job is being torn down.
_OF_A_VICTIM = re.compile(
    r"nccl|hccl|gloo|dist(backend|store|network)|c10d|timed? ?out|connection (closed|reset)|broken ?pipe|"
    r"signal ?exception|keyboardinterrupt|systemexit|childfailed|synchronize|acl api|error code|inner error",
    re.IGNORECASE,
)
_FATAL_SIGNALS = {"-9": "SIGKILL, as the kernel does when memory runs out", "-11": "SIGSEGV", "-7": "SIGBUS"}


class Crashes:
    def __init__(self) -> None:
        self.alive: set[int] = set()  # or once was
        self._errors: dict[tuple[int, bool], str] = {}
        self._hosts: dict[int, str] = {}
        self._nccl_ranks: dict[tuple[str, str], tuple[int, int]] = {}
        self._failure_host = ""
        self._failure_rank: int | None = None
        self._root_cause = False

    def read(self, line: Line) -> None:
        if line.rank is not None:
            self.alive.add(line.rank)
        apply(_LINES, self, line)

    def _on_exception(self, match: re.Match[str], line: Line) -> None:
        if line.rank is not None:
            self._errors[line.rank, not _OF_A_VICTIM.search(match[1])] = match[1][:400]

    def _on_failures(self, match: re.Match[str], line: Line) -> None:
        self._root_cause = match[0].startswith("Root")

    def _on_failure_host(self, match: re.Match[str], line: Line) -> None:
        self._failure_host = match[1]

    def _on_failure_rank(self, match: re.Match[str], line: Line) -> None:
        self._failure_rank = int(match[1])
        self._hosts[self._failure_rank] = self._failure_host

    def _on_exit_code(self, match: re.Match[str], line: Line) -> None:
        # The launcher itself kills the others once one has failed.
        if self._failure_rank is not None and self._root_cause and match[1] in _FATAL_SIGNALS:
            self._errors.setdefault((self._failure_rank, True), f"killed by {_FATAL_SIGNALS[match[1]]}")

    def _on_nccl_init(self, match: re.Match[str], line: Line) -> None:
        process, size_and_rank = (match["host"], match["pid"]), (int(match["size"]), int(match["rank"]))
        if size_and_rank[0] > self._nccl_ranks.get(process, (0, 0))[0]:
            self._nccl_ranks[process] = size_and_rank

    def messages(self) -> Iterator[Message]:
        """A process's rank in NCCL's largest communicator is its global one, if no other process shares it."""
        largest = max((size for size, _ in self._nccl_ranks.values()), default=0)
        placed = [(rank, host) for (host, _), (size, rank) in self._nccl_ranks.items() if size == largest]
        hosts = (
            dict(placed) if len(dict(placed)) == len(placed) and largest > max(self.alive, default=0) else {}
        )
        for rank, host in sorted((hosts | self._hosts).items()):
            yield HostNamed(None, Lane(rank), host)
        for (rank, own), text in self._errors.items():
            yield ErrorPrinted(None, Lane(rank), text, own)


_LINES = table(
    ("]: ", r"\]: ((?:\w{1,60}\.){0,8}\w{0,60}(?:Error|Exception|Interrupt)(?:: .*|$))", Crashes._on_exception),
    ("Root Cause", r"Root Cause \(first observed failure\)", Crashes._on_failures),
    ("Failures:", r"Failures:$", Crashes._on_failures),
    ("host  ", r"\bhost {2,9}: (\S+)$", Crashes._on_failure_host),
    ("(local_rank", r"\brank {2,9}: (\d{1,6}) \(local_rank", Crashes._on_failure_rank),
    ("exitcode  ", r"\bexitcode {2,9}: (-?\d+) \(pid", Crashes._on_exit_code),
    ("nranks", r"(?<![\w.-])(?P<host>[\w.-]+):(?P<pid>\d+):\d+ \[\d+\] NCCL INFO .{0,80}?\brank (?P<rank>\d{1,6}) nranks (?P<size>\d{1,6})", Crashes._on_nccl_init),
)  # fmt: skip
