"""Columns that identify rows, and matching the rows of labels and embeddings by them."""

import re
import unicodedata
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import PurePosixPath

import numpy as np
import pandas as pd

from composcope.common.arrays import Integers
from composcope.common.messages import listing

Ids = Mapping[str, Sequence[str]]
"""Lists that may identify the rows, each under the name of its column or array."""

_DISTINCT_SHARE = 0.9
_ID_NAME = re.compile(r"(.*[_/ ])?(ids?|idx|index|indices|keys?)", re.IGNORECASE)


def identifies_rows(column: Iterable[object]) -> bool:
    """Whether nearly every row has its own value. No concept could be tested then."""
    texts = pd.Series(column).astype(str)
    return texts.nunique() > _DISTINCT_SHARE * len(texts)


def is_id_name(name: str) -> bool:
    return bool(_ID_NAME.fullmatch(name))


def are_positions(ids: Sequence[str]) -> bool:
    return all(text == str(row) for row, text in enumerate(ids))


def default_concepts(
    names: Sequence[str], ids: Collection[str], no_concepts: int = 0
) -> tuple[list[str], list[str]]:
    """The columns but those that identify rows, unless that leaves too few; and a note of it."""
    kept = [name for name in names if name not in ids]
    if not ids or len(kept) - no_concepts < 2:
        return list(names), []
    return kept, [
        f"{listing(ids)} {'is' if len(ids) == 1 else 'are'} left out of the concepts, because "
        "nearly every row has its own value there. If a column is a measurement, bin it."
    ]


def as_ids(values: Iterable[object]) -> list[str]:
    return [value.decode() if isinstance(value, bytes) else str(value) for value in values]


@dataclass(frozen=True)
class Match:
    """For each row of the labels, its row among the embeddings, and the ids that said so."""

    rows: Integers
    by: str
    warnings: list[str] = field(default_factory=list)


def _as_path(text: str) -> str:
    return unicodedata.normalize("NFC", text).replace("\\", "/").removeprefix("./")


# Ids are often paths, and one side may lack the other's folders or suffixes.
_FORMS: tuple[Callable[[str], str], ...] = (
    _as_path,
    lambda text: PurePosixPath(_as_path(text)).name.casefold(),
    lambda text: "/".join(PurePosixPath(_as_path(text)).parts[-2:]).casefold(),
    lambda text: re.sub(r"\.[a-z]\w{1,3}$", "", PurePosixPath(_as_path(text)).name.casefold()),
)


def match_rows(of_labels: Ids, of_embeddings: Ids, expect_spare: int = 0) -> Match | None:
    """Match by the two lists that share the most ids, or return None if none share any.

    `expect_spare` embeddings belong to rows that were left out on purpose.
    """
    best: tuple[tuple[bool, int], str, str, list[str], list[str]] | None = None
    for form in _FORMS:
        for column, own in of_labels.items():
            wanted = [*map(form, own)]
            for array, theirs in of_embeddings.items():
                held = [*map(form, theirs)]
                if wanted == held and identifies_rows(held):
                    return Match(np.arange(len(held)), f"{column} = {array}")
                # 0, 1, 2, … may be mere positions, so they count only if the labels use no others.
                if are_positions(theirs) and not {*own} <= {*theirs}:
                    continue
                shared = len({*wanted} & {*held})
                merit = (len({*held}) == len(held), shared)
                if shared and (best is None or merit > best[0]):
                    best = merit, column, array, wanted, held
        if best and best[0] == (True, len(best[3])):
            break
    if best is None:
        return None

    _, column, array, wanted, held = best
    for ids, where in ((wanted, f"labels' {column!r}"), (held, f"embeddings' {array!r}")):
        if repeated := [key for key, count in Counter(ids).items() if count > 1]:
            raise ValueError(f"Rows cannot be matched: the {where} repeats {listing(repeated)}.")
    row_of = {key: row for row, key in enumerate(held)}
    if missing := [of_labels[column][row] for row, key in enumerate(wanted) if key not in row_of]:
        raise ValueError(
            f"{len(missing):,} of the labels' {column!r} are not among the embeddings' {array!r}: "
            f"{listing(missing)}."
        )
    rows = np.array([row_of[key] for key in wanted])
    spare = [of_embeddings[array][row] for row in np.setdiff1d(np.arange(len(held)), rows)]
    warnings = []
    if len(spare) > expect_spare:
        warnings.append(
            f"{len(spare):,} embeddings have no labels and are left out: {listing(spare)}."
        )
    return Match(rows, f"{column} = {array}", warnings)
