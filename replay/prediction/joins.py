"""Waits that held nothing up in the recording, and that no op follows, but that matter once times change."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

from headtail.events.values import Lane
from headtail.replay.prediction.blocking import Blocked
from headtail.replay.prediction.plan import Program, Task
from headtail.replay.timeline import TimedOp, TimedSpan


class Joins:
    """Of the traced streams of one rank."""

    def __init__(self, streams: list[list[Task]], programs: list[Program]) -> None:
        self._streams = streams
        self._stream_waits_ns = sorted(
            program.time_ns(frame.began)
            for program in programs
            for label, frames in program.thread.frames.items()
            if "StreamWaitEvent" in label.name
            for frame in frames
        )
        self._launched = [[task for task in tasks if task.launch] for tasks in streams]
        self._branch_ends = defaultdict[TimedSpan | None, dict[Lane, Task]](dict)
        for tasks in streams if len(streams) > 1 else ():
            for task in tasks:
                if task.op.call and "Graph" in task.op.call.label.name:
                    self._branch_ends[task.op.call][task.op.lane] = task

    def after_graphs(self) -> Iterator[tuple[TimedOp, TimedOp]]:
        """A graph's branches run on several streams, and what comes behind the graph waits for them all."""
        for tasks in self._streams if self._branch_ends else ():
            for ahead, task in pairwise(tasks):
                if task.op.call is not ahead.op.call:
                    yield from ((task.op, end.op) for end in self._other_branches(ahead, task.head_ns))

    def widen(self, blocked: Blocked) -> Blocked:
        """A sync on a stream also waits for all that the stream has been told to wait for since its last op."""
        program, moment, (task,) = blocked
        from_ns, until_ns = program.time_ns(moment - 1), program.time_ns(moment)
        tasks = [task, *self._other_branches(task, until_ns)]
        if count := bisect_right(self._stream_waits_ns, from_ns):
            told_ns = self._stream_waits_ns[count - 1]
            tips = [of[n - 1] for of in self._launched if (n := bisect_right(of, from_ns, key=_launched_ns))]
            if all(_launched_ns(tip) <= told_ns for tip in tips):
                tasks += [tip for tip in tips if tip is not task and tip.tail_ns <= until_ns]
        return program, moment, tasks

    def _other_branches(self, task: Task, by_ns: int) -> list[Task]:
        ends = self._branch_ends.get(task.op.call, {})
        if ends.get(task.op.lane) is not task:
            return []
        return [end for end in ends.values() if end is not task and end.tail_ns <= by_ns]


def _launched_ns(task: Task) -> int:
    assert task.launch
    return task.launch[0].time_ns(task.launch[1])
