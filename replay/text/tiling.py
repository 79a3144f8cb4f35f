"""The tiling section of a summary."""

from headtail.replay.summary import Summary


def tiling_lines(summary: Summary) -> list[str]:
    return []
