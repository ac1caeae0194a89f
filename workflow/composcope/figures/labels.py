"""Users' names, shortened to fit a figure but never made alike."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import takewhile

_LONGEST = 26
_CONTEXT = 3
_IN_USE: ContextVar[dict[str, str]] = ContextVar("short names")


def short(name: object) -> str:
    return _IN_USE.get({}).get(str(name)) or _both_ends(str(name))


@contextmanager
def keeping_distinct(names: Iterable[object]) -> Iterator[None]:
    """Within this, `short` gives no two of these names the same text."""
    token = _IN_USE.set(_distinct({*map(str, names)}))
    try:
        yield
    finally:
        _IN_USE.reset(token)


def _both_ends(text: str) -> str:
    return text if len(text) <= _LONGEST else f"{text[:14]}…{text[-11:]}"


def _shared_start(names: list[str]) -> int:
    alike = (len({*letters}) == 1 for letters in zip(*names, strict=False))
    return sum(takewhile(bool, alike))


def _distinct(names: set[str]) -> dict[str, str]:
    """Names whose ends agree show the part in which they differ."""
    alike = defaultdict(list)
    for name in names:
        alike[_both_ends(name)].append(name)
    found = {}
    for ends, group in alike.items():
        if len(group) == 1:
            found[group[0]] = ends
            continue
        start = _shared_start(group) - _CONTEXT
        shared_end = _shared_start([name[start + _CONTEXT :][::-1] for name in group])
        middles = {name: name[start : len(name) - shared_end + _CONTEXT] for name in group}
        inner = _distinct({*middles.values()})
        found |= {name: f"{name[:7]}…{inner[middles[name]]}…{name[-5:]}" for name in group}
    return found
