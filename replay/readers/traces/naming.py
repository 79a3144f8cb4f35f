"""One name for what each vendor spells in its own way."""

from headtail.events.values import Label, SpanKind

_ESCAPES = str.maketrans({"\b": r"\b", "\f": r"\f", "\n": r"\n", "\r": r"\r", "\t": r"\t"})


def frame_label(name: str) -> Label:
    r"""Windows paths are not escaped, and some are valid JSON all the same, as `torch\nn\functional.py` is."""
    path, suffix, rest = name.rpartition(".py(")
    return Label(path.translate(_ESCAPES) + suffix + rest, SpanKind.PYTHON)


def operator_label(name: str, shapes: str = "") -> Label:
    """Some traces file annotations as operators. PyTorch's own, like `ProfilerStep#3`, can be told apart."""
    if "#" in name or name.startswith(("nccl:", "gloo:")):
        return Label(name, SpanKind.USER)
    return Label(name, SpanKind.OPERATOR, shapes)


def text_of(value: object) -> str:
    """A field that should be text, fit to be written anywhere."""
    return "" if value is None else str(value).encode(errors="replace").decode()
