"""The fields of GE's protobuf messages that we read, each with its number.

These classes decode atc's JSON as they stand, and protobuf.py turns them into descriptors for the binary and
text forms. A decoded protobuf message has the same attributes, so one piece of code reads all three forms.
JSON has null for a message with nothing to show.
"""

from typing import Annotated, TypeAlias

import msgspec

Int = Annotated[int, msgspec.Meta(ge=-(2**63), le=2**63 - 1)]

DTYPES = {
    0: "DT_UNDEFINED",
    1: "DT_FLOAT",
    2: "DT_FLOAT16",
    3: "DT_INT8",
    4: "DT_UINT8",
    5: "DT_INT16",
    6: "DT_UINT16",
    7: "DT_INT32",
    8: "DT_INT64",
    9: "DT_UINT32",
    10: "DT_UINT64",
    11: "DT_BOOL",
    12: "DT_DOUBLE",
    13: "DT_STRING",
    16: "DT_COMPLEX64",
    17: "DT_COMPLEX128",
    23: "DT_RESOURCE",
    26: "DT_VARIANT",
    27: "DT_BF16",
    28: "DT_INT4",
}

Text: TypeAlias = str | None  # bytes in protobuf, as nothing makes GE write UTF-8
DataType: TypeAlias = str | Int  # an enum


class Definition(msgspec.Struct, frozen=True, gc=False):
    pass


class ListInt(Definition, frozen=True):
    list_i: Annotated[tuple[Int, ...], 1] = ()


class ListListInt(Definition, frozen=True):
    list_list_i: Annotated[tuple[ListInt | None, ...], 1] = ()


class NamedAttrs(Definition, frozen=True):
    attr: Annotated[tuple["Attr", ...], 2] = ()


class ListValue(Definition, frozen=True):
    s: Annotated[tuple[Text, ...], 2] = ()
    i: Annotated[tuple[Int, ...], 3] = ()
    b: Annotated[tuple[bool, ...], 5] = ()
    na: Annotated[tuple[NamedAttrs | None, ...], 11] = ()


class GraphDef(Definition, frozen=True):
    name: Annotated[str, 1] = ""
    op: Annotated[tuple["OpDef", ...], 6] = ()
    attr: Annotated[tuple["Attr", ...], 11] = ()


class AttrDef(Definition, frozen=True):
    list: Annotated[ListValue | None, 1] = None
    s: Annotated[Text, 2] = ""
    i: Annotated[Int, 3] = 0
    b: Annotated[bool, 5] = False
    g: Annotated[GraphDef | None, 13] = None
    list_list_int: Annotated[ListListInt | None, 14] = None


class Attr(Definition, frozen=True):
    """An entry of a map of attributes."""

    key: Annotated[str, 1] = ""
    value: Annotated[AttrDef | None, 2] = None


class ShapeDef(Definition, frozen=True):
    dim: Annotated[tuple[Int, ...], 1] = ()


class TensorDescriptor(Definition, frozen=True):
    dtype: Annotated[DataType, 2] = 0
    shape: Annotated[ShapeDef | None, 3] = None
    layout: Annotated[str, 4] = ""
    attr: Annotated[tuple[Attr, ...], 5] = ()


class OpDef(Definition, frozen=True):
    name: Annotated[str, 1] = ""
    type: Annotated[str, 2] = ""
    input: Annotated[tuple[str, ...], 5] = ()
    attr: Annotated[tuple[Attr, ...], 10] = ()
    id: Annotated[Int, 21] = 0
    stream_id: Annotated[Int, 22] = 0
    input_i: Annotated[tuple[Int, ...], 28] = ()
    output_i: Annotated[tuple[Int, ...], 29] = ()
    input_desc: Annotated[tuple[TensorDescriptor | None, ...], 33] = ()
    subgraph_name: Annotated[tuple[str, ...], 35] = ()


class ModelDef(Definition, frozen=True):
    graph: Annotated[tuple[GraphDef, ...], 7] = ()
    attr: Annotated[tuple[Attr, ...], 11] = ()


# Tasks come in `.om` files only. Each kind of body names its operator in another place.


class KernelContext(Definition, frozen=True):
    op_index: Annotated[Int, 4]


class KernelDef(Definition, frozen=True):
    context: Annotated[KernelContext, 1]


class HcclDef(Definition, frozen=True):
    op_index: Annotated[Int, 8]
    hccl_type: Annotated[Text, 9]


class MemcpyDef(Definition, frozen=True):
    op_index: Annotated[Int, 6]


class EventDef(Definition, frozen=True):
    op_index: Annotated[Int, 1]


class ActivationDef(Definition, frozen=True):
    op_index: Annotated[Int, 1]
    stream_id: Annotated[Int, 2]  # which it starts


class TaskDef(Definition, frozen=True):
    type: Annotated[Int, 2]
    stream_id: Annotated[Int, 10]
    event_id: Annotated[Int, 11]
    notify_id: Annotated[Int, 12]
    kernel: Annotated[KernelDef, 20]
    kernel_ex: Annotated[KernelContext, 21]
    kernel_hccl: Annotated[HcclDef, 25]
    event_ex: Annotated[EventDef, 26]
    memcpy_async: Annotated[MemcpyDef, 31]
    stream_switch: Annotated[ActivationDef, 32]
    stream_active: Annotated[ActivationDef, 33]
    kernel_with_handle: Annotated[KernelDef, 40]


class ModelTaskDef(Definition, frozen=True):
    task: Annotated[tuple[TaskDef, ...], 10]
