"""Where a host thread waits for the device: in synchronising calls, and in launches into a full queue."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from statistics import fmean, median_low

from headtail.events.values import Lane, SpanKind
from headtail.replay.prediction.plan import Plan, Program, Task, link_to
from headtail.replay.timeline import TimedSync

Blocked = tuple[Program, int, list[Task]]  # a stretch, and the ops that it waits for

_CALL_NS = 4_000  # what a call costs when it need not wait
_LEAST_QUEUE = 256  # no driver holds fewer ops than this
_NEARLY_FULL = 8
_SILENT_NS = 500_000  # an operator that does nothing for this long may be waiting
_WAKING_NS = 300_000


def add_waits(plan: Plan, blocked: Iterable[Blocked]) -> None:
    awaited = defaultdict[tuple[Program, int], list[Task]](list)
    for program, moment, tasks in blocked:
        awaited[program, moment] += tasks
    for (program, moment), tasks in awaited.items():
        wait, stretch_ns, frame = (
            plan.wait_at(program, moment),
            program.own_ns[moment],
            program.thread.inside[moment],
        )
        left_ns = program.time_ns(moment) - max(task.tail_ns for task in tasks)
        wait.rest_ns = max(0, min(stretch_ns, left_ns))
        in_call = frame is not None and frame.label.kind is SpanKind.API and frame.ended == moment
        least_ns = _CALL_NS if in_call and wait.rest_ns else 0
        program.own_ns[moment] = min(stretch_ns, max(wait.rest_ns, least_ns))
        for task in tasks:
            task.from_tail.append(link_to(wait, min(0, program.time_ns(moment) - task.tail_ns)))


def in_syncs(plan: Plan, syncs: list[TimedSync], programs: Mapping[Lane, Program]) -> Iterator[Blocked]:
    for sync in syncs:
        task, program = plan.tasks.get(sync.on), programs.get(sync.lane)
        if task is None or program is None or sync.on.tail_ns is None:
            continue
        thread = program.thread
        if sync.call is None:
            if (moment := bisect_right(thread.orders, sync.order)) < len(thread.orders):
                yield program, moment, [task]
        elif (call := thread.frame_at(sync.call.order)) and call.ended is not None:
            yield program, _stretch_with(program, task, call.began, call.ended), [task]


def in_full_queue(tasks: list[Task], returns: Mapping[Task, int]) -> Iterator[Blocked]:
    """A host that is far ahead of a stream is held in each launch call until there is room for one more op."""
    if len(tasks) < _LEAST_QUEUE:
        return
    tails_ns = sorted(task.tail_ns for task in tasks)
    calls = {
        (*task.launch, returns[task]): place
        for place, task in enumerate(tasks)
        if task.launch and task in returns
    }
    depths = [
        place - bisect_right(tails_ns, program.time_ns(began)) for (program, began, _), place in calls.items()
    ]
    if (room := max(depths, default=0)) < _LEAST_QUEUE:
        return
    took_ns = [program.time_ns(ended) - program.time_ns(began) for program, began, ended in calls]
    when_full_ns = [ns for ns, depth in zip(took_ns, depths, strict=True) if depth > room - _NEARLY_FULL]
    if len(when_full_ns) < _NEARLY_FULL or fmean(when_full_ns) < 3 * max(
        1, min(median_low(took_ns), 2 * _CALL_NS)
    ):
        return
    for ((program, began, ended), place), depth in zip(calls.items(), depths, strict=True):
        is_full = depth > room - _NEARLY_FULL
        oldest = (
            min(bisect_right(tails_ns, program.time_ns(ended)), place) - 1 if is_full else place - room - 1
        )
        if oldest >= 0 and tasks[oldest].tail_ns <= program.time_ns(ended):
            yield program, _stretch_with(program, tasks[oldest], began, ended), [tasks[oldest]]


def in_operators(program: Program, streams: list[list[Task]]) -> Iterator[Blocked]:
    """For a trace that holds no synchronising calls: an operator is silent until just after a stream runs dry."""
    tails_ns = [[task.tail_ns for task in tasks] for tasks in streams]
    for moment, (own_ns, frame) in enumerate(zip(program.own_ns, program.thread.inside, strict=True)):
        if own_ns < _SILENT_NS or frame is None or frame.label.kind is not SpanKind.OPERATOR:
            continue
        at_ns = program.time_ns(moment)
        for tasks, of_stream in zip(streams, tails_ns, strict=True):
            done = bisect_right(of_stream, at_ns)
            is_dry = done == len(tasks) or tasks[done].head_ns > at_ns
            if done and is_dry and at_ns - of_stream[done - 1] < min(_WAKING_NS, own_ns // 4):
                yield program, moment, [tasks[done - 1]]


def _stretch_with(program: Program, task: Task, began: int, ended: int) -> int:
    """The stretch of a call in which the op ends, as the call may have others inside it."""
    times_ns = program.thread.times_ns
    return bisect_right(times_ns, task.tail_ns + program.skew_ns - 1, began + 1, ended)
