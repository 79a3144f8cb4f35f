"""Builds GE's model files for tests and benchmarks. It shares no code or schema with the readers.

A model is a dict shaped as atc's JSON. It can be written as that, as a text dump, or inside an `.om` file.
"""

import json
import struct

_ATTR = {"key": 1, "value": (2, "AttrDef")}
_BODY = {"op_index": 1, "true_stream_id": 2, "active_stream_id": 2}
FIELDS = {
    "ModelDef": {"name": 1, "version": 2, "graph": (7, "GraphDef"), "attr": (11, "Attr")},
    "GraphDef": {"name": 1, "input": 4, "op": (6, "OpDef"), "attr": (11, "Attr")},
    "OpDef": {
        **{"name": 1, "type": 2, "input": 5, "attr": (10, "Attr"), "has_out_attr": 20, "id": 21},
        **{"stream_id": 22, "src_name": 24, "dst_name": 26, "dst_index": 27, "input_i": 28, "output_i": 29},
        **{"input_desc": (33, "Tensor"), "output_desc": (34, "Tensor"), "subgraph_name": 35},
    },
    "Tensor": {"dtype": 2, "shape": (3, "Shape"), "layout": 4, "attr": (5, "Attr"), "size": 10},
    "Shape": {"dim": 1},
    "Attr": _ATTR,
    "AttrDef": {
        **{"list": (1, "List"), "s": 2, "i": 3, "b": 5, "bt": 7, "t": (12, "TensorDef")},
        **{"g": (13, "GraphDef"), "list_list_int": (14, "Rows")},
    },
    "TensorDef": {"desc": (1, "Tensor"), "data": 2},
    "List": {"s": 2, "i": 3, "b": 5, "na": (11, "NamedAttrs")},
    "NamedAttrs": {"name": 1, "attr": (2, "Attr")},
    "Rows": {"list_list_i": (1, "Row")},
    "Row": {"list_i": 1},
    "ModelTaskDef": {"task": (10, "TaskDef")},
    "TaskDef": {
        **{"type": 2, "stream_id": 10, "event_id": 11, "notify_id": 12, "kernel": (20, "Kernel")},
        **{"kernel_hccl": (25, "Hccl"), "event_ex": (26, "Body"), "memcpy_async": (31, "Memcpy")},
        **{
            "stream_switch": (32, "Body"),
            "stream_active": (33, "Body"),
            "kernel_with_handle": (40, "Kernel"),
        },
    },
    "Kernel": {"context": (1, "Context")},
    "Context": {"op_index": 4},
    "Hccl": {"op_index": 8, "hccl_type": 9},
    "Memcpy": {"count": 4, "op_index": 6},
    "Body": _BODY,
}
DTYPES = {"DT_UNDEFINED": 0, "DT_FLOAT": 1, "DT_FLOAT16": 2, "DT_INT8": 3, "DT_UINT8": 4, "DT_INT32": 7}
DTYPES |= {"DT_INT64": 8, "DT_BOOL": 11, "DT_BF16": 27}


def value(plain):
    if isinstance(plain, dict):
        return {"g": plain}
    if not isinstance(plain, list):
        return {{bool: "b", int: "i", str: "s", bytes: "bt"}[type(plain)]: plain}
    if plain and isinstance(plain[0], list):
        return {"list_list_int": {"list_list_i": [{"list_i": row} for row in plain]}}
    if plain and isinstance(plain[0], dict):
        return {"list": {"na": [{"attr": attributes(group)} for group in plain]}}
    return {"list": {next(iter(value(plain[0]))): plain} if plain else {}}


def attributes(plain):
    return [{"key": key, "value": value(item)} for key, item in plain.items()]


def tensor(*dims, dtype="DT_FLOAT", layout="ND", **attr):
    return {"dtype": dtype, "shape": {"dim": list(dims)}, "layout": layout, "attr": attributes(attr)}


def op(name, type="Relu", stream=0, inputs=(), **more):
    """A key that is no field of an operator is an attribute."""
    fields = {key: more.pop(key) for key in list(more) if key in FIELDS["OpDef"]}
    edges = [edge if ":" in edge else f"{edge}:0" for edge in inputs]
    return {
        "name": name,
        "type": type,
        "stream_id": stream,
        "input": edges,
        "attr": attributes(more),
    } | fields


def graph(name, *ops, **attr):
    return {"name": name, "op": [{"id": id} | one for id, one in enumerate(ops)], "attr": attributes(attr)}


def model(*graphs, **attr):
    return {"name": "model", "graph": list(graphs), "attr": attributes(attr)}


def as_json(definition):
    return json.dumps(definition, sort_keys=True).encode()


def _fields(message, kind):
    for name, field in FIELDS[kind].items():
        number, inner = field if isinstance(field, tuple) else (field, None)
        if message.get(name) is not None:
            yield name, number, inner, message[name]


def _varint(number):
    number &= 2**64 - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + _varint(number >> 7)


def as_wire(message, kind="ModelDef", packed=True):
    parts = []
    for name, number, inner, content in _fields(message, kind):
        items = (
            content
            if isinstance(content, list)
            else [DTYPES.get(content, content) if name == "dtype" else content]
        )
        if packed and items is content and items and isinstance(items[0], int):
            items = [b"".join(map(_varint, items))]
        for item in items:
            if isinstance(item, int):
                parts += _varint(number << 3), _varint(item)
            else:
                body = as_wire(item, inner, packed) if inner else item
                body = body.encode() if isinstance(body, str) else body
                parts += _varint(number << 3 | 2), _varint(len(body)), body
    return b"".join(parts)


_ESCAPED = [chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:03o}" for b in range(256)]


def _lines(message, kind, indent):
    for name, _, inner, content in _fields(message, kind):
        for item in content if isinstance(content, list) else [content]:
            if inner:
                yield f"{indent}{name} {{"
                yield from _lines(item, inner, indent + "  ")
                yield f"{indent}}}"
            elif isinstance(item, int) or name == "dtype":
                yield f"{indent}{name}: {str(item).lower() if isinstance(item, bool) else item}"
            else:
                raw = item.encode() if isinstance(item, str) else item
                yield f'{indent}{name}: "{"".join(map(_ESCAPED.__getitem__, raw))}"'


def as_text(definition):
    """One field on each line, as GE lays it out."""
    return "".join(line + "\n" for line in _lines(definition, "ModelDef", "")).encode()


def compressed_key(number):
    return "\0" + chr(number % 127 + 1) + (compressed_key(number // 127)[1:] if number > 126 else "")


def _unshared(item):
    if isinstance(item, dict):
        return {key: _unshared(inner) for key, inner in item.items()}
    return [_unshared(inner) for inner in item] if isinstance(item, list) else item


def compress(*definitions, spare_names=0):
    """Copies of the models with their operators' and tensors' attributes compressed."""
    definitions = _unshared(list(definitions))
    names, texts = {(f"spare{k}", False): k for k in range(spare_names)}, {}
    for one in (one for definition in definitions for g in definition["graph"] for one in g["op"]):
        for holder in (one, *one.get("input_desc", ()), *one.get("output_desc", ())):
            for entry in holder.get("attr", ()):
                content = (entry["value"] or {}).get("list", entry["value"] or {})
                text = content.pop("s", None)
                if text is not None:
                    indexes = [
                        texts.setdefault(t, len(texts)) for t in ([text] if isinstance(text, str) else text)
                    ]
                    content["i"] = indexes[0] if isinstance(text, str) else indexes
                entry["key"] = compressed_key(names.setdefault((entry["key"], text is not None), len(names)))
    tables = {"attr_name_enum": [name for name, _ in names], "attr_value_enum": list(texts)}
    tables |= {"attrs_use_string_value": [indexed for _, indexed in names], "om_compress_version": 1}
    definitions[0]["attr"] += attributes(tables)
    return definitions


def partitions(definition, tasks=None, **more):
    """`more` are further partitions, such as p12=b"…". A number stands for so many bytes of zeros."""
    listed = [(0, as_wire(definition))]
    listed += [] if tasks is None else [(2, as_wire({"task": tasks}, "ModelTaskDef"))]
    return [(int(name[1:]), content) for name, content in more.items()] + listed


def write_om(path, *models, wide=True, version=0x20000000, dynamic=False, kind=0, encrypted=False):
    """Each model is a list of (type, content). Runs of zeros take no room on the disk."""
    with path.open("wb") as file:
        file.seek(256)
        for listed in models:
            file.write(struct.pack("<I4x" if wide else "<I", len(listed)))
            offset = 0
            for type, content in listed:
                size = content if isinstance(content, int) else len(content)
                file.write(struct.pack("<I4xQQ" if wide else "<III", type, offset, size))
                offset += size
            for _, content in listed:
                file.seek(content, 1) if isinstance(content, int) else file.write(content)
        length = file.truncate() - 256
        header = bytearray(256)
        struct.pack_into("<4sII", header, 0, b"IMOD", 256, version)
        struct.pack_into("<IBxB", header, 76, 0 if wide else length, encrypted, kind)
        struct.pack_into("<I", header, 156, len(models))
        struct.pack_into("<QxB", header, 184, length if wide else 0, dynamic)
        file.seek(0)
        file.write(header)
    return path


def write(folder, form, definition):
    """`form` is json, text, om or recent: an om file with the wide table and compressed attributes."""
    if form == "om":
        return write_om(folder / "old.om", partitions(definition, p1=64), wide=False, version=0x10000000)
    if form == "recent":
        return write_om(folder / "recent.om", partitions(*compress(definition, spare_names=130), p1=64))
    path = folder / ("model.json" if form == "json" else "ge_proto_00000123_Build.txt")
    path.write_bytes(as_json(definition) if form == "json" else as_text(definition))
    return path
