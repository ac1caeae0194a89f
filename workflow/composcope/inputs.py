"""A user's embeddings and labels, joined row by row for an audit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from composcope.arrays import Integers
from composcope.concepts.identifiers import as_ids, default_concepts, identifies_rows
from composcope.concepts.space import ConceptSpace, encode_labels, label_frame
from composcope.datasets.selection import select
from composcope.datasets.source import Source, numbered
from composcope.declarations.settings import DatasetSettings
from composcope.matrices import Vectors, as_matrix, rows_view


@dataclass(frozen=True)
class Inputs:
    """Row i of `matrix` has the labels `codes[i]`, and is row `rows[i]` of the user's matrix."""

    matrix: Any
    space: ConceptSpace
    codes: Integers
    rows: Integers
    facts: dict[str, str]
    label_warnings: list[str]
    matching_warnings: list[str]


def pair_up(vectors: Vectors, source: Source, selection: DatasetSettings) -> Inputs:
    table = select(source.labels, selection)
    space, codes = encode_labels(table)
    chosen = table.index.to_numpy()
    ids = {name: [column[row] for row in chosen] for name, column in source.ids.items()}
    match = vectors.match(ids, chosen, len(source.labels), source.odd_rows)
    # The labels follow the embeddings, which can then be read from disk in order.
    order = np.argsort(match.rows)
    facts = {"array": vectors.name, "rows_matched_by": match.by}
    return Inputs(
        rows_view(vectors.matrix, match.rows[order]),
        space,
        codes[order],
        match.rows[order],
        {key: text for key, text in facts.items() if text},
        source.warnings,
        vectors.warnings + match.warnings,
    )


def in_memory(embeddings: Any, labels: Any) -> tuple[Vectors, Source]:
    frame = label_frame(labels)
    identifying = [str(name) for name, column in frame.items() if identifies_rows(column)]
    concepts, note = default_concepts([*frame.columns], identifying)
    vectors = Vectors(as_matrix(embeddings))
    ids = {}
    if isinstance(embeddings, pd.DataFrame):
        own = embeddings.index
        theirs = labels.index if isinstance(labels, pd.DataFrame) else frame.index
        ids = {name: as_ids(frame[name]) for name in identifying if name != "Unnamed: 0"}
        ids |= {} if _counts_rows(theirs) else {"index": as_ids(theirs)}
        vectors = replace(vectors, ids={} if _counts_rows(own) else {"index": as_ids(own)})
        if not (ids and vectors.ids) and not own.equals(theirs) and {*own} == {*theirs}:
            warning = (
                "The embeddings and the labels have the same row numbers in different orders. Rows "
                "were matched by position. To match them by number, call .sort_index() on both."
            )
            vectors = replace(vectors, warnings=[warning])
    return vectors, Source(frame[concepts], numbered, None, warnings=note, ids=ids)


def _counts_rows(index: Any) -> bool:
    """Whether it is pandas' default index, which holds positions and no ids."""
    return isinstance(index, pd.Index) and index.equals(pd.RangeIndex(len(index)))


def lists_of_values(given: Mapping[str, Any]) -> dict[str, list[Any]]:
    """Allow one value in place of a list."""
    if not isinstance(given, Mapping):
        raise ValueError(
            f"drop maps concepts to values, as in {{'colour': ['NA']}}, unlike {given!r}."
        )
    return {
        str(name): list(values)
        if isinstance(values, Iterable) and not isinstance(values, str)
        else [values]
        for name, values in given.items()
    }
