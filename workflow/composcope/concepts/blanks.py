"""Words such as `NA` and `unknown`, which people write where they have no label."""

from collections.abc import Callable, Collection, Iterable
from typing import Any

import pandas as pd

from composcope.common.messages import listing
from composcope.concepts.space import refuse_blanks
from composcope.concepts.spelling import blank_words, meaning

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
