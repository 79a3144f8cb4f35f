"""Who is who in HCCL's logs: the global rank of each process, device address and place in a group."""

from collections import defaultdict

import attrs

from headtail.events.values import GroupId
from headtail.replay.readers.text.hccl_lines import Event, Process


@attrs.frozen
class Seat:
    """A process's place in a group."""

    group: str
    size: int
    position: int


class Roster:
    def __init__(self, processes: list[Process]) -> None:
        self._aliases: dict[
            str, str
        ] = {}  # the root's identifier of a group, to the name that torch_npu gave it
        for process in processes:
            self._pair_names(process)
        seats = {id(process): self._seats(process) for process in processes}
        self._largest = max((seat.size for some in seats.values() for seat in some), default=0)
        self.processes = _latest_run(processes, {id(p): self._rank_of(p, seats[id(p)]) for p in processes})
        self.world = max(self._largest, max(self.processes, default=-1) + 1)
        self.seats = {rank: [s for p in some for s in seats[id(p)]] for rank, some in self.processes.items()}
        self._ranks: defaultdict[str, dict[int, set[int]]] = defaultdict(dict)
        self._sizes: dict[str, int] = {}
        for rank, some in self.seats.items():
            for seat in some:
                self._ranks[seat.group].setdefault(seat.position, set()).add(rank)
                self._sizes[seat.group] = seat.size
        self.groups = {name: group for name in self._ranks if (group := self._group(name))}
        self._addresses: dict[object, int] = {}
        self.servers: dict[int, str] = {}
        self._find_addresses()

    def group_name(self, task: Event) -> str | None:
        """Its own line names a task's group; else its tag holds the name; else there may be only one to choose."""
        if name := task.fields.get("group"):
            return self._aliases.get(name, name)
        tag = task.fields.get("tag", "")
        if name := max(
            (name for name in (*self._ranks, *self._aliases) if f"_{name}" in tag), key=len, default=None
        ):
            return self._aliases.get(name, name)
        return next(iter(self._ranks)) if len(self._ranks) == 1 else None

    def rank_in(self, group: str | None, position: int) -> int | None:
        members = self.groups[group].members if group in self.groups else ()
        if members:
            return members[position] if position < len(members) else None
        ranks = self._ranks[group].get(position, set()) if group in self.groups else set()
        return next(iter(ranks), None)

    def rank_at(self, fields: dict[str, str], server: str | None = None) -> int | None:
        """The rank of a device that a line names by its IP address, or by its server and number."""
        if fields.get("ip") in self._addresses:
            return self._addresses[fields["ip"]]
        if "device" not in fields:
            return None
        server, device = fields.get("server", server), int(fields["device"])
        if (server, device) in self._addresses:
            return self._addresses[server, device]
        # It left no log. Ranks follow the devices of a server, if those that are known there do.
        offsets = {
            rank - key[1]
            for key, rank in self._addresses.items()
            if isinstance(key, tuple) and key[0] == server
        }
        if not self._addresses and self.world <= 16:  # the console alone, perhaps of a single server
            known = ((rank, process.device) for rank, some in self.processes.items() for process in some)
            offsets = {rank - device for rank, device in known if device is not None}
            offsets = offsets if offsets == {0} and self.world <= 8 else set()
        rank = device + offsets.pop() if len(offsets) == 1 else -1
        return rank if 0 <= rank < self.world and rank not in self.servers else None

    def _pair_names(self, process: Process) -> None:
        events = process.of_kind("init", "setup")
        for index, setup in enumerate(events):
            place = setup.fields.get("size"), setup.fields.get("position")
            near = (
                (*events[max(0, index - 1) : index], *events[index + 1 : index + 2])
                if setup.kind == "setup"
                else ()
            )
            init = next(
                (
                    e
                    for e in near
                    if e.kind == "init" and (e.fields.get("size"), e.fields.get("position")) == place
                ),
                None,
            )
            if init:
                self._aliases.setdefault(setup.fields["identifier"], init.fields["identifier"])

    def _seats(self, process: Process) -> list[Seat]:
        seats = []
        for event in process.of_kind("init", "setup", "task"):
            name = event.fields.get("identifier") or event.fields.get("group")
            size, position = int(event.fields.get("size", 0)), int(event.fields.get("position", -1))
            if name and 0 <= position < size:
                seats.append(Seat(self._aliases.get(name, name), size, position))
        return list(dict.fromkeys(seats))

    def _rank_of(self, process: Process, seats: list[Seat]) -> int | None:
        if process.rank is not None:
            return process.rank
        if seats:
            return next((seat.position for seat in seats if seat.size == self._largest), None)
        return next(
            (int(link.fields["own"]) for link in process.of_kind("link") if "own" in link.fields), None
        )

    def _group(self, name: str) -> GroupId | None:
        ranks, size = self._ranks[name], self._sizes[name]
        if any(len(holders) > 1 for holders in ranks.values()):  # several groups share the name
            return None
        if size == self.world and all(holders == {position} for position, holders in ranks.items()):
            return GroupId(name, tuple(range(size)), "world" if "%" in name else "")
        known = len(ranks) == size and max(ranks) < size
        return GroupId(name, tuple(min(ranks[position]) for position in range(size)) if known else ())

    def _find_addresses(self) -> None:
        for rank, processes in self.processes.items():
            for fields in (
                event.fields for process in processes for event in process.of_kind("init", "setup")
            ):
                if "server" in fields and "device" in fields:
                    self.servers[rank] = fields["server"]
                    self._addresses[fields["server"], int(fields["device"])] = rank
                if "device_ip" in fields:
                    self._addresses[fields["device_ip"]] = rank


def _latest_run(processes: list[Process], ranks: dict[int, int | None]) -> dict[int, list[Process]]:
    """Each rank's lines: those of its newest log files, and those on the console. A log folder keeps old runs."""
    by_pid: defaultdict[str, list[Process]] = defaultdict(list)
    for process in processes:
        by_pid[process.pid].append(process)
    found: defaultdict[int, list[Process]] = defaultdict(list)
    for process in processes:
        twins = by_pid[process.pid]
        rank = ranks[id(process)]
        if process.rank is None and len(twins) == 2 and bool(twins[0].machine) != bool(twins[1].machine):
            other = twins[twins[0] is process]  # the same process, on the console and in its log files
            rank = other.rank if other.rank is not None else rank if process.machine else ranks[id(other)]
        if rank is not None:
            found[rank].append(process)
    for some in found.values():
        newest = max((p for p in some if p.machine), key=_last_ns, default=None)
        some[:] = [process for process in some if process is newest or not process.machine]
    return dict(sorted(found.items()))


def _last_ns(process: Process) -> int:
    return max((event.at_ns or 0 for event in process.events), default=0)
