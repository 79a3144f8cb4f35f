"""Compiled graphs in a scenario."""

import attrs


@attrs.define(kw_only=True)
class GraphSpec:
    """An entry of `graphs`."""
