"""The tiling table of a compiled graph. Each graph has its own, as every model file counts its ids from 0."""

from headtail.actors.services.tiling_manager import SUPER_KERNEL, Operator, TilingManager, TilingResult
from headtail.actors.services.tiling_partition import read_partition
from headtail.events.graphs import CompiledGraph, Node


def graph_tiling(graph: CompiledGraph) -> tuple[TilingManager, list[Operator]]:
    """Recovered from the graph's partition if it has one, and else taken over from its nodes."""
    manager = TilingManager()
    if not graph.tiling_partition and not graph.tiling_results:
        return manager, []
    results: dict[int | None, TilingResult] = {
        position: TilingResult(*fields) for position, fields in enumerate(graph.tiling_results)
    }

    def operator(node: Node) -> Operator:
        inner = None if node.inner is None or node.type != SUPER_KERNEL else [*map(operator, node.inner)]
        result, atomic_result = results.get(node.tiling), results.get(node.atomic_tiling)
        return Operator(node.name, node.type, node.id, result, atomic_result, inner, list(node.tiling_ids))

    operators = [operator(node) for model in graph.models for node in model.nodes]
    if graph.tiling_partition:
        read_partition(manager, graph.tiling_partition)
        manager.restore(*operators)
    else:
        manager.takeover(*operators)
    return manager, operators
