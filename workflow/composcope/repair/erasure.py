"""Erasing a concept, and what a new probe can still read afterwards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.linalg import solve_triangular

from composcope.core.arrays import Floats, Integers
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.crossval import additive_predictions
from composcope.core.design import concept_slices, one_hot
from composcope.core.discriminants import RIDGE, shrunk
from composcope.core.folds import two_halves
from composcope.core.results import Results, note
from composcope.core.sample import Sample
from composcope.core.space import BLANK, ConceptSpace
from composcope.core.transforms import ColumnScales
from composcope.core.uncertainty import Estimate, training_inflation

# With fewer rows per dimension, the covariance that erasing whitens by is shrunk.
_ROWS_FOR_EXACT_ERASING = 4
# A direction of the values' means under this share of the longest is float32 round-off.
_ROUND_OFF = 1e-6
_COLUMNS = ["erased", "method", "concept", "accuracy", "low", "high", "chance"]


@dataclass(frozen=True)
class Eraser:
    """LEACE, by Belrose et al. With C the values' mean offsets and Σ the covariance, it removes
    Cᵀ(CΣ⁻¹Cᵀ)⁺CΣ⁻¹(x − μ). Then all values have one mean, so no linear probe can tell them apart.

    `writers` is C, and `readers` is the matrix after it. Each has one row per value.
    """

    centre: Floats
    readers: Floats
    writers: Floats

    @classmethod
    def fit(cls, sample: Sample, scales: ColumnScales) -> "Eraser":
        """Fit to every row as it is, wild or copied, since the guarantee is about those rows.

        The `scales` decide only what the covariance is shrunk towards.
        """
        writers = _offsets_of_values(sample)
        scaled = sample
        if not scales.changes_nothing:
            scaled = sample.mapped(lambda block, _: scales.transform(block))
        compact = scaled.compact
        root = np.linalg.cholesky(
            _covariance(compact.total.scatter, sample.count, scaled.dimension)
        )

        offsets = compact.span.transform(scales.transform(writers))
        whitened = solve_triangular(root, offsets.T, lower=True)
        heads = concept_slices(sample.space.sizes)
        duals = np.vstack([np.linalg.pinv(whitened[:, head], rtol=_ROUND_OFF) for head in heads])
        readers = solve_triangular(root, duals.T, lower=True, trans="T").T
        readers = scales.weights_for_input(compact.span.inverse_transform(readers))
        return cls(sample.reader.mean, readers, writers)

    def erase(self, points: Floats, head: slice) -> Floats:
        return np.asarray(
            points - (points - self.centre) @ self.readers[head].T @ self.writers[head]
        )


def _offsets_of_values(sample: Sample) -> Floats:
    """Return each value's mean, minus that of all rows whose label of its concept is known."""
    sizes = sample.space.sizes
    sums = np.zeros((sum(sizes), sample.dimension))
    counts = np.zeros((sum(sizes), 1))
    for block, rows in sample.reader.blocks():
        codes = sample.codes[rows]
        design = one_hot(np.maximum(codes, 0), sizes)
        design.data *= (codes != BLANK).ravel()
        sums += design.T @ block
        counts += design.sum(axis=0)[:, None]
    offsets = sums / counts
    for head in concept_slices(sizes):
        offsets[head] -= sums[head].sum(axis=0) / counts[head].sum()
    return offsets


def _covariance(scatter: Floats, count: int, dimension: int) -> Floats:
    covariance: Floats = scatter / count
    if count < _ROWS_FOR_EXACT_ERASING * dimension:
        covariance = shrunk(covariance, count - 1, dimension)
    ridge = RIDGE * np.trace(covariance) / dimension
    return np.asarray(covariance + ridge * np.eye(len(covariance)))


def measure_erasure(
    trained: Sample,
    scales: ColumnScales,
    points: Floats,
    codes: Integers,
    groups: Integers | None,
    seed: int,
) -> Results:
    """Measure what a new probe still reads in held-out `points`, after each concept is erased.

    The eraser is fitted to the `trained` rows, and the `codes` are among their values. New probes
    are trained on each half of the points, and tested on the other.
    """
    space = trained.space
    held_out = _sample_unless_constant(scales.transform(points), space, codes, groups)
    folds = two_halves(held_out.canonical, seed) if held_out else []
    if not held_out or not folds:
        return note("Erasure is left out, as there are too few rows to train and test on")

    def accuracies(vectors: Floats) -> list[tuple[str, float, float, float, float]]:
        """Return each concept's balanced accuracy, so that guessing gets 1/n."""
        predicted = np.zeros_like(codes)
        sample = _sample_unless_constant(scales.transform(vectors), space, codes, groups)
        if sample:
            found = additive_predictions(sample, folds, range(len(space.names)))
            for fold, answers in zip(folds, found, strict=True):
                predicted[fold.test] = answers
        rows = []
        for name, answers, truth in zip(space.names, predicted.T, codes.T, strict=True):
            estimate = Estimate.of_mean(1.0 * (answers == truth), held_out.units, strata=truth)
            figures = estimate.widened(training_inflation()).row((0, 1))
            rows.append((name, *figures, 1 / len(np.unique(truth))))
        return rows

    eraser = Eraser.fit(trained, scales)
    untouched = accuracies(points)
    records = []
    for name, head, column in zip(space.names, concept_slices(space.sizes), codes.T, strict=True):
        methods = {
            "erase": accuracies(eraser.erase(points, head)),
            "subtract_means": accuracies(points - eraser.writers[head][column]),
            "none": untouched,
        }
        records += [(name, method, *row) for method, rows in methods.items() for row in rows]
    return Results({"erasure": pd.DataFrame(records, columns=_COLUMNS)})


def _sample_unless_constant(
    points: Floats, space: ConceptSpace, codes: Integers, groups: Integers | None
) -> Sample | None:
    if len(points) < 2:
        return None
    try:
        return Sample(points, space, codes, groups=groups)
    except CollapsedEmbeddings:
        return None
