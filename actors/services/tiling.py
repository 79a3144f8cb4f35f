"""Tiling resources on a device: the controls that a program uses, and the state that its messages rebuild."""

from typing import TYPE_CHECKING

import attrs

from headtail.actors.actor import handles
from headtail.actors.services.tiling_manager import Operator, TilingKind, TilingManager, TilingResult
from headtail.actors.services.tiling_partition import TilingTotals, totals_of
from headtail.events.graphs import CompiledGraph, GraphLoaded, GraphUnloaded
from headtail.events.tiling import TilingDefined, TilingLookedUp, TilingStored, TilingUsesOpIds

if TYPE_CHECKING:
    from headtail.actors.host import Host


@attrs.frozen
class TilingSummary(TilingTotals):
    """Over the device's own table and those of its loaded graphs."""

    lookups: int = 0
    misses: int = 0
    uses_op_ids: bool = False  # of its own table


class TilingState:
    def __init__(self) -> None:
        self.table = TilingManager()
        self._by_handle: dict[int, TilingResult] = {}
        self._graphs: dict[str, CompiledGraph] = {}
        self._lookups = self._misses = 0

    @handles(TilingDefined)
    def on_defined(self, defined: TilingDefined) -> None:
        self._by_handle[defined.handle] = TilingResult(*defined.fields)

    @handles(TilingStored)
    def on_stored(self, stored: TilingStored) -> None:
        if result := self._by_handle.get(stored.handle):
            self.table.recover(stored.id, result)

    @handles(TilingUsesOpIds)
    def on_op_ids(self, _: TilingUsesOpIds) -> None:
        self.table.use_op_ids()

    @handles(TilingLookedUp)
    def on_lookup(self, lookup: TilingLookedUp) -> None:
        self._lookups += 1
        self._misses += lookup.handle is None

    @handles(GraphLoaded)
    def on_load(self, load: GraphLoaded) -> None:
        self._graphs[load.name] = load.graph

    @handles(GraphUnloaded)
    def on_unload(self, unload: GraphUnloaded) -> None:
        self._graphs.pop(unload.name, None)

    def summary(self) -> TilingSummary:
        totals = totals_of(self.table)
        for graph in self._graphs.values():
            from headtail.actors.services.compiled.summary import summarise

            totals += summarise(graph).tiling
        figures = totals.ids, totals.results, totals.size_bytes, totals.saved_bytes
        return TilingSummary(*figures, self._lookups, self._misses, self.table.uses_op_ids)


class TilingControl(TilingManager):
    """`host.tiling`: a manager that logs each change and each lookup."""

    def __init__(self, host: "Host") -> None:
        super().__init__()
        self._host = host
        self._handles: dict[TilingResult, int] = {}
        self._operators: dict[str, Operator] = {}
        self._attached: set[tuple[str, TilingResult]] = set()

    def operator(self, name: str) -> Operator:
        """The operator that stands for all kernels of this name. Operators are numbered as they come."""
        if name not in self._operators:
            self._operators[name] = Operator(name, id=len(self._operators))
        return self._operators[name]

    def attach(self, kernel: str, result: TilingResult) -> None:
        """A kernel carries its tiling. However often it is launched, it gets one id for it."""
        faults = self._host.faults
        if (kernel, result) not in self._attached and not (faults and faults.skipping):
            operator = self.operator(kernel)
            if result not in self._held_by(operator, TilingKind.AI_CORE):
                self.add(operator, TilingKind.AI_CORE, result)
            self._attached.add((kernel, result))

    def get(self, operator: Operator, kind: TilingKind | int = TilingKind.AI_CORE) -> TilingResult | None:
        result, simulator = super().get(operator, kind), self._host.simulator
        handle = None if result is None else self._handles[result]
        simulator.emit(TilingLookedUp(simulator.now_ns, self._host.lane, operator.name, handle))
        return result

    def use_op_ids(self) -> None:
        if not self.uses_op_ids:
            super().use_op_ids()
            self._host.simulator.emit(TilingUsesOpIds(self._host.simulator.now_ns, self._host.lane))

    def _store(self, id: int, result: TilingResult, operator: str) -> None:
        super()._store(id, result, operator)
        simulator, lane = self._host.simulator, self._host.lane
        if result not in self._handles:
            handle = self._handles[result] = len(self._handles)
            simulator.emit(TilingDefined(simulator.now_ns, lane, handle, result.fields))
        simulator.emit(TilingStored(simulator.now_ns, lane, id, self._handles[result], operator))
