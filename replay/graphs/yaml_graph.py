"""A compiled graph described by hand. docs/graphs.md lists the keys."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Annotated

import attrs

from headtail.actors.services.compiled.summary import checked_options
from headtail.actors.services.compiled.tasks import RECORD_FOR, SIGNAL_TYPES, as_task
from headtail.actors.services.tiling_manager import SUPER_KERNEL
from headtail.events.errors import InputError, nearest
from headtail.events.graphs import MAX_STREAMS, CompiledGraph, Model, Node, TaskType, Tensor, WeightFile
from headtail.replay.graphs.definitions import DTYPES
from headtail.replay.graphs.yaml_tiling import Size, TilingSpec
from headtail.replay.yaml_file import Parsed, parse_number

_DTYPE_ALIASES = {"DT_FLOAT32": "DT_FLOAT", "DT_FLOAT64": "DT_DOUBLE", "DT_BFLOAT16": "DT_BF16"}


def _dtype(text: str) -> str:
    name = "DT_" + text.strip().upper().removeprefix("DT_")
    name = _DTYPE_ALIASES.get(name, name)
    if name not in DTYPES.values():
        raise InputError(f"'{text}' is not a dtype", nearest(name, DTYPES.values()))
    return name


@attrs.frozen
class TensorSpec:
    shape: list[int]
    dtype: Annotated[str, Parsed(_dtype, "float16")] = "DT_FLOAT"
    shape_range: list[list[int]] = attrs.Factory(list)


@attrs.frozen
class NodeSpec:
    name: str
    type: str = "Kernel"
    stream: int = 0
    inputs: list[str] = attrs.Factory(list)
    event: int | None = None
    active_streams: list[int] | None = None
    stream_label: str = ""
    logical_stream: int | None = None
    user_stream_label: str | None = None
    attached_streams: list[int] = attrs.Factory(list)
    used_stream_num: int = 0
    index: int | None = None
    offsets: list[Size] = attrs.Factory(list)
    outputs: list[TensorSpec] = attrs.Factory(list)
    no_tiling: bool = False
    getnext_sink_dynamic: bool = False
    location: str = ""
    offset: Size = 0
    length: Size = 0
    file_path: str = ""
    file_id: str = ""
    tiling: str | None = None
    atomic_tiling: str | None = None
    inner: "list[NodeSpec] | None" = None
    subgraphs: "list[list[NodeSpec]]" = attrs.Factory(list)
    line: int = 0

    def __attrs_post_init__(self) -> None:
        if self.stream >= MAX_STREAMS:
            raise InputError(f"stream {self.stream} is past the limit", f"Use one below {MAX_STREAMS:,}")
        if self.type in SIGNAL_TYPES and as_task(Node(self.name, self.type, event=self.event)).event < 0:
            raise InputError(
                f"the {self.type} '{self.name}' has no event", "Add `event: 0`, or a higher number"
            )
        for key, given, types in (
            ("event", self.event is not None, list(SIGNAL_TYPES)),
            ("outputs", self.outputs, ["NetOutput"]),
            ("inner", self.inner is not None, [SUPER_KERNEL]),
            ("a file", self.location or self.file_path or self.file_id, ["FileConstant"]),
        ):
            if given and self.type not in types:
                raise InputError(
                    f"a {self.type} cannot have {key}", f"Make its type {' or '.join(types[:2])}"
                )
        if self.type == SUPER_KERNEL and (self.tiling or self.atomic_tiling):
            raise InputError("a SuperKernel has no tiling of its own", "Give it to the nodes under `inner`")


@attrs.frozen
class ModelSpec:
    name: str = ""
    nodes: list[NodeSpec] = attrs.Factory(list)
    unknown_shape: bool = False
    weight_size: Size | None = None
    memory_size: Size | None = None
    zero_copy_memory_size: Size = 0
    p2p_memory_size: Size = 0
    sub_memory_info: list[list[Size]] = attrs.Factory(list)
    stream_num: int | None = None  # counted from the nodes if left out, like `event_num`
    event_num: int | None = None
    stream_map: dict[str, int] | None = None
    custom_streams: list[int] = attrs.Factory(list)
    line: int = 0


@attrs.frozen
class GraphSpec(ModelSpec):
    models: list[ModelSpec] = attrs.Factory(list)  # the compiled parts of a dynamic graph
    options: dict[str, str] = attrs.Factory(dict)
    tilings: dict[str, TilingSpec] = attrs.Factory(dict)

    def build(self, name: str, outer_tilings: Mapping[str, TilingSpec] | None = None) -> CompiledGraph:
        """`name` stands in for a missing one, and `outer_tilings` for those that it does not define."""
        if not self.nodes and not self.models:
            raise InputError("the graph has no nodes", "List them under `nodes`", place=f"line {self.line}")
        builder, name = _Builder({**(outer_tilings or {}), **self.tilings}), self.name or name
        models = {name: builder.model(self, name)._replace(compiled=not self.models)}
        for number, part in enumerate(self.models):
            model = builder.model(part, part.name or f"{name}_sub_{number}")
            if models.setdefault(model.name, model) is not model:
                raise InputError(
                    f"two models are named '{model.name}'", "Rename one", place=f"line {part.line}"
                )
        results = tuple(builder.tilings[used].result().fields for used in builder.used)
        dynamic = self.unknown_shape or bool(self.models)
        return CompiledGraph(tuple(models.values()), dynamic, checked_options(self.options), b"", results)


@attrs.define
class _Builder:
    tilings: Mapping[str, TilingSpec]
    used: dict[str, int] = attrs.Factory(dict)  # the position of each among the graph's results

    def model(self, spec: ModelSpec, name: str) -> Model:
        nodes = tuple(self._nodes(spec.nodes, itertools.count(), itertools.count()))
        streams = [stream for node in nodes for stream in (node.stream, *node.attached_streams)]
        tasks = (as_task(node) for node in nodes)
        events = {t.event for t in tasks if RECORD_FOR.get(t.type, t.type) == TaskType.EVENT_RECORD}
        pairs = (f"{parse_number(key, int)}:{logical}" for key, logical in (spec.stream_map or {}).items())
        return Model(
            name,
            nodes,
            unknown_shape=spec.unknown_shape,
            weight_size=spec.weight_size,
            memory_size=spec.memory_size,
            zero_copy_memory_size=spec.zero_copy_memory_size,
            p2p_memory_size=spec.p2p_memory_size,
            sub_memory_info=tuple(map(tuple, spec.sub_memory_info)),
            stream_num=max([-1, *streams]) + 1 if spec.stream_num is None else spec.stream_num,
            event_num=len(events) if spec.event_num is None else spec.event_num,
            stream_map=None if spec.stream_map is None else ",".join(pairs),
            custom_streams=",".join(map(str, spec.custom_streams)),
        )

    def _nodes(self, specs: list[NodeSpec], ids: Iterator[int], scopes: Iterator[int]) -> Iterator[Node]:
        scope, earlier = next(scopes), set[str]()
        for spec in specs:
            place = f"line {spec.line}"
            if spec.name in earlier:
                raise InputError(f"two nodes are named '{spec.name}'", "Rename one", place=place)
            for name in spec.inputs:
                if name not in earlier:
                    later = any(other.name == name for other in specs)
                    remedy = "List a node after its inputs" if later else nearest(name, earlier)
                    raise InputError(f"no node before '{spec.name}' is named '{name}'", remedy, place=place)
            earlier.add(spec.name)
            yield self._node(spec, next(ids), scope)
            for subgraph in spec.subgraphs:
                yield from self._nodes(subgraph, ids, scopes)

    def _node(self, spec: NodeSpec, id: int, scope: int) -> Node:
        inner = self._nodes(spec.inner or [], itertools.count(), itertools.count())
        file = WeightFile(spec.location, spec.offset, spec.length, spec.file_path, spec.file_id)
        return Node(
            *(spec.name, spec.type, id, spec.stream, scope, tuple(spec.inputs)),
            event=spec.event,
            active_streams=None if spec.active_streams is None else tuple(spec.active_streams),
            stream_label=spec.stream_label,
            logical_stream=spec.logical_stream,
            user_stream_label=spec.user_stream_label,
            attached_streams=tuple(spec.attached_streams),
            used_stream_num=spec.used_stream_num,
            input_index=spec.index,
            offsets=tuple(spec.offsets),
            outputs=tuple(
                Tensor(tuple(t.shape), t.dtype, shape_range=tuple(map(tuple, t.shape_range)))
                for t in spec.outputs
            ),
            no_tiling=spec.no_tiling,
            getnext_sink_dynamic=spec.getnext_sink_dynamic,
            weight_file=file if spec.type == "FileConstant" else None,
            tiling=self._position(spec.tiling, spec.line),
            atomic_tiling=self._position(spec.atomic_tiling, spec.line),
            inner=None if spec.inner is None else tuple(node for node in inner if not node.scope),
        )

    def _position(self, tiling: str | None, line: int) -> int | None:
        if tiling is None:
            return None
        if tiling not in self.tilings:
            remedy = nearest(tiling, self.tilings) if self.tilings else "Define it under `tilings`"
            raise InputError(f"no tiling is named '{tiling}'", remedy, place=f"line {line}")
        return self.used.setdefault(tiling, len(self.used))
