"""Compiled graphs on a device."""

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from headtail.actors.host import Host


@attrs.frozen
class LoadedGraph:
    name: str


class GraphState:
    def summary(self) -> list[LoadedGraph]:
        return []


class GraphControl:
    def __init__(self, host: "Host") -> None:
        self._host = host
