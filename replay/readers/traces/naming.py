"""One name for what each vendor spells in its own way."""

import functools
import re

from headtail.events.values import Label, SpanKind

_CALLS = {
    "reducescatter": "reduce_scatter",
    "allreduce": "all_reduce",
    "crossdevicereduce": "all_reduce",
    "allgather": "all_gather",
    "alltoall": "all_to_all",
    "broadcast": "broadcast",
    "barrier": "barrier",
    "sendrecv": "send_recv",
    "send": "send",
    "recv": "recv",
    "receive": "recv",
    "reduce": "reduce",
    "gather": "gather",
    "scatter": "scatter",
}
_ELEMENT_BYTES = {
    "byte": 1,
    "char": 1,
    "bool": 1,
    "short": 2,
    "half": 2,
    "int": 4,
    "float": 4,
    "long": 8,
    "double": 8,
}
_ELEMENT_BYTES |= {"complexhalf": 4, "complexfloat": 8, "complexdouble": 16}


@functools.lru_cache(maxsize=1024)
def collective_call(name: str) -> str:
    """`_allgather_base`, `hcom_allGather_` and `ncclDevKernel_AllGather_RING_LL(…)` are all `all_gather`."""
    letters = name.partition("(")[0].lower().replace("_", "")
    return next((call for word, call in _CALLS.items() if word in letters), "")


def payload_bytes(elements: int | None, dtype: str) -> int | None:
    bits = re.search(r"(?:float|fp|bf|int)(8|16|32|64|128)", dtype.lower())
    each = int(bits[1]) // 8 if bits else _ELEMENT_BYTES.get(dtype.lower())
    return elements * each if each and elements is not None and elements < 1 << 58 else None


def operator_label(name: str, shapes: str = "") -> Label:
    """Some traces file annotations as operators. PyTorch's own, like `ProfilerStep#3`, can be told apart."""
    if "#" in name or name.startswith(("nccl:", "gloo:")):
        return Label(name, SpanKind.USER)
    return Label(name, SpanKind.OPERATOR, shapes)


def text_of(value: object) -> str:
    """A field that should be text, fit to be written anywhere."""
    return "" if value is None else str(value).encode(errors="replace").decode()
