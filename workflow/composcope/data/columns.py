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
    """Return the column with blanks in place of words such as `unknown`, and those words.

    Words that are `literal` stay.
    """
    cells = column.dropna()
    if cells.dtype == object:
        cells = cells[cells.map(pd.api.types.is_scalar)]  # Not lists of tags.
    texts = {cell: _cell_text(cell) for cell in cells.unique()}
    literal_meanings = {meaning(word) for word in literal}
    text_of_meaning = {meaning(text): text for text in texts.values() if text.strip()}
    candidates = blank_words(list(text_of_meaning.values()), measured)
    words = [word for word in candidates if meaning(word) not in literal_meanings]
    if not words:
        return column, []
    blank_meanings = [meaning(word) for word in words]
    blank_cells = [cell for cell, text in texts.items() if meaning(text) in blank_meanings]
    blank_rows = cells.index[cells.isin(blank_cells)]
    # As objects, whole numbers do not turn into floats beside the blanks.
    kept = column if isinstance(column.dtype, pd.CategoricalDtype) else column.astype(object)
    return kept.mask(column.index.isin(blank_rows)), words


def _cell_text(cell: object) -> str:
    return cell.decode() if isinstance(cell, bytes) else str(cell)


def refuse_blank_words(
    table: pd.DataFrame, words: Words, where: Callable[[list[int]], str]
) -> None:
    """Refuse any blank, and where a word was taken for one, name both ways out."""
    for name in table.columns:
        if name not in words:
            continue
        quoted = ", ".join(f'"{word}"' for word in words[name])
        advice = (
            f'{listing(words[name])} counts as a blank. Set missing="skip" to allow blanks, or '
            f"literal=[{quoted}] if it is a real value."
        )
        refuse_blanks(table[[name]], where, advice)
    refuse_blanks(table, where)


def blank_word_warnings(words: Words, concepts: Collection[str]) -> list[str]:
    """Return a warning for each concept, or column of tags, in which words counted as blanks."""
    warnings = []
    for name, column_words in words.items():
        has_tags = any(concept.startswith(f"{name}:") for concept in concepts)
        if name in concepts or has_tags:
            warnings.append(
                f"In {name!r}, {listing(column_words)} counts as a blank. If it is a real value, "
                "name it in `literal`."
            )
    return warnings


# A tag needs this many rows, and this share of them, both with it and without it.
LEAST_TAGGED = 10
LEAST_TAGGED_SHARE = 0.01


def _numbers(name: str, column: "pd.Series[Any]") -> Any:
    """Return the column's numbers, with NaN where there is no label."""
    values, codes = encode_column(name, column, blanks=True)
    numbers = np.array([as_number(value) for value in values])
    # Among numbers, `NA` and its like can only mean a blank.
    for value, number in zip(values, numbers, strict=True):
        if not (np.isfinite(number) or means_no_label(value)):
            raise ValueError(f"Cannot bin {name!r}: {value!r} is no number. Mend it, or `drop` it.")
    return np.append(numbers, np.nan)[codes]


def bin_edges(name: str, column: "pd.Series[Any]", bins: Any) -> list[float]:
    """Return the edges of `bins` bins of equal counts.

    If `bins` is a list, those are the edges, and they must hold every number.
    """
    numbers = _numbers(name, column)
    numbers = numbers[~np.isnan(numbers)]
    if not len(numbers):
        raise ValueError(f"Cannot bin {name!r}: it is blank in every row.")
    if isinstance(bins, Integral) and int(bins) >= 2:
        quantiles = np.unique(np.quantile(numbers, np.linspace(0, 1, int(bins) + 1)))
        if len(quantiles) <= int(bins):
            raise ValueError(f"{name!r} has too many ties for {bins} equal bins. Give their edges.")
        return [float(quantile) for quantile in quantiles]
    edges = [as_number(str(edge)) for edge in bins] if np.ndim(bins) == 1 else []
    if len(set(edges)) < 3 or np.isnan(edges).any():
        raise ValueError(
            f"The bins of {name!r} must be a count from 2, or a list of 3 edges or more, unlike "
            f"{bins!r}."
        )
    if numbers.min() < min(edges) or numbers.max() > max(edges):
        raise ValueError(
            f"{name!r} runs from {numbers.min():g} to {numbers.max():g}, past its bins' edges."
        )
    return sorted(set(edges))


def _bin_labels(edges: Sequence[float]) -> list[str]:
    """Return the bins' names, with the fewest digits (from 4) that tell all edges apart."""

    def tells_apart(digits: int) -> bool:
        return len({f"{edge:.{digits}g}" for edge in edges}) == len(edges)

    digits = next(filter(tells_apart, range(4, 18)))
    return [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in pairwise(edges)]


def binned(name: str, column: "pd.Series[Any]", edges: Sequence[float]) -> "pd.Categorical[str]":
    """Return each row's bin. A bin includes its lower edge, and the outer two take all beyond."""
    labels = _bin_labels(edges)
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
        return [] if pd.isna(cell) else _cell_text(cell).split(separator)

    return [{str(tag).strip() for tag in parts(cell)} - {""} for cell in column]


def tag_columns(
    name: str, column: "pd.Series[Any]", separator: Any, known: Collection[str] | None = None
) -> tuple[dict[str, Any], list[str]]:
    """Return a column of yes and no for each common tag, and a warning about the others.

    With `known` concepts, the tags are those among them instead.
    """
    tag_sets = _tag_sets(name, column, separator)
    prefix = f"{name}:"
    if known is None:
        kept, warnings = _common_tags(name, tag_sets, separator)
    else:
        kept = [concept.removeprefix(prefix) for concept in known if concept.startswith(prefix)]
        warnings = []
    columns = {}
    for tag in kept:
        columns[prefix + tag] = ["yes" if tag in tags else "no" for tags in tag_sets]
    return columns, warnings


def _common_tags(
    name: str, tag_sets: list[set[str]], separator: str
) -> tuple[list[str], list[str]]:
    """Return the tags that enough rows have and enough rows lack, and a warning about the rest."""
    counts = Counter(tag for tags in tag_sets for tag in tags)
    least = max(LEAST_TAGGED, int(np.ceil(LEAST_TAGGED_SHARE * len(tag_sets))))
    most = len(tag_sets) - least
    common = sorted(tag for tag, count in counts.items() if least <= count <= most)
    rule = f"a tag needs {least:,} rows with it and as many without"
    if not common:
        raise ValueError(f"No tag of {name!r} is common enough: {rule}. Is {separator!r} right?")
    rare = sorted(set(counts) - set(common))
    if rare:
        return common, [f"In {name!r}, the tags {listing(rare)} are left out: {rule}."]
    return common, []
