"""The one way in: what a user passes becomes checked embeddings, codes, groups and split.

`check_inputs` is `check_labels` and then `check_embeddings`. The workflow has no embeddings until
it has encoded the images, so it calls the two halves in two stages.
"""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.matrices import (
    Vectors,
    as_ids,
    as_matrix,
    default_concepts,
    identifies_rows,
    is_id_name,
    rows_view,
)
from composcope.core.roles import (
    ROLES,
    check_for_benchmark,
    group_codes,
    group_warnings,
    split_codes,
)
from composcope.core.sample import Sample
from composcope.core.scenes import Scenes, captions_of
from composcope.core.space import BLANK, ConceptSpace, encode_labels, label_frame, quantities
from composcope.data.checks import label_warnings, spelling_warnings
from composcope.data.columns import refuse_blank_words
from composcope.data.selection import (
    Selection,
    columns_used,
    outside_test,
    role_columns,
    roles_of,
    select,
)
from composcope.data.source import Source, numbered
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import listing, unknown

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


Purpose = Literal["audit", "headline", "fit"]


@dataclass(frozen=True)
class CheckedLabels:
    """`codes[i]` are the labels of row `rows[i]` of the user's table."""

    space: ConceptSpace
    codes: Integers
    rows: Integers
    roles: dict[str, list[str]]
    selection: Selection
    warnings: list[str]


@dataclass(frozen=True)
class Inputs:
    """The `sample` is None only for `headline`, if the embeddings have collapsed. It has the
    `embedding_rows`, out of the user's `embedding_count`."""

    labels: CheckedLabels
    sample: Sample | None
    columns: list[str] | None
    embedding_warnings: list[str]
    facts: dict[str, str]
    embedding_rows: Integers
    embedding_count: int

    @property
    def warnings(self) -> list[str]:
        return self.labels.warnings + self.embedding_warnings


def check_inputs(
    vectors: Vectors, source: Source, settings: DatasetSettings, purpose: Purpose = "audit"
) -> Inputs:
    labels = check_labels(source, settings, purpose)
    rows, matched_by, warnings = match(vectors, source, labels.rows)
    # The labels follow the embeddings, which can then be read from disk in order.
    order = np.argsort(rows)
    roles = {role: [column[row] for row in order] for role, column in labels.roles.items()}
    sample = None
    try:
        sample = check_embeddings(
            rows_view(vectors.matrix, rows[order]),
            labels.space,
            labels.codes[order],
            roles,
            rows[order],
        )
    except CollapsedEmbeddings as error:
        if purpose != "headline":
            raise
        warnings.append(f"{error} They have collapsed, so every score is 0.")
    facts = {"array": vectors.name, "rows_matched_by": matched_by}
    return Inputs(
        labels,
        sample,
        vectors.columns,
        warnings,
        {k: v for k, v in facts.items() if v},
        rows[order],
        len(vectors.matrix),
    )


def check_labels(
    source: Source, settings: DatasetSettings, purpose: Purpose = "audit"
) -> CheckedLabels:
    """For a `fit`, the test rows are left out before any of their labels is looked at."""
    selection = select(
        source, settings, outside_test(source, settings) if purpose == "fit" else None
    )
    rows, skips = selection.table.index.to_numpy(), allows_blanks(settings)
    if not skips:
        refuse_blank_words(selection.table, selection.words, source.where)
    space, codes = encode_labels(selection.table, blanks=skips)
    roles = roles_of(source, settings, rows)
    warnings = source.warnings + selection.warnings
    if "objects" in settings:
        _check_scenes(space, codes, settings)
        return CheckedLabels(
            space, codes, rows, roles, selection, warnings + spelling_warnings(space)
        )
    for key in filter(settings.get, ("ordered", "caption")):
        raise ValueError(f"`{key}` is for scenes of two objects, so it needs `objects`.")
    if purpose != "fit":
        check_for_benchmark(roles)
    space.targets(settings.get("targets"))
    space.pair(settings.get("repair"))
    quantities(space, settings.get("circular"))
    warnings += label_warnings(space, codes)
    if (groups := group_codes(roles)) is not None:
        warnings += group_warnings(space, codes, groups)
    return CheckedLabels(space, codes, rows, roles, selection, warnings)


def _check_scenes(space: ConceptSpace, codes: Integers, settings: DatasetSettings) -> None:
    for key in filter(settings.get, ("concepts", "targets", "split", "circular")):
        raise ValueError(f"`{key}` does not apply to scenes. Leave out either it or `objects`.")
    if (codes == BLANK).any():
        raise ValueError("A scene needs every label of both objects. `drop` the rows with blanks.")
    if "caption" in settings:
        captions_of(settings["caption"], space, codes[:1])
    scenes = Scenes.of(space, codes, settings["objects"])
    missing = [*map(scenes.missing_swaps, combinations(range(len(scenes.space.names)), 2))]
    if all(missing):
        raise ValueError(missing[0])


def check_embeddings(
    matrix: Any,
    space: ConceptSpace,
    codes: Integers,
    roles: dict[str, list[str]],
    row_numbers: Integers | None = None,
) -> Sample:
    return Sample(matrix, space, codes, row_numbers, group_codes(roles), split_codes(roles))


def match(vectors: Vectors, source: Source, rows: Integers) -> tuple[Integers, str, list[str]]:
    """The embeddings of some rows of the labels, how they were found, and any doubts."""
    ids = {name: [column[row] for row in rows] for name, column in source.ids.items()}
    found = vectors.match(ids, rows, len(source.labels), source.odd_rows)
    return found.rows, found.by, vectors.doubts() + found.warnings


def allows_blanks(settings: DatasetSettings) -> bool:
    if (missing := settings.get("missing", "refuse")) not in ("refuse", "skip"):
        raise ValueError(f"`missing` must be 'skip' or 'refuse', not {missing!r}.")
    return missing == "skip"
