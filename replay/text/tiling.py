"""The tiling section of a summary."""

from collections import defaultdict

from headtail.actors.services.tiling import TilingSummary
from headtail.events.units import format_ranks, format_size
from headtail.replay.summary import Summary
from headtail.replay.text.layout import table


def tiling_lines(summary: Summary, most: int) -> list[str]:
    alike: defaultdict[TilingSummary, list[int]] = defaultdict(list)
    for device in summary.devices:
        if device.tiling.ids or device.tiling.lookups:
            alike[device.tiling].append(device.rank)
    header = ["Tiling on ranks", "ids", "results", "size", "saved by sharing"]
    header += ["lookups", "missed"] if any(tiling.lookups for tiling in alike) else []
    rows = (
        (
            *(format_ranks(ranks, 3), f"{t.ids:,}", f"{t.results:,}"),
            *(format_size(t.size_bytes), format_size(t.saved_bytes), f"{t.lookups:,}", f"{t.misses:,}"),
        )[: len(header)]
        for t, ranks in alike.items()
    )
    return table(header, rows, most=most)
