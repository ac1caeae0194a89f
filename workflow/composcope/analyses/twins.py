"""Is the fall from seen to new pairs the embedding's doing?

A probe does worse on new pairs even if the embeddings are exact sums plus noise, because it must
extrapolate from noisy means. An additive twin has the data's factors, counts and noise, and no
interaction. So its gap is the part that more rows would close, and the excess is the rest.
"""

from collections.abc import Collection, Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from composcope.analyses.entries import Entry, Pair
from composcope.analyses.parallelism import within_cells
from composcope.analyses.transfer import Reading, in_trained_cells
from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Integers
from composcope.core.crossval import additive_predictions
from composcope.core.design import PairTable, concept_slices, one_hot
from composcope.core.discriminants import noise_covariance
from composcope.core.folds import Fold, image_folds, pair_folds
from composcope.core.sample import Sample
from composcope.core.uncertainty import Estimate, units_in

# A smaller gap is not worth a repair, however certain it is.
NOTABLE_GAP = 0.05
# Their mean then adds an eighth to the variance of the embedding's own gap.
TWINS = 8
# A length is a mean over all dimensions already, so a few draws settle it.
_DRAWS_FOR_LENGTHS = 4


def twin_entries(
    sample: Sample, pair: Pair, seed: int, gap: Estimate, comparisons: int
) -> list[Entry]:
    """The twins' gap for `pair[0]` read across `pair[1]`, and the excess of `gap` over it."""
    gaps: list[float] = []
    for value in _twin_gaps(sample, pair, seed):
        gaps.append(value)
        if len(gaps) < 2:
            continue
        deviations = np.subtract(gaps, np.mean(gaps)) / np.sqrt(len(gaps) * (len(gaps) - 1))
        twins = Estimate(float(np.mean(gaps)), deviations, len(gaps) - 1, gap.resolution)
        # Additive data would be one more twin, so the interval is one of prediction.
        excess = replace(twins.widened(np.sqrt(len(gaps) + 1)), value=gap.value - twins.value)
        doubt = max(excess.half_width(comparisons), gap.half_width(comparisons))
        if len(gaps) == TWINS or excess.value - doubt > NOTABLE_GAP:
            break
    return [
        Entry("pair_transfer_gap_additive", pair, twins),
        Entry("pair_transfer_excess", pair, excess),
    ]


def _twin_gaps(sample: Sample, pair: Pair, seed: int) -> Iterator[float]:
    """Each twin is scored on the data's own folds."""
    table = PairTable.of(sample.codes, sample.space.sizes, (min(pair), max(pair)))
    seen_folds = [
        replace(fold, test=in_trained_cells(fold, table.cell_of))
        for fold in image_folds(sample, seed)
    ]
    new_folds = pair_folds(sample, table, seed)

    def reading(twin: Sample, folds: list[Fold]) -> Reading:
        answers = [codes[:, 0] for codes in additive_predictions(twin, folds, pair[:1])]
        return Reading(table, table.pair.index(pair[0]), sample.units, folds, answers, 1)

    for twin in additive_twins(sample, table, np.random.default_rng([seed, 34])):
        yield reading(twin, new_folds).gap_below(reading(twin, seen_folds)).value


def additive_twins(sample: Sample, table: PairTable, rng: np.random.Generator) -> Iterator[Sample]:
    """Without end. A twin's row is the sum of its factors, plus its noise with a random sign.
    It has the axes and the scale of the sample's residuals."""
    residuals, cell_of = sample.residuals, table.cell_of
    means, within = within_cells(sample, cell_of)
    # A cell with one unit has no mean to deviate from, so its whole residual counts as noise.
    units = units_in(cell_of, sample.units)
    means[units == 1] = 0
    scales = np.sqrt(units / np.maximum(units - 1, 1))[cell_of]
    ranks = np.argsort(sample.order) if sample.groups is None else sample.groups

    def random_signs() -> Floats:
        return np.asarray(rng.choice([-1.0, 1.0], ranks.max() + 1)[ranks])

    def noise(rows: Integers, signs: Floats) -> Floats:
        found = residuals.matrix[rows[0] : rows[-1] + 1] - means[cell_of[rows]]
        return np.asarray(found * (signs[rows] * scales[rows])[:, None])

    # Noise makes estimated factors longer than true ones, by as much as it gives on its own.
    fit, no_span = residuals.fit, np.empty((sample.dimension, 0))
    freedom = max(sample.count - len(table.cells), 1)
    covariance = noise_covariance(within, freedom, fit.raw_total / fit.count, sample.features)
    root, starts = (
        np.linalg.cholesky(covariance),
        [head.start for head in concept_slices(fit.sizes)],
    )

    def squared_lengths(factors: Floats) -> Floats:
        whitened = solve_triangular(root, factors.T, lower=True)
        return np.asarray(np.add.reduceat((whitened**2).sum(axis=0), starts))

    def of_noise(signs: Floats) -> Floats:
        blocks = (
            (noise(rows, signs), rows) for rows in sample.reader.in_blocks(np.arange(sample.count))
        )
        return squared_lengths(AdditiveFit(sample.moments_of(blocks, no_span)).factors)

    by_noise = np.mean([of_noise(random_signs()) for _ in range(_DRAWS_FOR_LENGTHS)], axis=0)
    found = squared_lengths(fit.factors)
    kept = np.sqrt(1 - np.divide(by_noise, found, out=np.ones(len(found)), where=found > by_noise))
    factors = fit.factors * np.repeat(kept, fit.sizes)[:, None]

    def twin(signs: Floats) -> Sample:
        return sample.turned(
            lambda _, rows: one_hot(sample.codes[rows], fit.sizes) @ factors + noise(rows, signs)
        )

    while True:
        yield twin(random_signs())


class Candidate(NamedTuple):
    """`concept`, read across `other`. It is not `eligible` if either is not encoded, unless it has
    a clear excess."""

    concept: str
    other: str
    eligible: bool


def is_clear(excess: float, low: float) -> bool:
    return excess >= NOTABLE_GAP and low > 0


def candidates(pairs: pd.DataFrame, not_encoded: Collection[str]) -> list[Candidate]:
    """From the table `pairs`: by their clear excess, largest first, and then by pair transfer."""
    excess, transfer = {}, {}
    for row in pairs.to_dict("records"):
        names = row["concept"], row["other"]
        if row["metric"] == "pair_transfer":
            transfer[names] = round(row["value"], 6)
        elif row["metric"] == "pair_transfer_excess" and is_clear(row["value"], row["low"]):
            excess[names] = round(row["value"], 6)
    found = [
        Candidate(*names, names in excess or not set(names) & set(not_encoded))
        for names in transfer
    ]
    return sorted(
        found, key=lambda each: (not each.eligible, -excess.get(each[:2], 0), transfer[each[:2]])
    )
