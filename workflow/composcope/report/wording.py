"""Figures and lists as the findings word them."""

from collections.abc import Mapping
from typing import Any

import pandas as pd

from composcope.core.results import item_name

Tables = Mapping[str, pd.DataFrame]
Row = dict[Any, Any]


def rows_of(tables: Tables, name: str, model: str | None = None) -> list[Row]:
    """Return a table's rows, or one model's. There are none if the table was not made."""
    table = tables.get(name, pd.DataFrame({"model": []}))
    if model is not None:
        table = table[table["model"] == model]
    return table.to_dict("records")


def word_for_rows(tables: Tables) -> str:
    """Return "images", "sentences" or "sounds" where that is known, and otherwise "rows"."""
    name = item_name(tables)
    return "rows" if name == "items" else name


def percent(share: float) -> str:
    return f"{round(share, 2):.0%}"


def points(share: float) -> str:
    """Word a difference between two shares."""
    count = round(100 * share)
    return "1 point" if count == 1 else f"{count} points"


def count_of(share: float, total: int) -> str:
    """Word a share as "11 of 36". A mean over folds need not be a whole number of rows."""
    right = float(share * total)
    about = "" if round(right, 2).is_integer() else "about "
    return f"{about}{round(right):,} of {total:,}"
