"""The one way in: what a user passes becomes checked embeddings, codes, groups and split.

`check_inputs` is `check_labels` and then `check_embeddings`. The workflow has no embeddings until
it has encoded the images, so it calls the two halves in two stages.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import combinations, compress
from typing import Any, Literal, cast

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.matrices import as_matrix, rows_view, take_rows
from composcope.core.roles import (
    ROLES,
    check_for_benchmark,
    group_codes,
    group_warnings,
    split_codes,
)
from composcope.core.sample import Sample
from composcope.core.scenes import Scenes, captions_of
from composcope.core.space import (
    BLANK,
    ConceptSpace,
    by_position,
    encode_column,
    encode_labels,
    label_frame,
    meaning,
    quantities,
)
from composcope.data.checks import label_warnings, spelling_warnings
from composcope.data.columns import refuse_blank_words
from composcope.data.matching import default_concepts, identifies_rows, match
from composcope.data.selection import (
    Selection,
    columns_used,
    outside_test,
    reselect,
    role_columns,
    roles_of,
    select,
)
from composcope.data.source import Source, numbered
from composcope.io.cells import with_index_as_columns
from composcope.io.features import Vectors, table_vectors
from composcope.registry.settings import PRIORS, DatasetSettings
from composcope.util.messages import listing, unknown

_EXAMPLES = {"drop": {"colour": ["NA"]}, "bin": {"age": 4}, "tags": {"wears": "|"}}


def labels_in_memory(labels: Any, **arguments: Any) -> tuple[Source, DatasetSettings]:
    """The arguments are a data set's settings, or None. But `groups` and `split` may also be one
    value per row, and where a list is meant, one value will do."""
    labels = _aligned(labels)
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
    keys = with_index_as_columns(labels) if isinstance(labels, pd.DataFrame) else frame
    source = Source(
        frame[concepts],
        numbered,
        None,
        warnings=note,
        keys=keys.rename(columns=str).reset_index(drop=True),
        roles=roles,
    )
    return source, settings


def in_memory(
    embeddings: Any, labels: Any, features: Sequence[str] = (), **arguments: Any
) -> tuple[Vectors, Source, DatasetSettings]:
    source, settings = labels_in_memory(labels := _aligned(labels), **arguments)
    # The columns of a plain array are numbered, as those of the embeddings may be too.
    concepts = [name for name in source.labels.columns if not name.isdigit()]
    vectors = vectors_of(embeddings, concepts, features)
    indexes = [getattr(each, "index", None) for each in (embeddings, labels)]
    if (
        all(isinstance(index, pd.Index) for index in indexes)
        and sum(map(_counts_rows, indexes)) == 1
    ):
        first, second = cast(list["pd.Index[Any]"], indexes)
        if {*first} == {*second}:
            warning = (
                "The embeddings and the labels have the same row numbers in different orders. Rows "
                "were matched by position. To match them by number, call .sort_index() on both."
            )
            source = replace(source, doubt_of_position=warning)
    return vectors, source, settings


def _aligned(labels: Any) -> Any:
    """A mapping of Series as a DataFrame, with their ids."""
    columns = labels.items() if isinstance(labels, Mapping) else ()
    named = {name: column.index for name, column in columns if _has_ids(column)}
    if not named:
        return labels
    index = next(iter(named.values()))
    if differing := [name for name, own in named.items() if {*own} != {*index}]:
        raise ValueError(f"The ids of {listing(differing)} are not those of {next(iter(named))!r}.")
    return label_frame({name: in_order_of(index, own) for name, own in columns}).set_axis(index)


def vectors_of(embeddings: Any, roles: Sequence[str] = (), features: Sequence[str] = ()) -> Vectors:
    """Of a table, the `features` if it has them; else the usual ones, less those with `roles`."""
    if isinstance(embeddings, Vectors):
        return embeddings
    if hasattr(embeddings, "to_pandas") and len(embeddings.shape) == 2:
        embeddings = embeddings.to_pandas()
    if isinstance(embeddings, Mapping):
        embeddings = pd.Series(embeddings)
    if isinstance(embeddings, pd.Series):
        embeddings = embeddings.to_frame("embeddings")
    if not isinstance(embeddings, pd.DataFrame):
        return Vectors(as_matrix(embeddings))
    names = {*map(str, embeddings.columns)}
    vectors = table_vectors(
        embeddings, roles if names - {*roles} else (), features if {*features} <= names else ()
    )
    keys = with_index_as_columns(vectors.keys.set_axis(embeddings.index)).rename(columns=str)
    return replace(vectors, keys=keys.reset_index(drop=True))


def _has_ids(given: Any) -> bool:
    return isinstance(given, pd.Series | pd.DataFrame) and not _counts_rows(given.index)


def in_order_of(index: Any, given: Any) -> Any:
    """A Series or DataFrame that has the ids of `index` in another order, in that one."""
    if _has_ids(given) and index is not None and index.is_unique and len(given) == len(index):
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

    def originals(self, concept: int, texts: Sequence[str] | None = None) -> list[Any]:
        """A concept's values as the user has them, and not as text."""
        distinct = self.selection.table[self.space.names[concept]].dropna().drop_duplicates()
        found = {meaning(value): value for value in reversed(distinct.tolist())}
        return [found[meaning(text)] for text in texts or self.space.values[concept]]


@dataclass(frozen=True)
class Inputs:
    """The `sample` is None only for `headline`, if the embeddings have collapsed. It has the
    `embedding_rows` of the user's `vectors`."""

    labels: CheckedLabels
    sample: Sample | None
    vectors: Vectors
    embedding_warnings: list[str]
    facts: dict[str, str]
    embedding_rows: Integers

    @property
    def left_out(self) -> list[str]:
        """A remark, if some columns of a table of embeddings are no features."""
        return [self.vectors.account()] if self.vectors.left_out else []

    @property
    def warnings(self) -> list[str]:
        return self.labels.warnings + self.embedding_warnings


def check_inputs(
    vectors: Vectors, source: Source, settings: DatasetSettings, purpose: Purpose = "audit"
) -> Inputs:
    labels = check_labels(source, settings, purpose)
    vectors, rows, matched_by = match(vectors, source, labels.rows)
    refuse_blank_features(vectors, rows)
    warnings = vectors.doubts()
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
        vectors,
        warnings,
        {k: v for k, v in facts.items() if v},
        rows[order],
    )


def check_labels(
    source: Source, settings: DatasetSettings, purpose: Purpose = "audit"
) -> CheckedLabels:
    """For a `fit`, the test rows are left out first, so their labels decide nothing."""
    among = outside_test(source, settings) if purpose == "fit" else None
    selection = select(source, settings, among)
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
    if among is not None and not among.all():
        warnings += _only_in_test(
            source, cast(DatasetSettings, {**settings, "bin": selection.edges}), space
        )
    space.targets(settings.get("targets"))
    space.pair(settings.get("repair"))
    priors_of(settings)
    quantities(space, settings.get("circular"))
    warnings += label_warnings(space, codes)
    if (groups := group_codes(roles)) is not None:
        warnings += group_warnings(space, codes, groups)
    return CheckedLabels(space, codes, rows, roles, selection, warnings)


def _only_in_test(source: Source, settings: DatasetSettings, space: ConceptSpace) -> list[str]:
    known = dict(zip(space.names, space.values, strict=True))
    table, warnings = reselect(source, settings, known).table, []
    for name, values in known.items():
        every, meant = encode_column(name, table[name], blanks=True)[0], {*map(meaning, values)}
        warnings += [
            f"Only test rows have {name} = {value!r}, so the readout never gives it."
            for value in every
            if meaning(value) not in meant
        ]
    return warnings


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


def refuse_blank_features(vectors: Vectors, rows: Integers) -> None:
    """Only a table's columns have names to give. Other embeddings are checked as they are read."""
    if vectors.columns and {*vectors.columns} <= {*vectors.keys.columns}:
        blanks = ~np.isfinite(take_rows(vectors.matrix, rows))
        if names := [*compress(vectors.columns, blanks.any(axis=0))]:
            raise ValueError(
                f"The features {listing(names)} are blank, NaN or infinite in "
                f"{by_position(rows[blanks.any(axis=1)].tolist())}. Fill them in, remove those "
                f"rows, or leave the columns out, as with --features '!{names[0]}'."
            )


def allows_blanks(settings: DatasetSettings) -> bool:
    if (missing := settings.get("missing", "refuse")) not in ("refuse", "skip"):
        raise ValueError(f"`missing` must be 'skip' or 'refuse', not {missing!r}.")
    return missing == "skip"


def priors_of(settings: DatasetSettings) -> str:
    priors = settings.get("priors", "auto")
    if priors not in PRIORS:
        raise ValueError(f"`priors` must be one of {listing(PRIORS)}, not {priors!r}.")
    return priors
