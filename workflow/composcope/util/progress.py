"""Long work shows a bar on a terminal or in a notebook, and elsewhere a line now and then."""

import io
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from tqdm import tqdm

Item = TypeVar("Item")

_SECONDS_BETWEEN_LINES = 60
_LINE = "{desc}: {n_fmt} of {total_fmt} after {elapsed}{postfix}"

if TYPE_CHECKING:
    _Bar = tqdm[Any]
else:
    _Bar = tqdm


class _Lines(_Bar):
    """Prints whole lines where a bar would be drawn again. Its own file is never shown."""

    def display(self, msg: str | None = None, pos: int | None = None) -> None:
        if msg is None and self.format_dict["elapsed"] >= _SECONDS_BETWEEN_LINES:
            print(self, file=sys.stderr, flush=True)


def draws_bars() -> bool:
    """Say whether someone is watching, in a place where a line can be drawn over."""
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@overload
def progress(
    items: Iterable[Item], label: str, total: float | None = None, **bar: Any
) -> "tqdm[Item]": ...
@overload
def progress(items: None, label: str, total: float | None = None, **bar: Any) -> "tqdm[None]": ...
def progress(items: Any, label: str, total: float | None = None, **bar: Any) -> "tqdm[Any]":
    """Wrap the `items`, or count to a `total` by `update`. `bar` has further options of tqdm."""
    if draws_bars():
        return tqdm(items, label, total, **bar)
    bar |= dict.fromkeys(("delay", "mininterval", "maxinterval"), _SECONDS_BETWEEN_LINES)
    return _Lines(items, label, total, file=io.StringIO(), bar_format=_LINE, miniters=1, **bar)
