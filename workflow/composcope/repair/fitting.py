"""From a sample's training rows to a fitted model.

A *trained* sample has only the training rows and their values, screened, in the user's units.
Readouts are fitted to its columns at one scale, centred and compact, and then mapped back.
"""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import unidentified_concepts
from composcope.core.matrices import take_rows
from composcope.core.roles import TRAIN, VALIDATION
from composcope.core.sample import Sample
from composcope.core.screening import rare_codes, screen
from composcope.core.space import BLANK, ConceptSpace
from composcope.repair.erasure import Eraser
from composcope.repair.fitted import Fitted
from composcope.repair.linking import MOST_COMBINATIONS, Link, links
from composcope.repair.readout import Joint, Readout
from composcope.repair.tuning import iterated_rows, tune, untuned
from composcope.repair.unlabelled import ROWS_PER_CELL, adapted, as_one
from composcope.util.messages import listing

Validation = tuple[Floats, Integers] | None
# Each row of a pool has a weight for every cell, in several arrays of 160 MB at most.
_MOST_WEIGHTS = 20_000_000


def split_rows(sample: Sample) -> tuple[Mask, Mask]:
    """The training rows that have every label, and the validation rows. By default all train."""
    split = np.full(sample.count, TRAIN) if sample.split is None else sample.split
    trained = (split == TRAIN) & (sample.codes != BLANK).all(axis=1)
    if trained.sum() < 2:
        raise ValueError("A readout needs training rows that have every label. Fit fewer concepts.")
    return trained, split == VALIDATION


def recoded(whole: Sample, trained: Sample, rows: Integers) -> Integers:
    """The whole sample's rows' codes among the trained values. Any other value is `BLANK`."""
    columns = []
    spaces = zip(whole.space.values, trained.space.values, strict=True)
    for (every, known), column in zip(spaces, whole.codes[rows].T, strict=True):
        code_of = {value: code for code, value in enumerate(known)}
        columns.append(np.array([*(code_of.get(value, BLANK) for value in every), BLANK])[column])
    return np.column_stack(columns)


def as_fitted(trained: Sample, points: Floats) -> Floats:
    """Points in the user's units, as the readouts are fitted to them."""
    balanced = trained.balanced
    return balanced.to_compact(trained.to_balanced(points) - balanced.reader.mean)


def validation_of(whole: Sample, trained: Sample, chosen: Mask) -> Validation:
    rows = np.flatnonzero(chosen)
    codes = recoded(whole, trained, rows)
    known = (codes != BLANK).all(axis=1)
    return (
        (as_fitted(trained, whole.reader.raw(rows[known])), codes[known]) if known.any() else None
    )


def fit_readout(
    sample: Sample,
    seed: int,
    validation: Validation,
    tuned: Callable[[Link], dict[str, Joint]],
    needed: Collection[int] | None = None,
) -> Readout:
    """Of a compact sample; or only as much of it as reads the `needed` concepts."""
    found = [link for link in links(sample) if needed is None or {*link.concepts} & {*needed}]
    joints = [tuned(link)["composcope"] for link in found if link.needs_tuning]
    if rest := [link for link in found if not link.needs_tuning]:
        joints += untuned(sample, seed, validation, rest)
    return Readout([_without_slips(sample, joint) for joint in joints])


def _without_slips(sample: Sample, joint: Joint) -> Joint:
    """Every value is taken to be as likely as any other, but a slip must not win others' rows."""
    bias = joint.bias.copy()
    for concept, codes in zip(joint.concepts, joint.combinations.T, strict=True):
        counts = np.bincount(column := sample.codes[:, concept])
        bias += (rare_codes(column, len(counts)) * np.log(counts / np.median(counts)))[codes]
    return replace(joint, bias=bias)


def _with_pool(trained: Sample, readout: Readout, pool: Any) -> tuple[Readout, int]:
    """For a readout of centred, balanced rows. With how many of the pool's rows were used."""
    joint, balanced = as_one(readout), trained.balanced
    drawn = np.random.default_rng(0).permutation(len(pool))[: _MOST_WEIGHTS // len(joint.bias)]
    if not np.isfinite(raw := take_rows(pool, np.sort(drawn)).astype(float)).all():
        raise ValueError("The unlabelled embeddings hold NaN or infinity.")
    rows = iterated_rows(balanced, np.ones(balanced.count, dtype=bool))
    points = trained.to_balanced(raw) - balanced.reader.mean
    return Readout([adapted(joint, balanced.reader.take(rows), balanced.codes[rows], points)]), len(
        drawn
    )


def from_compact(trained: Sample, readout: Readout) -> Readout:
    convert = trained.balanced.from_compact
    return Readout([replace(joint, weights=convert(joint.weights)) for joint in readout.joints])


def in_own_units(trained: Sample, readout: Readout) -> Readout:
    """From a readout of centred, balanced rows."""

    def converted(joint: Joint) -> Joint:
        weights = trained.from_balanced(joint.weights)
        offsets = (weights @ trained.reader.mean)[joint.uses].sum(axis=1)
        return replace(joint, weights=weights, bias=joint.bias - offsets)

    return Readout([*map(converted, readout.joints)])


def untrained_values(space: ConceptSpace, trained: ConceptSpace) -> list[tuple[str, str]]:
    """Each concept's name with each of its values that training lacks."""
    columns = zip(space.names, space.values, map(set, trained.values), strict=True)
    return [
        (name, value) for name, values, kept in columns for value in values if value not in kept
    ]


def fit_sample(
    whole: Sample, seed: int, targets: Sequence[str] | None = None, pool: Any = None
) -> tuple[Fitted, list[str]]:
    """By the user's split, if there is one. The `pool` is a matrix of rows without labels."""
    rows, validated = split_rows(whole)
    screening = screen(whole.alone(np.flatnonzero(rows)))
    trained = screening.without_copies
    space, sample = trained.space, trained.balanced.compact
    warnings = screening.remarks().warnings + [
        f"No training row has {name} = {value!r}, so the readout never gives it."
        for name, value in untrained_values(whole.space, space)
    ]
    if tied := unidentified_concepts(trained.codes, space.sizes):
        warnings.append(
            "The training combinations cannot tell apart the factors of "
            f"{listing(space.names[concept] for concept in tied)}, so theirs are one choice among "
            "many."
        )
    cells = 0 if pool is None else math.prod(link.count for link in links(sample))
    if cells > MOST_COMBINATIONS:
        raise ValueError(
            f"The concepts have {cells:,} combinations, and unlabelled rows can be used for "
            f"{MOST_COMBINATIONS:,} at most. Fit fewer concepts or values, or leave those rows out."
        )
    validation, scored = validation_of(whole, trained, validated), space.targets(targets)
    tuned = partial(tune, sample, seed, validation, scored)
    readout = from_compact(trained, fit_readout(sample, seed, validation, tuned))
    iterated = len(iterated_rows(sample, np.ones(sample.count, dtype=bool)))
    counts = {"summed": sample.count, "iterated": iterated}
    if pool is not None and len(pool) < ROWS_PER_CELL * cells:
        warnings.append(
            f"The {len(pool):,} unlabelled rows are not used, as so few could do harm: {cells:,} "
            f"combinations need {ROWS_PER_CELL * cells:,}."
        )
    elif pool is not None:
        readout, counts["unlabelled"] = _with_pool(trained, readout, pool)
    fit = trained.fit_factors()
    fitted = Fitted(
        [*space.names],
        [[*texts] for texts in space.values],
        fit.intercept + trained.reader.mean,
        fit.factors,
        in_own_units(trained, readout),
        Eraser.fit(trained),
        seed,
        settings={"targets": [space.names[i] for i in scored]} if targets else {},
        rows=counts,
    )
    return fitted, warnings
