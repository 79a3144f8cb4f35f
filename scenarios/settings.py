"""The settings of the runtime services."""

import attrs

from headtail.actors.simulator import Simulator


@attrs.define(kw_only=True)
class ServiceSettings:
    def apply(self, simulator: Simulator) -> None:
        """Called once, before any program starts."""
