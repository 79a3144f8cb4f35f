"""What each op waits for: its launch, the ops ahead of it, and ops of other streams."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping
from itertools import pairwise
from operator import attrgetter
from statistics import median_low

from headtail.replay.prediction.plan import Plan, Program, Task, link_to
from headtail.replay.timeline import TimedOp

Place = tuple[int, int]  # rank and device

_MOST_GAP_NS = 5_000  # between two queued ops; a longer typical gap is a wait that was not recorded
_MOST_DELAY_NS = 20_000  # likewise, from the end of a launch call to the head, on an idle stream
_IDLE_NS = 20_000  # an op that starts this long after all that it is known to follow had some other cause

_tail_ns = attrgetter("tail_ns")


def link_streams(
    plan: Plan,
    streams: list[list[Task]],
    after: Mapping[TimedOp, tuple[TimedOp, ...]],
    returns: Mapping[Task, int],
    hosts: Mapping[Place, list[Program]],
) -> None:
    """`returns` holds the moment at which an op's launch call ended, unless that call waited for the op."""
    by_device = defaultdict[Place, list[list[Task]]](list)
    for tasks in streams:
        by_device[tasks[0].op.lane.rank, tasks[0].op.lane.device].append(tasks)
    for place, of_device in by_device.items():
        device = _Device(of_device, returns, hosts.get(place, []))
        for tasks in of_device:
            ahead = longest = None
            for task in tasks:
                earlier = [ahead] if ahead else []
                if longest and longest is not ahead and longest.tail_ns <= task.head_ns:
                    earlier.append(longest)
                if task.op in after:
                    earlier += [plan.tasks[op] for op in after[task.op] if op in plan.tasks]
                device.link(task, earlier)
                ahead = task
                if longest is None or task.tail_ns >= longest.tail_ns:
                    longest = task


class _Device:
    def __init__(self, streams: list[list[Task]], returns: Mapping[Task, int], hosts: list[Program]) -> None:
        self._streams, self._returns, self._hosts = streams, returns, hosts
        self._by_tail: list[Task] = []
        gaps_ns, delays_ns = [], []
        for tasks in streams:
            for ahead, task in pairwise(tasks):
                queued_ns = self._queued_ns(task)
                if queued_ns is None or queued_ns < ahead.tail_ns:
                    gaps_ns.append(task.head_ns - ahead.tail_ns)
                else:
                    delays_ns.append(task.head_ns - queued_ns)
        self._gap_ns = _typical(gaps_ns, _MOST_GAP_NS)
        self._delay_ns = _typical(delays_ns, _MOST_DELAY_NS)

    def link(self, task: Task, earlier: list[Task]) -> None:
        head_ns, queued_ns = task.head_ns, self._queued_ns(task)
        last = max(earlier, key=_tail_ns, default=None)
        if queued_ns is None:
            if last is None or head_ns - last.tail_ns > _IDLE_NS:
                last = self._link_unlaunched(task, earlier, last)
        else:
            ready_ns = min(queued_ns + self._delay_ns, head_ns)
            if last is None or ready_ns > last.tail_ns + self._gap_ns:
                last, ready_ns = None, head_ns
            self._link_launch(task, ready_ns)
        for other in earlier:
            lag_ns = head_ns - other.tail_ns
            if lag_ns >= 0:
                other.from_tail.append(link_to(task, lag_ns if other is last else min(lag_ns, self._gap_ns)))
            elif -lag_ns <= other.time_ns:  # they overlap
                other.from_tail.append(link_to(task, lag_ns, elastic=True))
            else:  # while the other still waits for its peers
                other.from_head += (link_to(task, head_ns - other.head_ns),)

    def _queued_ns(self, task: Task) -> int | None:
        if task.launch is None:
            return None
        program, moment = task.launch
        return program.time_ns(self._returns.get(task, moment))

    def _link_launch(self, task: Task, ready_ns: int) -> None:
        assert task.launch
        program, moment = task.launch
        returned = self._returns.get(task, moment)
        if program.time_ns(returned) <= task.head_ns:
            moment = returned
        lag_ns = ready_ns - program.time_ns(moment)
        program.stops[moment].links.append(link_to(task, lag_ns, elastic=moment != returned))

    def _link_unlaunched(self, task: Task, earlier: list[Task], last: Task | None) -> Task | None:
        """Its likeliest cause is the last thing that happened before it. Returns that, if it is an op."""
        self._by_tail = self._by_tail or sorted((t for tasks in self._streams for t in tasks), key=_tail_ns)
        done = bisect_right(self._by_tail, task.head_ns - 1, key=_tail_ns)
        if done and (last is None or self._by_tail[done - 1].tail_ns > last.tail_ns):
            last = self._by_tail[done - 1]
            earlier.append(last)
        moments = [
            (program, moment)
            for program in self._hosts
            if (moment := bisect_right(program.thread.times_ns, task.head_ns + program.skew_ns) - 1) >= 0
        ]
        if moments:
            program, moment = max(moments, key=lambda found: found[0].time_ns(found[1]))
            if last is None or program.time_ns(moment) > last.tail_ns:
                program.stops[moment].links.append(link_to(task, task.head_ns - program.time_ns(moment)))
                return None
        return last


def _typical(times_ns: Iterable[int], most_ns: int) -> int:
    return median_low([max(ns, 0) for ns in times_ns if ns <= most_ns] or [0])
