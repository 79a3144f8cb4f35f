"""Who is who in HCCL's logs: the global rank of each process, and of each place in a group."""

import bisect
import itertools
import re
from collections import defaultdict

import attrs

from headtail.events.values import GroupId
from headtail.replay.readers.text.hccl_addresses import Addresses
from headtail.replay.readers.text.hccl_process import Event, Process, last_run

_NAME_IN_TAG = re.compile(r"_(group_name_\d+|hccl_world_group|[^_]*%.*_\d+_\d+_\d+)")


@attrs.frozen
class Seat:
    """A process's place in a group."""

    group: str
    size: int
    position: int


class Roster:
    def __init__(self, processes: list[Process]) -> None:
        restarted = {process for process in processes if process.forget_earlier_runs()}
        # From the root's identifier of a group to the name that torch_npu gave it.
        self._aliases = dict(pair for process in reversed(processes) for pair in _name_pairs(process))
        seats = {process: self._seats(process) for process in processes}
        largest = max((seat.size for some in seats.values() for seat in some), default=0)
        ranks = _global_ranks(seats, largest)
        self.processes = last_run(ranks, restarted)
        self.unplaced = [process for process in processes if process not in ranks]
        self.world = max(largest, max(self.processes, default=-1) + 1)
        self.seats = {rank: [s for p in some for s in seats[p]] for rank, some in self.processes.items()}
        self.addresses = Addresses(self.processes, self.world, sized=largest > 0)
        self._holders: defaultdict[str, dict[int, int]] = defaultdict(dict)  # by position
        self.groups = self._find_groups()

    def group_name(self, task: Event) -> str | None:
        """Its own line names a task's group; else its tag holds the name; else there may be only one to choose."""
        tag = task.fields.get("tag", "")
        in_tag = _NAME_IN_TAG.search(tag)
        name = task.fields.get("group") or (in_tag[1] if in_tag else tag.partition("_")[2])
        name = self._aliases.get(name, name)
        if "group" in task.fields or name in self._holders:
            return name
        if len(self._holders) == 1:
            return next(iter(self._holders))
        return None

    def rank_in(self, group: str | None, position: int) -> int | None:
        return self._holders[group].get(position) if group in self.groups else None

    def _seats(self, process: Process) -> list[Seat]:
        seats = []
        for event in process.of_kind("init", "setup", "task"):
            name = event.fields.get("identifier") or event.fields.get("group")
            size, position = int(event.fields.get("size", 0)), int(event.fields.get("position", -1))
            if name and 0 <= position < size:
                seats.append(Seat(self._aliases.get(name, name), size, position))
        return list(dict.fromkeys(seats))

    def _find_groups(self) -> dict[str, GroupId]:
        sizes, shared_names = {}, set()
        for rank, seats in self.seats.items():
            for seat in seats:
                sizes[seat.group] = seat.size
                if self._holders[seat.group].setdefault(seat.position, rank) != rank:
                    shared_names.add(seat.group)
        logged = {
            rank for rank, some in self.processes.items() if any(p.of_kind("init", "setup") for p in some)
        }
        unlogged = [rank for rank in range(self.world) if rank not in logged]
        groups = {}
        for name, size in sizes.items():
            if name not in shared_names:
                holders = self._holders[name]
                if size == self.world and all(position == rank for position, rank in holders.items()):
                    holders.update((rank, rank) for rank in range(size))
                holders.update(_vacancies(holders, size, unlogged, self.world))
                members = tuple(holders[p] for p in range(size)) if holders.keys() == set(range(size)) else ()
                groups[name] = GroupId(name, members, "world" if size == self.world and "%" in name else "")
        return groups


def _name_pairs(process: Process) -> list[tuple[str, str]]:
    """The lines that give one group its two names stand side by side, and agree on the process's place."""
    events, pairs = process.of_kind("init", "setup"), {}
    neighbours = [*itertools.pairwise(events), *itertools.pairwise(reversed(events))]
    for init, setup in reversed(neighbours):  # so that the line before wins over the line after
        same_place = all(init.fields.get(key) == setup.fields.get(key) for key in ("size", "position"))
        if (init.kind, setup.kind) == ("init", "setup") and same_place:
            pairs[setup.fields["identifier"]] = init.fields["identifier"]
    return list(pairs.items())


def _global_ranks(seats: dict[Process, list[Seat]], largest: int) -> dict[Process, int]:
    """The console's `RankID`, or else the place in the largest group, unless that is seen to be a subgroup."""
    told = {process: process.rank for process in seats if process.rank is not None}
    by_pid: defaultdict[str, list[Process]] = defaultdict(list)
    for process in seats:
        by_pid[process.pid].append(process)
    # The same process, on the console and in its log files.
    twins = [two for two in by_pid.values() if len(two) == 2 and bool(two[0].machine) != bool(two[1].machine)]
    twin_of = {one: other for two in twins for one, other in (two, two[::-1])}
    told |= {twin_of[process]: rank for process, rank in told.items() if process in twin_of}
    subgroups = {seat.group for p, rank in told.items() for seat in seats[p] if seat.position != rank}
    ranks = {}
    for process, some in seats.items():
        places = [seat.position for seat in some if seat.size == largest and seat.group not in subgroups]
        if not some:
            places = [int(link.fields["own"]) for link in process.of_kind("link") if "own" in link.fields]
            places += [] if process.likely_rank is None else [process.likely_rank]
        if places:
            ranks[process] = places[0]
    ranks |= {
        twin_of[process]: rank for process, rank in ranks.items() if process in twin_of and process.machine
    }
    return ranks | told


def _vacancies(holders: dict[int, int], size: int, unlogged: list[int], world: int) -> dict[int, int]:
    """Members ascend, and a rank's run log names all its groups. So empty places may leave only one choice."""
    found: dict[int, int] = {}
    known = [(-1, -1), *sorted(holders.items()), (size, world)]
    if all(below[1] < above[1] for below, above in itertools.pairwise(known)):
        for (first, low), (last, high) in itertools.pairwise(known):
            start, end = bisect.bisect_right(unlogged, low), bisect.bisect_left(unlogged, high)
            if end - start == last - first - 1:
                found.update(zip(range(first + 1, last), unlogged[start:end], strict=True))
    return found
