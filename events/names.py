"""How the names of ops, spans and streams are matched and sorted."""

from fnmatch import fnmatchcase


def is_named(name: str, pattern: str) -> bool:
    """`pattern` is a glob, or the whole name: one with brackets does not match itself as a glob."""
    return name == pattern or fnmatchcase(name, pattern)


def stream_order(name: str) -> tuple[int, str]:
    """A sort key: named streams first, and then 7 before 13."""
    return len(name) if name[-1:].isdigit() else 0, name
