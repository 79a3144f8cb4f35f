"""Protobuf classes for the messages in definitions.py, built from descriptors, so no protoc is needed."""

import functools
import types
from typing import Annotated, Any, get_args, get_origin, get_type_hints

from google.protobuf import descriptor_pool, message_factory
from google.protobuf.descriptor_pb2 import FieldDescriptorProto as Field
from google.protobuf.descriptor_pb2 import FileDescriptorProto

from headtail.replay.graphs.definitions import DTYPES, DataType, Definition, Int, Text

_SCALARS = {Int: Field.TYPE_INT64, bool: Field.TYPE_BOOL, str: Field.TYPE_STRING, Text: Field.TYPE_BYTES}


def binary_class(definition: type[Definition]) -> Any:
    """A graph's operators stay bytes, to be parsed one at a time: parsed, they take ten times the memory."""
    return _class(definition, _pool(tuple(DTYPES.items()), ops_as_bytes=True))


def text_class(definition: type[Definition], dtypes: dict[int, str]) -> Any:
    """Text can only be parsed if `dtypes` has all the names that it uses."""
    return _class(definition, _pool(tuple(dtypes.items()), ops_as_bytes=False))


def _class(definition: type[Definition], pool: descriptor_pool.DescriptorPool) -> Any:
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(f"ge.{definition.__name__}"))


@functools.lru_cache(maxsize=4)
def _pool(dtypes: tuple[tuple[int, str], ...], ops_as_bytes: bool) -> descriptor_pool.DescriptorPool:
    file = FileDescriptorProto(name="ge.proto", package="ge", syntax="proto3")
    enum = file.enum_type.add(name="DataType")
    for number, name in dtypes:
        enum.value.add(name=name, number=number)
    for definition in Definition.__subclasses__():
        message = file.message_type.add(name=definition.__name__)
        for name, hint in get_type_hints(definition, include_extras=True).items():
            field = _field(name, hint)
            if ops_as_bytes and field.type_name == ".ge.OpDef":
                field = Field(name=name, number=field.number, label=field.label, type=Field.TYPE_BYTES)
            message.field.append(field)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(file)
    return pool


def _field(name: str, annotated: Any) -> Field:
    hint, *notes, number = get_args(annotated)
    hint = Annotated[hint, *notes] if notes else hint  # `Int` is itself annotated
    field = Field(name=name, number=number, label=Field.LABEL_OPTIONAL)
    if get_origin(hint) is tuple:
        hint, field.label = get_args(hint)[0], Field.LABEL_REPEATED
    if hint in _SCALARS:
        field.type = _SCALARS[hint]
    elif hint == DataType:
        field.type, field.type_name = Field.TYPE_ENUM, ".ge.DataType"
    else:
        definition = get_args(hint)[0] if isinstance(hint, types.UnionType) else hint
        field.type, field.type_name = Field.TYPE_MESSAGE, f".ge.{definition.__name__}"
    return field
