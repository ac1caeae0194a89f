"""A user's embeddings and labels, joined row by row for an audit."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from composcope.arrays import Integers
from composcope.concepts.identifiers import as_ids, default_concepts, identifies_rows
from composcope.concepts.space import ConceptSpace, encode_column, encode_labels, label_frame
from composcope.datasets.selection import roles_of, select
from composcope.datasets.source import Source, numbered
from composcope.declarations.settings import DatasetSettings
from composcope.matrices import Vectors, as_matrix, rows_view
from composcope.messages import unknown


@dataclass(frozen=True)
class Inputs:
    """Row i of `matrix` has the labels `codes[i]`, and is row `rows[i]` of the user's matrix."""

    matrix: Any
    space: ConceptSpace
    codes: Integers
    rows: Integers
    roles: dict[str, list[str]]
    facts: dict[str, str]
    label_warnings: list[str]
    matching_warnings: list[str]


def pair_up(vectors: Vectors, source: Source, selection: DatasetSettings) -> Inputs:
    table = select(source, selection)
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
        roles_of(source, selection, chosen[order]),
        {key: text for key, text in facts.items() if text},
        source.warnings,
        vectors.warnings + match.warnings,
    )


def in_memory(embeddings: Any, labels: Any, **roles: Any) -> tuple[Vectors, Source]:
    """Each of the `roles` is None, the name of a column of the labels, or one value per row."""
    frame, columns = label_frame(labels), {}
    for role, given in roles.items():
        if given is not None:
            columns[role] = _role_column(role, given, frame, labels)
    frame = frame.drop(columns=[str(given) for given in roles.values() if np.isscalar(given)])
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
    return vectors, Source(frame[concepts], numbered, None, warnings=note, ids=ids, roles=columns)


def _role_column(role: str, given: Any, frame: pd.DataFrame, labels: Any) -> list[str]:
    if np.isscalar(given):
        if str(given) not in frame:
            raise ValueError(f"For {role}: {unknown('column', given, frame.columns)}")
        given = frame[str(given)]
    elif isinstance(given, pd.Series) and isinstance(labels, pd.DataFrame):
        has_ids = labels.index.is_unique and not _counts_rows(given.index)
        if has_ids and set(given.index) == set(labels.index):
            given = given.loc[labels.index]
    column = label_frame({role: given})[role]
    if len(column) != len(frame):
        raise ValueError(
            f"{role} has {len(column):,} values, but the labels have {len(frame):,} rows."
        )
    values, codes = encode_column(role, column)
    return [values[code] for code in codes]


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
