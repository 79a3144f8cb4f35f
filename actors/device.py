"""A device, with the host that drives it. Each of its concerns is a part with handlers of its own."""

from headtail.actors.actor import Actor, Home
from headtail.actors.occupancy import Occupancy
from headtail.actors.record import Record
from headtail.actors.services.durations import DurationsState
from headtail.actors.services.graphs import GraphState
from headtail.actors.services.tiling import TilingState
from headtail.actors.spans import Spans
from headtail.events.values import Label


class Device(Actor):
    def __init__(self, home: Home, rank: int, index: int, step_patterns: dict[Label, str | None]) -> None:
        super().__init__(home)
        self.rank, self.index = rank, index
        self.record = Record()
        self.occupancy = Occupancy()
        self.spans = Spans(index, step_patterns)
        self.durations = DurationsState()
        self.api = self.spans.api
        self.tiling = TilingState()
        self.graphs = GraphState()

    def parts(self) -> tuple[object, ...]:
        return self.record, self.occupancy, self.spans, self.durations, self.api, self.tiling, self.graphs
