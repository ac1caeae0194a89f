"""The one way in: a user's vectors and labels become a checked `Sample`.

`check_inputs` takes three steps: `check_labels`, `match_embeddings` and `check_embeddings`. The
workflow has no embeddings until it has encoded the images, so it takes them in two stages.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations, compress
from typing import Any, Literal

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.design import cell_counts
from composcope.core.matrices import rows_view, take_rows
from composcope.core.roles import (
    TRAIN,
    check_for_benchmark,
    group_codes,
    group_warnings,
    refuse_two_numbers,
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
    meaning,
    quantities,
    refuse_blanks,
)
from composcope.data.checks import label_warnings, spelling_warnings
from composcope.data.columns import refuse_blank_words
from composcope.data.matching import POSITION, SAME_FILE, match, without_codes
from composcope.data.selection import (
    Selection,
    outside_test,
    reselect,
    role_columns,
    roles_of,
    select,
)
from composcope.data.source import Source
from composcope.io.features import Vectors
from composcope.registry.settings import MATCHES, PRIORS, DatasetSettings
from composcope.util.messages import listing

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
        """Return a concept's values as the user has them, and not as text."""
        distinct = self.selection.table[self.space.names[concept]].dropna().drop_duplicates()
        by_meaning = {meaning(value): value for value in reversed(distinct.tolist())}
        return [by_meaning[meaning(text)] for text in texts or self.space.values[concept]]


@dataclass(frozen=True)
class Matched:
    """The user's `vectors`, and which of their `rows` belongs to each checked row of labels."""

    vectors: Vectors
    rows: Integers
    matched_by: str

    def account(self) -> str:
        """Say what was read, and how the rows met their labels."""
        if self.matched_by == SAME_FILE:
            met = "The labels are in the same file."
        elif self.matched_by == POSITION:
            met = "Rows met their labels by position."
        else:
            met = f"Rows met their labels by id: {self.matched_by}."
        sentences = [self.vectors.account(), met]
        if len(self.rows) < len(self.vectors.matrix):
            sentences.append(f"Of these rows, {len(self.rows):,} are used.")
        return " ".join(sentences)

    @property
    def facts(self) -> dict[str, str]:
        """What the provenance records of them."""
        facts = {
            "array": self.vectors.name,
            "rows_matched_by": self.matched_by,
            "read": self.account(),
        }
        return {key: text for key, text in facts.items() if text}


@dataclass(frozen=True)
class Inputs:
    """The `sample` has the `embedding_rows` of the user's `vectors`.

    It is None only for `headline`, if the embeddings have collapsed.
    """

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
    """Check the labels, find each one's embedding, and check those."""
    labels = check_labels(source, settings, purpose)
    matched = match_embeddings(vectors, source, labels, settings)
    warnings = list(matched.vectors.doubts())

    # The labels follow the embeddings, which can then be read from disk in order.
    order = np.argsort(matched.rows)
    rows = matched.rows[order]
    roles = {role: [column[row] for row in order] for role, column in labels.roles.items()}
    matrix = rows_view(matched.vectors.matrix, rows)
    try:
        sample = check_embeddings(matrix, labels.space, labels.codes[order], roles, rows)
    except CollapsedEmbeddings as error:
        if purpose != "headline":
            raise
        sample = None
        warnings.append(f"{error} They have collapsed, so every score is 0.")
    return Inputs(labels, sample, matched.vectors, warnings, matched.facts, rows)


def check_labels(
    source: Source, settings: DatasetSettings, purpose: Purpose = "audit"
) -> CheckedLabels:
    """Choose the rows and concepts, encode them, and refuse settings that do not fit them.

    For a `fit`, the test rows are left out first, so their labels decide nothing.
    """
    among = outside_test(source, settings) if purpose == "fit" else None
    selection = select(source, settings, among)
    rows = selection.table.index.to_numpy()
    if "batch" in settings:
        _check_batch_column(selection.table, settings, source)
    if not allows_blanks(settings):
        refuse_blank_words(selection.table, selection.words, source.where)
    space, codes = encode_labels(selection.table, blanks=allows_blanks(settings))
    roles = roles_of(source, settings, rows)
    warnings = source.warnings + selection.warnings

    if "objects" in settings:
        _check_scenes(space, codes, settings)
        warnings += spelling_warnings(space)
        return CheckedLabels(space, codes, rows, roles, selection, warnings)

    _check_options(space, settings)
    if "batch" in settings:
        _check_batches(space, codes, settings)
    if purpose == "audit":
        check_for_benchmark(roles)
    elif purpose == "headline":
        refuse_two_numbers(roles)
        _check_for_new_pairs(space, codes, split_codes(roles), settings)
    if among is not None and not among.all():
        warnings += _only_in_test(source, with_edges(settings, selection), space)
    warnings += label_warnings(space, codes)
    groups = group_codes(roles)
    if groups is not None:
        warnings += group_warnings(space, codes, groups)
    return CheckedLabels(space, codes, rows, roles, selection, warnings)


def match_embeddings(
    vectors: Vectors, source: Source, labels: CheckedLabels, settings: DatasetSettings
) -> Matched:
    """Find the embedding of each checked row of labels."""
    vectors, rows, matched_by = match(vectors, source, labels.rows, asks_for_position(settings))
    vectors = without_codes(vectors, rows, labels.space, labels.codes)
    _refuse_blank_features(vectors, rows)
    return Matched(vectors, rows, matched_by)


def asks_for_position(settings: DatasetSettings) -> bool:
    matching = settings.get("match", "auto")
    if matching not in MATCHES:
        raise ValueError(f"`match` must be one of {listing(MATCHES)}, not {matching!r}.")
    return matching == POSITION


def check_embeddings(
    matrix: Any,
    space: ConceptSpace,
    codes: Integers,
    roles: dict[str, list[str]],
    row_names: Sequence[str] | Integers | None = None,
) -> Sample:
    """Join embeddings with their labels, refusing NaN, infinity and rows that are all the same."""
    return Sample(matrix, space, codes, row_names, group_codes(roles), split_codes(roles))


def with_edges(settings: DatasetSettings, selection: Selection) -> DatasetSettings:
    """Return the settings with the edges of their bins, so that later rows are binned alike."""
    return settings | {"bin": dict(selection.edges)}


def allows_blanks(settings: DatasetSettings) -> bool:
    missing = settings.get("missing", "refuse")
    if missing not in ("refuse", "skip"):
        raise ValueError(f"`missing` must be 'skip' or 'refuse', not {missing!r}.")
    return missing == "skip"


def _check_options(space: ConceptSpace, settings: DatasetSettings) -> None:
    """Refuse now what would otherwise fail after the long work."""
    for key in ("ordered", "caption"):
        if settings.get(key):
            raise ValueError(f"`{key}` is for scenes of two objects, so it needs `objects`.")
    space.targets(settings.get("targets"))
    space.pair(settings.get("repair"))
    quantities(space, settings.get("circular"))
    priors = settings.get("priors", "auto")
    if priors not in PRIORS:
        raise ValueError(f"`priors` must be one of {listing(PRIORS)}, not {priors!r}.")


def _check_batch_column(table: pd.DataFrame, settings: DatasetSettings, source: Source) -> None:
    batch = settings["batch"]
    if "objects" in settings:
        raise ValueError(
            "`batch` cannot go with `objects`: scenes get only the test of binding, which holds "
            "out no batch. Leave out one of the two."
        )
    if batch in role_columns(settings).values():
        raise ValueError(
            f"{batch!r} is the `batch`, and cannot be `groups` or `split` too. Each batch is held "
            "out whole anyway."
        )
    if batch not in table or table[batch].nunique() < 2:
        raise ValueError(f"There is only one {batch!r}, so no batch can be held out. It takes two.")
    advice = "Every row needs its batch. Fill it in, or `drop` those rows."
    refuse_blanks(table[[batch]], source.where, advice)


def _check_batches(space: ConceptSpace, codes: Integers, settings: DatasetSettings) -> None:
    batch = space.concept_index(settings["batch"])
    targets = space.targets(space.target_names(settings))
    if batch in targets:
        raise ValueError(
            f"{settings['batch']!r} is the `batch`, whose values will be new, so it is no target."
        )
    for target in targets:
        classes_each = (cell_counts(codes, space.sizes, (batch, target)) > 0).sum(axis=1)
        if classes_each.max() < 2:
            name = space.names[target]
            raise ValueError(
                f"Every {settings['batch']!r} holds only one value of {name!r}, so a batch's "
                f"effect cannot be told from that of {name!r}. Name other `targets`, or give the "
                "batches as `groups`."
            )


def _check_for_new_pairs(
    space: ConceptSpace, codes: Integers, split: Integers | None, settings: DatasetSettings
) -> None:
    """Refuse a split whose training rows have every pair of values that the other rows have."""
    if split is None:
        return
    targets = set(space.targets(settings.get("targets")))
    for pair in combinations(range(len(space.names)), 2):
        trained = cell_counts(codes[split == TRAIN], space.sizes, pair) > 0
        tested = cell_counts(codes[split != TRAIN], space.sizes, pair) > 0
        has_both_values = np.outer(trained.any(axis=1), trained.any(axis=0))
        if targets & set(pair) and (tested & ~trained & has_both_values).any():
            return
    raise ValueError(
        "The training rows of `split` lack no pair of values that the other rows have, so no new "
        "pair can be scored. Keep some pairs out of the encoder's training, with each of their "
        "values still in it, and mark their rows as test."
    )


def _check_scenes(space: ConceptSpace, codes: Integers, settings: DatasetSettings) -> None:
    for key in ("concepts", "targets", "split", "circular"):
        if settings.get(key):
            raise ValueError(f"`{key}` does not apply to scenes. Leave out either it or `objects`.")
    if (codes == BLANK).any():
        raise ValueError("A scene needs every label of both objects. `drop` the rows with blanks.")
    if "caption" in settings:
        captions_of(settings["caption"], space, codes[:1])
    scenes = Scenes.of(space, codes, settings["objects"])
    pairs = combinations(range(len(scenes.space.names)), 2)
    reasons = [scenes.missing_swaps(pair) for pair in pairs]
    if all(reasons):
        raise ValueError(reasons[0])


def _only_in_test(source: Source, settings: DatasetSettings, space: ConceptSpace) -> list[str]:
    trained = dict(zip(space.names, space.values, strict=True))
    table = reselect(source, settings, trained).table
    warnings = []
    for name, trained_values in trained.items():
        known = set(map(meaning, trained_values))
        all_values = encode_column(name, table[name], blanks=True)[0]
        warnings += [
            f"Only test rows have {name} = {value!r}, so the readout never gives it."
            for value in all_values
            if meaning(value) not in known
        ]
    return warnings


def _refuse_blank_features(vectors: Vectors, rows: Integers) -> None:
    """Only a table's columns have names to give. Other embeddings are checked as they are read."""
    if not vectors.columns or not set(vectors.columns) <= set(vectors.keys.columns):
        return
    blanks = ~np.isfinite(take_rows(vectors.matrix, rows))
    names = list(compress(vectors.columns, blanks.any(axis=0)))
    if names:
        raise ValueError(
            f"The features {listing(names)} are blank, NaN or infinite in "
            f"{by_position(rows[blanks.any(axis=1)].tolist())}. Fill them in, remove those "
            f"rows, or leave the columns out, as with --features '!{names[0]}'."
        )
