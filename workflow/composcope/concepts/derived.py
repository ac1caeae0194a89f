"""Concepts that are made from other columns: bins of numbers, and tags."""

from collections import Counter
from collections.abc import Collection, Iterable, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from composcope.common.messages import listing
from composcope.concepts.space import BLANK, encode_column
from composcope.concepts.spelling import as_number, means_no_label

# A tag needs this many rows, and this share of them, both with it and without it.
LEAST_TAGGED, LEAST_TAGGED_SHARE = 10, 0.01


def _numbers(name: str, column: "pd.Series[Any]") -> Any:
    """NaN where there is no label."""
    values, codes = encode_column(name, column, blanks=True)
    numbers = np.array([as_number(value) for value in values])
    # Among numbers, `NA` and its like can only mean a blank.
    for value, number in zip(values, numbers, strict=True):
        if not (np.isfinite(number) or means_no_label(value)):
            raise ValueError(f"Cannot bin {name!r}: {value!r} is no number. Mend it, or `drop` it.")
    return np.append(numbers, np.nan)[codes]


def bin_edges(name: str, column: "pd.Series[Any]", bins: Any) -> list[float]:
    """Of `bins` bins of equal counts; or the given edges, which must hold every number."""
    numbers = _numbers(name, column)
    if not len(numbers := numbers[~np.isnan(numbers)]):
        raise ValueError(f"Cannot bin {name!r}: it is blank in every row.")
    if isinstance(bins, Integral) and int(bins) >= 2:
        edges = np.unique(np.quantile(numbers, np.linspace(0, 1, int(bins) + 1)))
        if len(edges) <= int(bins):
            raise ValueError(f"{name!r} has too many ties for {bins} equal bins. Give their edges.")
        return [*map(float, edges)]
    given = [as_number(str(edge)) for edge in bins] if np.ndim(bins) == 1 else []
    if len(set(given)) < 3 or np.isnan(given).any():
        raise ValueError(
            f"The bins of {name!r} must be a count from 2, or a list of 3 edges or more, unlike "
            f"{bins!r}."
        )
    if numbers.min() < min(given) or numbers.max() > max(given):
        raise ValueError(
            f"{name!r} runs from {numbers.min():g} to {numbers.max():g}, past its bins' edges."
        )
    return sorted(set(given))


def binned(name: str, column: "pd.Series[Any]", edges: Sequence[float]) -> "pd.Categorical[str]":
    """Each bin includes its lower edge. The outer two take any number beyond them."""
    digits = next(n for n in range(4, 18) if len({f"{edge:.{n}g}" for edge in edges}) == len(edges))
    labels = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in pairwise(edges)]
    if column.dropna().astype(str).isin([*labels, ""]).all():  # As a model predicts them.
        return pd.Categorical(column.where(column.isin(labels)), labels, ordered=True)
    numbers = _numbers(name, column)
    places = np.where(np.isnan(numbers), BLANK, np.searchsorted(edges[1:-1], numbers, side="right"))
    return pd.Categorical.from_codes(places, pd.Index(labels), ordered=True)


def _tag_sets(name: str, column: "pd.Series[Any]", separator: Any) -> list[set[str]]:
    """A cell is a list of tags, or text with the separator between them. A blank one has none."""
    if not (isinstance(separator, str) and separator):
        raise ValueError(f"The tags of {name!r} need a separator such as '|', not {separator!r}.")

    def parts(cell: Any) -> Iterable[Any]:
        if isinstance(cell, list | tuple | set | frozenset | np.ndarray):
            return cell
        text = cell.decode() if isinstance(cell, bytes) else str(cell)
        return [] if pd.isna(cell) else text.split(separator)

    return [{str(tag).strip() for tag in parts(cell)} - {""} for cell in column]


def tag_columns(
    name: str, column: "pd.Series[Any]", separator: Any, known: Collection[str] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """A column of yes and no for each tag that is common enough, or for each of the `known`
    concepts that is a tag; and a note of the tags that were left out."""
    sets, prefix, notes = _tag_sets(name, column, separator), f"{name}:", []
    if known is None:
        counts = Counter(tag for tags in sets for tag in tags)
        least = max(LEAST_TAGGED, int(np.ceil(LEAST_TAGGED_SHARE * len(sets))))
        kept = sorted(tag for tag, count in counts.items() if least <= count <= len(sets) - least)
        rule = f"a tag needs {least:,} rows with it and as many without"
        if not kept:
            raise ValueError(
                f"No tag of {name!r} is common enough: {rule}. Is {separator!r} right?"
            )
        if rare := sorted(set(counts) - set(kept)):
            notes.append(f"In {name!r}, the tags {listing(rare)} are left out: {rule}.")
    else:
        kept = [concept.removeprefix(prefix) for concept in known if concept.startswith(prefix)]
    columns = {prefix + tag: ["yes" if tag in tags else "no" for tags in sets] for tag in kept}
    return columns, notes
