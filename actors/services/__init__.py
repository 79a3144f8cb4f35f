"""Models of the CANN runtime's services. Each has state in an actor, and controls on a simulated host."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, cast

from headtail.actors.services.graphs import GraphControl
from headtail.actors.services.tiling import TilingControl

if TYPE_CHECKING:
    from headtail.actors.host import Host
    from headtail.actors.services.api_control import ApiControl
    from headtail.actors.services.counter_control import CounterControl
    from headtail.actors.services.durations_control import DurationsControl


class Services:
    """The part of a simulated host through which a program uses the services.

    Most runs use none, so a control is imported and built when it is first asked for.
    """

    environment: Mapping[str, str] = os.environ  # what a control reads here, it logs

    @cached_property
    def counter(self) -> "CounterControl":
        from headtail.actors.services.counter_control import CounterControl

        return CounterControl(cast("Host", self))

    @cached_property
    def durations(self) -> "DurationsControl":
        from headtail.actors.services.durations_control import DurationsControl

        return DurationsControl(cast("Host", self))

    @cached_property
    def api(self) -> "ApiControl":
        from headtail.actors.services.api_control import ApiControl

        return ApiControl(cast("Host", self))

    @cached_property
    def tiling(self) -> TilingControl:
        return TilingControl(cast("Host", self))

    @cached_property
    def graphs(self) -> GraphControl:
        return GraphControl(cast("Host", self))
