"""The graphs section of a summary."""

from headtail.replay.summary import Summary


def graphs_lines(summary: Summary) -> list[str]:
    return []
