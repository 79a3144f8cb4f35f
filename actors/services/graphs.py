"""Compiled graphs on a device: the controls that a program uses, and the state that its messages rebuild.

Most runs have no graph, so the `compiled` package is imported only once there is one.
"""

from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING

import attrs

from headtail.actors.actor import handles
from headtail.actors.services.control import Control
from headtail.events.errors import InputError, nearest
from headtail.events.graphs import CompiledGraph, GraphLaunched, GraphLoaded, GraphUnloaded
from headtail.events.values import GroupId

if TYPE_CHECKING:
    from headtail.actors.host import Host
    from headtail.actors.services.compiled.summary import GraphSummary


@attrs.frozen
class LoadedGraph:
    """The figures of a graph's summary that fit on a line."""

    name: str
    loaded: bool  # false once it is unloaded
    executions: int  # launched, whether or not they have finished
    is_static: bool
    node_count: int
    task_count: int | None
    stream_num: int | None
    event_num: int | None
    const_memory_size: int | None
    feature_memory_size: int | None


class GraphState:
    def __init__(self) -> None:
        self.graphs: dict[str, CompiledGraph] = {}  # the latest under each name, loaded or not
        self.loaded: set[str] = set()
        self.executions: Counter[str] = Counter()

    @handles(GraphLoaded)
    def on_load(self, load: GraphLoaded) -> None:
        if self.graphs.get(load.name) is not load.graph:
            self.graphs[load.name], self.executions[load.name] = load.graph, 0
        self.loaded.add(load.name)

    @handles(GraphLaunched)
    def on_launch(self, launch: GraphLaunched) -> None:
        self.executions[launch.name] += 1

    @handles(GraphUnloaded)
    def on_unload(self, unload: GraphUnloaded) -> None:
        self.loaded.discard(unload.name)

    def summary(self) -> list[LoadedGraph]:
        return [self._row(name, _summarise(graph)) for name, graph in self.graphs.items()]

    def _row(self, name: str, summary: "GraphSummary") -> LoadedGraph:
        return LoadedGraph(
            name=name,
            loaded=name in self.loaded,
            executions=self.executions[name],
            is_static=summary.is_static,
            node_count=summary.node_count,
            task_count=summary.task_count,
            stream_num=summary.stream_num,
            event_num=summary.event_num,
            const_memory_size=summary.const_memory_size,
            feature_memory_size=summary.feature_memory_size,
        )


class GraphControl(Control):
    """`host.graphs`. Inside a span that a fault skips, nothing is loaded, executed or unloaded."""

    def __init__(self, host: "Host") -> None:
        super().__init__(host)
        self.loaded: dict[str, CompiledGraph] = {}

    def load(self, graph: CompiledGraph, name: str | None = None) -> str:
        """Also takes over or recovers the graph's tiling. Returns its name, which by default is its own."""
        if not isinstance(graph, CompiledGraph):
            raise InputError(f"{type(graph).__name__} is no compiled graph", "Pass what `read_graph` returns")
        name = name or graph.name
        _summarise(graph)
        if self.loaded.get(name, graph) is not graph:
            raise InputError(
                f"another graph is loaded as '{name}'", "Unload it first, or choose another name"
            )
        if name not in self.loaded and not self._skipping:
            self.loaded[name] = graph
            self._send(GraphLoaded, name, graph)
        return name

    def execute(
        self,
        name: str,
        time: int | str | None = None,
        times: Mapping[str, int | str] | None = None,
        stream: str = "main",
        group: GroupId | None = None,
        jitter: float = 0.0,
    ) -> None:
        """Queues one execution after what `stream` holds; later work on `stream` waits for all of it.

        A task takes the time of the first glob in `times` that matches its operator's name or type, or else
        `time`. Collectives meet in `group`, by default with all ranks. To a fault, an execution is a span.
        """
        from headtail.actors.services.compiled.execution import launch_tasks, plan_of

        if not (isinstance(jitter, int | float) and 0 <= jitter <= 1):
            raise InputError(f"the jitter cannot be {jitter!r}", "Give a share from 0 to 1, such as 0.1")
        if not isinstance(group, GroupId | None):
            raise InputError(f"{group!r} is no GroupId", "To go by a group's name, use `host.execute`")
        if self._skipping:
            return
        plan, faults = plan_of(self._graph(name), time, tuple((times or {}).items())), self._host.faults
        # A fault on a name that a task has too is meant for the task.
        task_names = (task.work.name for part in plan for task in part)
        if faults and name in faults.planted and name not in task_names:
            faults.enter(name)
        else:
            faults = None
        if not self._skipping:
            self._send(GraphLaunched, name)
            launch_tasks(self._host, name, plan, stream, group, jitter)
        if faults:
            faults.leave()

    def unload(self, name: str) -> None:
        """Also drops its tiling. What is queued still runs."""
        if not self._skipping:
            self._graph(name)
            del self.loaded[name]
            self._send(GraphUnloaded, name)

    def summary(self, name: str) -> "GraphSummary":
        return _summarise(self._graph(name))

    def _graph(self, name: str) -> CompiledGraph:
        if name not in self.loaded:
            remedy = f"Load it first. {nearest(name, self.loaded)}" if self.loaded else "Load it first"
            raise InputError(f"rank {self._host.rank} has no graph '{name}' loaded", remedy)
        return self.loaded[name]


def _summarise(graph: CompiledGraph) -> "GraphSummary":
    from headtail.actors.services.compiled.summary import summarise

    return summarise(graph)
