"""Models of the CANN runtime's services. Each has state in an actor, and controls on a simulated host."""

from functools import cached_property
from typing import TYPE_CHECKING, cast

from headtail.actors.services.graphs import GraphControl
from headtail.actors.services.tiling import TilingControl

if TYPE_CHECKING:
    from headtail.actors.host import Host


class Services:
    """The part of a simulated host through which a program uses the services."""

    @cached_property
    def tiling(self) -> TilingControl:
        return TilingControl(cast("Host", self))

    @cached_property
    def graphs(self) -> GraphControl:
        return GraphControl(cast("Host", self))
