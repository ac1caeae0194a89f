"""Concepts from untidy columns: words that stand for a blank, bins of numbers, and tags."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from itertools import pairwise
from numbers import Integral
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.space import (
    BLANK,
    as_number,
    blank_words,
    encode_column,
    meaning,
    means_no_label,
    refuse_blanks,
)
from composcope.util.messages import listing

Words = dict[str, list[str]]
"""For each column, the words that were taken for blanks."""


def blanked(
    column: "pd.Series[Any]", literal: Iterable[object], measured: bool = False
) -> tuple["pd.Series[Any]", list[str]]:
    """The column with blanks in place of such words, unless they are `literal`; and those words."""
    cells = column.dropna()
    if cells.dtype == object:
        cells = cells[cells.map(pd.api.types.is_scalar)]  # Not lists of tags.
    texts = {
        cell: cell.decode() if isinstance(cell, bytes) else str(cell) for cell in cells.unique()
    }
    meant = {*map(meaning, literal)}
    values = [*{meaning(text): text for text in texts.values() if text.strip()}.values()]
    words = [word for word in blank_words(values, measured) if meaning(word) not in meant]
    if not words:
        return column, []
    blank = [cell for cell, text in texts.items() if meaning(text) in map(meaning, words)]
    # As objects, whole numbers do not turn into floats beside the blanks.
    kept = column if isinstance(column.dtype, pd.CategoricalDtype) else column.astype(object)
    return kept.mask(column.index.isin(cells.index[cells.isin(blank)])), words


def refuse_blank_words(
    table: pd.DataFrame, words: Words, where: Callable[[list[int]], str]
) -> None:
    """Refuse any blank, and where a word was taken for one, name both ways out."""
    for name in filter(words.__contains__, table.columns):
        quoted = ", ".join(f'"{word}"' for word in words[name])
        advice = (
            f'{listing(words[name])} counts as a blank. Set missing="skip" to allow blanks, or '
            f"literal=[{quoted}] if it is a real value."
        )
        refuse_blanks(table[[name]], where, advice)
    refuse_blanks(table, where)


def blank_word_warnings(words: Words, concepts: Collection[str]) -> list[str]:
    return [
        f"In {name!r}, {listing(found)} counts as a blank. If it is a real value, name it in "
        "`literal`."
        for name, found in words.items()
        if name in concepts or any(concept.startswith(f"{name}:") for concept in concepts)
    ]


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
