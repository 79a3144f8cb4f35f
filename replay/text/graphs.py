"""The graphs section of a summary."""

from collections import defaultdict

from headtail.actors.services.graphs import LoadedGraph
from headtail.events.units import format_ranks, format_size
from headtail.replay.summary import Summary
from headtail.replay.text.layout import table


def graphs_lines(summary: Summary, most: int) -> list[str]:
    alike: defaultdict[LoadedGraph, list[int]] = defaultdict(list)
    for device in summary.devices:
        for graph in device.graphs:
            alike[graph].append(device.rank)
    rows = (
        (
            g.name if g.loaded else f"{g.name} (unloaded)",
            format_ranks(ranks, 3),
            "static" if g.is_static else "dynamic",
            *(
                "-" if n is None else f"{n:,}"
                for n in (g.executions, g.node_count, g.stream_num, g.event_num)
            ),
            *(
                "-" if size is None else format_size(size)
                for size in (g.const_memory_size, g.feature_memory_size)
            ),
        )
        for g, ranks in alike.items()
    )
    header = ("Graphs", "ranks", "shape", "executions", "nodes", "streams", "events", "const", "feature")
    return table(header, rows, left=3, most=most)
