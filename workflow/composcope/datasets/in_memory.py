"""Embeddings and labels that are passed in Python."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from composcope.common.messages import listing, unknown
from composcope.concepts.identifiers import as_ids, default_concepts, identifies_rows, is_id_name
from composcope.concepts.roles import ROLES
from composcope.concepts.space import label_frame
from composcope.datasets.selection import columns_used, role_columns
from composcope.datasets.source import Source, numbered
from composcope.declarations.settings import DatasetSettings
from composcope.files.matrices import Vectors, as_matrix

_EXAMPLES = {"drop": {"colour": ["NA"]}, "bin": {"age": 4}, "tags": {"wears": "|"}}


def in_memory(
    embeddings: Any, labels: Any, **arguments: Any
) -> tuple[Vectors, Source, DatasetSettings]:
    """The arguments are a data set's settings, or None. But `groups` and `split` may also be one
    value per row, and where a list is meant, one value will do."""
    frame, roles = label_frame(labels), {}
    given = {key: value for key, value in arguments.items() if value is not None}
    for key in given.keys() & _EXAMPLES:
        if not isinstance(given[key], Mapping):
            raise ValueError(f"{key} must be a mapping like {_EXAMPLES[key]}, not {given[key]!r}.")
        given[key] = {str(name): value for name, value in given[key].items()}
    if "drop" in given:
        given["drop"] = {name: _as_list(values) for name, values in given["drop"].items()}
    for key in given.keys() & {"targets", "literal"}:
        given[key] = [*map(str, _as_list(given[key]))]
    for role in given.keys() & ROLES:
        if not pd.api.types.is_scalar(given[role]):
            roles[role] = _role_column(role, given.pop(role), frame, labels)
        elif (name := str(given[role])) in frame:
            given[role] = name
        else:
            raise ValueError(f"For {role}: {unknown('column', name, frame.columns)}")
    settings = cast(DatasetSettings, given)

    named = columns_used(settings)
    identifying = [
        name for name in frame.columns if name not in named and identifies_rows(frame[name])
    ]
    concepts, note = default_concepts([*frame.columns], identifying, len(role_columns(settings)))
    vectors, ids = vectors_of(embeddings), {}
    if isinstance(embeddings, pd.DataFrame):
        index = labels.index if isinstance(labels, pd.DataFrame) else frame.index
        ids = {name: as_ids(frame[name]) for name in identifying if name != "Unnamed: 0"}
        ids |= {} if _counts_rows(index) else {"index": as_ids(index)}
        reordered = not embeddings.index.equals(index) and {*embeddings.index} == {*index}
        if reordered and not (ids and vectors.ids):
            warning = (
                "The embeddings and the labels have the same row numbers in different orders. Rows "
                "were matched by position. To match them by number, call .sort_index() on both."
            )
            vectors = replace(vectors, warnings=[*vectors.warnings, warning])
    source = Source(frame[concepts], numbered, None, warnings=note, ids=ids, roles=roles)
    return vectors, source, settings


def vectors_of(embeddings: Any) -> Vectors:
    """A DataFrame's ids are its index, and any column that only names or counts the rows."""
    if isinstance(embeddings, Vectors):
        return embeddings
    if not isinstance(embeddings, pd.DataFrame):
        return Vectors(as_matrix(embeddings))
    counters = [
        name
        for name, column in embeddings.items()
        if (is_id_name(str(name)) or str(name).startswith("Unnamed: ") or column.dtype.kind == "O")
        and (column.dtype.kind != "f" or not (column % 1).any())
        and pd.api.types.infer_dtype(column) not in ("floating", "mixed-integer-float", "mixed")
        and column.is_unique
    ]
    ids = {str(name): as_ids(embeddings[name]) for name in counters}
    ids |= {} if _counts_rows(embeddings.index) else {"index": as_ids(embeddings.index)}
    note = f"{listing(counters)} names or counts the embeddings' rows, so it is no dimension."
    dimensions = embeddings.drop(columns=counters)
    columns = [*map(str, dimensions.columns)]
    return Vectors(as_matrix(dimensions), ids, "", [note] if counters else [], columns)


def in_order_of(index: Any, given: Any) -> Any:
    """A Series or DataFrame that has the ids of `index` in another order, in that one."""
    has_ids = isinstance(given, pd.Series | pd.DataFrame) and not _counts_rows(given.index)
    if has_ids and index is not None and index.is_unique and len(given) == len(index):
        return given.loc[index] if set(given.index) == set(index) else given
    return given


def _role_column(role: str, given: Any, frame: pd.DataFrame, labels: Any) -> list[Any]:
    index = labels.index if isinstance(labels, pd.DataFrame) else None
    column = label_frame({role: in_order_of(index, given)})[role]
    if len(column) != len(frame):
        raise ValueError(
            f"{role} has {len(column):,} values, but the labels have {len(frame):,} rows."
        )
    return column.tolist()


def _counts_rows(index: Any) -> bool:
    """Whether it is pandas' default index, which holds positions and no ids."""
    return isinstance(index, pd.Index) and index.equals(pd.RangeIndex(len(index)))


def _as_list(values: Any) -> list[Any]:
    several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return list(values) if several else [values]
