"""Tiling resources."""

from typing import TYPE_CHECKING

import attrs

if TYPE_CHECKING:
    from headtail.actors.host import Host


@attrs.frozen
class TilingSummary:
    ids: int = 0
    results: int = 0


class TilingState:
    def summary(self) -> TilingSummary:
        return TilingSummary()


class TilingControl:
    def __init__(self, host: "Host") -> None:
        self._host = host
