"""Tables, headings and colour."""

import re
import shutil
import sys
import unicodedata
from collections.abc import Callable, Iterable, Sequence

from headtail.events.units import shorten

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]")
_NOISE = re.compile(r"^void |\(anonymous namespace\)::|at::native::|^std::enable_if<.*?>::type ")


def plain(text: str) -> str:
    """Users' text cannot move the cursor or recolour the terminal."""
    return _CONTROL.sub(lambda control: control[0].encode("unicode_escape").decode(), text)


def short_name(name: str, width: int = 60) -> str:
    """A kernel's or span's name. Of a long C++ name, the first template arguments say most, so its end goes."""
    if len(name) <= width:
        return shorten(plain(name), width)
    if not (bare := bare_name(name)).endswith(">"):
        return shorten(plain(bare), width)
    return plain(bare) if len(bare) <= width else f"{plain(bare)[: width - 1]}…"


def bare_name(name: str) -> str:
    """Without the parts that every C++ name has: common namespaces, and the list of parameters."""
    name, depth = _NOISE.sub("", name), 0
    for position in reversed(range(len(name) if name.endswith(")") else 0)):
        depth += (name[position] == ")") - (name[position] == "(")
        if not depth:
            is_call = "<" in name and re.match(r"[\w>]", name[position - 1 : position])
            return name[:position] if is_call else name
    return name


def _styled(code: str, text: str) -> str:
    return f"\x1b[{code}m{plain(text)}\x1b[0m"


def bold(text: str) -> str:
    return _styled("1", text)


def dim(text: str) -> str:
    return _styled("2", text)


def good(text: str) -> str:
    return _styled("1;32", text)


def doubtful(text: str) -> str:
    return _styled("1;33", text)


def bad(text: str) -> str:
    return _styled("1;31", text)


def optional(figure: int | None, show: Callable[[int], str] = "{:,}".format) -> str:
    """The cell of a figure that a row may lack."""
    return "-" if figure is None else show(figure)


def page_width() -> int:
    """Fixed unless a terminal shows it, so that saved output is the same everywhere."""
    return max(60, min(shutil.get_terminal_size().columns, 140)) if sys.stdout.isatty() else 110


def table(
    header: Sequence[str], rows: Iterable[Sequence[str]], left: int = 1, most: int | None = None
) -> list[str]:
    """A blank line, then aligned columns. The first `left` columns are text; the widest of those gives way."""
    body = list(rows)
    if not body:
        return []
    hidden = len(body) - most if most is not None and len(body) > most + 1 else 0
    cells = [list(map(plain, row)) for row in (header, *body[: len(body) - hidden])]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    if left and (excess := sum(widths) + 2 * (len(widths) - 1) - page_width()) > 0:
        widest = widths.index(max(widths[:left]))
        for row in cells:
            row[widest] = short_name(row[widest], max(24, widths[widest] - excess))
        widths[widest] = max(_width(row[widest]) for row in cells)
    lines = [
        "  ".join(_pad(cell, widths[i], i < left) for i, cell in enumerate(row)).rstrip() for row in cells
    ]
    return ["", bold(lines[0]), *lines[1:], *([dim(f"… and {hidden:,} more")] if hidden else [])]


def _pad(cell: str, width: int, is_text: bool) -> str:
    padding = " " * (width - _width(cell))
    return cell + padding if is_text else padding + cell


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    spacing = (character for character in text if not unicodedata.combining(character))
    return sum(2 if unicodedata.east_asian_width(character) in "WF" else 1 for character in spacing)
