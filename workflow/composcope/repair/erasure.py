"""Erasing a concept, and what a new probe can still read afterwards."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.blocks import CollapsedEmbeddings
from composcope.core.crossval import additive_predictions
from composcope.core.design import concept_slices
from composcope.core.discriminants import shrunk
from composcope.core.folds import two_halves
from composcope.core.results import Results, note
from composcope.core.sample import Sample
from composcope.core.uncertainty import Estimate, training_inflation

# With fewer rows per dimension, the covariance that erasing whitens by is shrunk.
_ROWS_FOR_EXACT_ERASING = 4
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
    def fit(cls, sample: Sample) -> "Eraser":
        balanced, count = sample.balanced, sample.count
        moments, dimension = balanced.compact.total, balanced.dimension
        covariance: Floats = moments.scatter / count
        if count < _ROWS_FOR_EXACT_ERASING * dimension:
            covariance = shrunk(covariance, count - 1, dimension)
        covariance += 1e-9 * np.trace(covariance) / dimension * np.eye(len(covariance))
        counts = moments.gram.diagonal()[:, None]
        offsets = moments.sums / counts
        solved = np.linalg.solve(covariance, offsets.T).T
        readers = [
            np.linalg.pinv(solved[head] @ offsets[head].T, rtol=1e-9, hermitian=True) @ solved[head]
            for head in concept_slices(sample.space.sizes)
        ]
        sums = sample.moments_of(sample.reader.blocks(), np.empty((sample.dimension, 0))).sums
        in_own_units = sample.from_balanced(balanced.from_compact(np.vstack(readers)))
        return cls(sample.reader.mean, in_own_units, sums / counts)

    def erase(self, points: Floats, head: slice) -> Floats:
        return np.asarray(
            points - (points - self.centre) @ self.readers[head].T @ self.writers[head]
        )


def measure_erasure(
    trained: Sample, points: Floats, codes: Integers, groups: Integers | None, seed: int
) -> Results:
    """The eraser is fitted to `trained`. The other arguments are held-out rows, with codes among
    its values. New probes are trained on each half of those rows, and tested on the other."""
    space, eraser = trained.space, Eraser.fit(trained)
    try:
        held_out = Sample(points, space, codes, groups=groups) if len(points) > 1 else None
    except CollapsedEmbeddings:
        held_out = None
    if not (held_out and (folds := two_halves(held_out.canonical, seed))):
        return note("Erasure is left out, as there are too few rows to train and test on")
    concepts = range(len(space.names))

    def read(vectors: Floats) -> list[tuple[str, float, float, float, float]]:
        """Balanced accuracy, so that guessing gets 1/n."""
        predicted = np.zeros_like(codes)
        try:
            found = additive_predictions(Sample(vectors, space, codes), folds, concepts)
        except CollapsedEmbeddings:
            found = [np.zeros_like(codes[fold.test]) for fold in folds]
        for fold, answers in zip(folds, found, strict=True):
            predicted[fold.test] = answers
        rows = []
        for name, answers, truth in zip(space.names, predicted.T, codes.T, strict=True):
            estimate = Estimate.of_mean(1.0 * (answers == truth), held_out.units, truth)
            figures = estimate.widened(training_inflation()).row((0, 1))
            rows.append((name, *figures, 1 / len(np.unique(truth))))
        return rows

    records, untouched = [], read(points)
    for name, head, column in zip(space.names, concept_slices(space.sizes), codes.T, strict=True):
        methods = {
            "erase": read(eraser.erase(points, head)),
            "subtract_means": read(points - eraser.writers[head][column]),
            "none": untouched,
        }
        records += [(name, method, *row) for method, rows in methods.items() for row in rows]
    return Results({"erasure": pd.DataFrame(records, columns=_COLUMNS)})
