"""What the rest of the console says of each rank: its last exception, its stack, its exit and its machine."""

# ruff: noqa: E501 (the table has one pattern to a line)

import re
from collections.abc import Collection, Iterator

from headtail.events.evidence import ErrorPrinted, HostNamed
from headtail.events.messages import Message
from headtail.events.values import Lane
from headtail.replay.readers.calls import users_line
from headtail.replay.readers.text.lines import Block, Line, apply, table

# What a rank raises because a peer is gone or late, or because the job is being torn down.
_OF_A_VICTIM = re.compile(
    r"nccl|hccl|gloo|dist(backend|store|network)|c10d|timed? ?out|connection (closed|reset)|broken ?pipe|"
    r"signal ?exception|keyboardinterrupt|systemexit|childfailed|synchronize|acl api|error code|inner error",
    re.IGNORECASE,
)
_FATAL_SIGNALS = {"-9": "SIGKILL, as the kernel does when memory runs out", "-11": "SIGSEGV", "-7": "SIGBUS"}


class Crashes:
    def __init__(self) -> None:
        self._errors: dict[tuple[int, bool], str] = {}
        self._hosts: dict[int, str] = {}
        self._nccl_ranks: dict[tuple[str, str], tuple[int, int]] = {}
        self._failure_host = ""
        self._failure_rank: int | None = None
        self._root_cause = False
        self._stacks: dict[int, list[tuple[str, str, object]]] = {}
        self._stack: list[tuple[str, str, object]] = []

    def read(self, block: Block) -> None:
        apply(_LINES, self, block)

    def _on_stack(self, match: re.Match[str], line: Line) -> None:
        self._stack = []  # the lines of its frames have no prefix
        if line.rank is not None:
            self._stacks.setdefault(line.rank, self._stack)

    def _on_frame(self, match: re.Match[str], line: Line) -> None:
        if int(match["depth"]) == len(self._stack):
            self._stack.append((match["function"], match["file"], match["line"]))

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

    def source_lines(self) -> dict[int, str]:
        """Where each rank launched the op that timed out."""
        return {rank: users_line(stack) for rank, stack in self._stacks.items()}

    def messages(self, alive: Collection[int]) -> Iterator[Message]:
        """A process's rank in NCCL's largest communicator is its global one, if no other process shares it."""
        largest = max((size for size, _ in self._nccl_ranks.values()), default=0)
        placed = [(rank, host) for (host, _), (size, rank) in self._nccl_ranks.items() if size == largest]
        hosts = dict(placed) if len(dict(placed)) == len(placed) and largest > max(alive, default=0) else {}
        for rank, host in sorted((hosts | self._hosts).items()):
            yield HostNamed(None, Lane(rank), host)
        for (rank, own), text in self._errors.items():
            yield ErrorPrinted(None, Lane(rank), text, own)


_LINES = table(
    *((word, rf"\]: ((?:\w{{1,60}}\.){{0,8}}\w{{0,60}}{word}(?:: .*|$))", Crashes._on_exception) for word in ("Error", "Exception", "Interrupt")),
    ("with exception: CUDA", r"watchdog thread terminated with exception: (CUDA .*)", Crashes._on_exception),
    ("Stack trace of the", r"Stack trace of the failed collective:", Crashes._on_stack),
    (".py:", r"#(?P<depth>\d{1,3}) (?P<function>\S{1,200}) from (?P<file>\S{1,400}):(?P<line>\d+)", Crashes._on_frame),
    ("Root Cause", r"Root Cause \(first observed failure\)", Crashes._on_failures),
    ("Failures:", r"Failures:$", Crashes._on_failures),
    ("host      :", r"\bhost {2,9}: (\S+)$", Crashes._on_failure_host),
    ("(local_rank", r"\brank {2,9}: (\d{1,6}) \(local_rank", Crashes._on_failure_rank),
    ("exitcode  :", r"\bexitcode {2,9}: (-?\d+) \(pid", Crashes._on_exit_code),
    ("nranks", r"(?<![\w.-])(?P<host>[\w.-]+):(?P<pid>\d+):\d+ \[\d+\] NCCL INFO .{0,80}?\brank (?P<rank>\d{1,6}) nranks (?P<size>\d{1,6})", Crashes._on_nccl_init),
)  # fmt: skip
