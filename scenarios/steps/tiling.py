"""Tiling resources in a scenario."""

from typing import TYPE_CHECKING

import attrs

from headtail.actors.host import Action, Host

if TYPE_CHECKING:
    from headtail.scenarios.scenario import Scenario


@attrs.define(kw_only=True)
class TilingSpec:
    """An entry of `tilings`."""


def check_tiling(name: str, scenario: "Scenario") -> None:
    raise NotImplementedError


def tiling_actions(kernel: str, name: str, host: Host, scenario: "Scenario") -> list[Action]:
    """What precedes the launch of a kernel that carries a tiling."""
    raise NotImplementedError
