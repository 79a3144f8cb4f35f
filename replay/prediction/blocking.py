"""Where a host thread waits for the device: in synchronising calls, and in launches into a full queue."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import product
from operator import attrgetter
from statistics import fmean

from headtail.events.values import Lane, SpanKind
from headtail.replay.prediction.plan import Plan, Program, Task, link_to
from headtail.replay.timeline import TimedSync

Blocked = tuple[Program, int, list[Task]]  # a stretch, and the ops that it waits for

_CALL_NS = 4_000  # what a call costs when it need not wait
_DRIFT_NS = 50_000
_LEAST_QUEUE = 256  # no driver holds fewer ops than this
_NEARLY_FULL = 8
_SILENT_NS = 500_000  # a span that does nothing for this long may be waiting
_WAKING_NS = {SpanKind.API: 50_000, SpanKind.OPERATOR: 300_000}
_UNDERSTOOD = re.compile("Synchronize|Launch|launch|Memcpy|Memset|Compile")  # whether these wait is known


def add_waits(plan: Plan, blocked: Iterable[Blocked]) -> None:
    """What comes after the last op's tail is the host's own work, and stays."""
    awaited = defaultdict[tuple[Program, int], list[Task]](list)
    for program, moment, tasks in blocked:
        awaited[program, moment] += tasks
    for (program, moment), tasks in awaited.items():
        wait, stretch_ns, at_ns = (
            plan.wait_at(program, moment),
            program.own_ns[moment],
            program.time_ns(moment),
        )
        wait.rest_ns = max(0, min(stretch_ns, at_ns - max(task.tail_ns for task in tasks)))
        least_ns = _CALL_NS if program.rank in plan.traced else 0
        program.own_ns[moment] = min(stretch_ns, max(wait.rest_ns, least_ns))
        for task in tasks:
            task.from_tail.append(link_to(wait, min(0, at_ns - task.tail_ns)))


def in_syncs(plan: Plan, syncs: list[TimedSync], programs: Mapping[Lane, Program]) -> Iterator[Blocked]:
    for sync in syncs:
        task, program = plan.tasks.get(sync.on), programs.get(sync.lane)
        if task is None or program is None or sync.on.tail_ns is None:
            continue
        thread = program.thread
        if sync.call is None:
            if (moment := bisect_right(thread.orders, sync.order)) < len(thread.orders):
                yield program, moment, [task]
        elif (call := thread.frame_begun(thread.moment_of(sync.call.order))) and call.ended is not None:
            yield program, _stretch_with(program, task, call.began, call.ended), [task]


def past_their_end(program: Program, streams: list[list[Task]]) -> Iterator[Blocked]:
    """The device's clock drifts, so the op that a sync waited for may seem to end just after the call does."""
    for label, calls in program.thread.frames.items():
        if label.kind is not SpanKind.API or "Synchronize" not in label.name:
            continue
        for (began, ended), tasks in product([(c.began, c.ended) for c in calls if c.ended], streams):
            ended_ns = program.time_ns(ended)
            task = tasks[max(bisect_right(tasks, ended_ns, key=attrgetter("head_ns")) - 1, 0)]
            was_queued = task.launch and task.launch[0].time_ns(task.launch[1]) < program.time_ns(began)
            waited_ns = ended_ns - max(task.head_ns, program.time_ns(began))
            if was_queued and 0 < task.tail_ns - ended_ns < min(_DRIFT_NS, waited_ns // 4):
                yield program, _stretch_with(program, task, began, ended), [task]


def in_full_queue(tasks: list[Task]) -> Iterator[Blocked]:
    """A host that is far ahead of a stream is held in each launch call until there is room for one more op."""
    tails_ns = sorted(task.tail_ns for task in tasks)
    places = {(*t.launch, t.returned): place for place, t in enumerate(tasks) if t.launch and t.returned}
    depths = [place - bisect_right(tails_ns, p.time_ns(began)) for (p, began, _), place in places.items()]
    room = max(depths, default=0)
    if room < _LEAST_QUEUE:
        return
    is_full = [depth > room - _NEARLY_FULL for depth in depths]
    took_ns: tuple[list[int], list[int]] = [], []
    for (program, began, ended), full in zip(places, is_full, strict=True):
        took_ns[full].append(program.time_ns(ended) - program.time_ns(began))
    if len(took_ns[True]) < _NEARLY_FULL or fmean(took_ns[True]) < 2 * fmean(took_ns[False] or [_CALL_NS]):
        return  # it was deep, but there is no sign that it was full
    for ((program, began, ended), place), full in zip(places.items(), is_full, strict=True):
        ended_ns = program.time_ns(ended)
        oldest = (min(bisect_right(tails_ns, ended_ns), place) if full else place - room) - 1
        if oldest >= 0 and tasks[oldest].tail_ns <= ended_ns:
            yield program, _stretch_with(program, tasks[oldest], began, ended), [tasks[oldest]]


def in_silences(program: Program, streams: list[list[Task]], kind: SpanKind) -> Iterator[Blocked]:
    """A span of that kind does nothing until just after a stream runs dry, as one that executes a model does."""
    for moment, (own_ns, frame) in enumerate(zip(program.own_ns, program.thread.inside, strict=True)):
        if own_ns < _SILENT_NS or frame is None or frame.label.kind is not kind:
            continue
        if _UNDERSTOOD.search(frame.label.name):
            continue
        at_ns = program.time_ns(moment)
        for tasks in streams:
            last = tasks[max(bisect_right(tasks, at_ns, key=attrgetter("head_ns")) - 1, 0)]
            if 0 <= at_ns - last.tail_ns < min(_WAKING_NS[kind], own_ns // 4):
                yield program, moment, [last]


def _stretch_with(program: Program, task: Task, began: int, ended: int) -> int:
    """The stretch of a call in which the op ends, as the call may have others inside it."""
    return bisect_right(program.thread.times_ns, task.tail_ns + program.skew_ns - 1, began + 1, ended)
