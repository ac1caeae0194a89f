"""The one way in: what a user passes becomes checked embeddings, codes, groups and split.

`check_inputs` is `check_labels` and then `check_embeddings`. The workflow has no embeddings until
it has encoded the images, so it calls the two halves in two stages.
"""

from dataclasses import dataclass
from itertools import combinations
from typing import Any, Literal

import numpy as np

from composcope.common.arrays import Integers
from composcope.concepts.blanks import refuse_blank_words
from composcope.concepts.checks import label_warnings, spelling_warnings
from composcope.concepts.groups import group_warnings
from composcope.concepts.quantities import quantities
from composcope.concepts.roles import check_for_benchmark, group_codes, split_codes
from composcope.concepts.scenes import Scenes, captions_of
from composcope.concepts.space import BLANK, ConceptSpace, encode_labels
from composcope.datasets.selection import Selection, outside_test, roles_of, select
from composcope.datasets.source import Source
from composcope.declarations.settings import DatasetSettings
from composcope.evaluation.sample import CollapsedEmbeddings, Sample
from composcope.files.matrices import Vectors, rows_view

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
