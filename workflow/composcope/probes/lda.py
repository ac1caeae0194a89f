"""Shrinkage LDA, from sums over rows alone."""

from collections.abc import Sequence

import numpy as np

from composcope.common.arrays import Floats
from composcope.concepts.design import concept_slices
from composcope.probes.probe import Probe
from composcope.probes.spread import Spread

# In units of the mean variance. Below 1e-4 the residuals that choose between them are round-off.
SHRINKAGES = np.logspace(-4, 4, 33)


def fit_lda(
    spread: Spread, sums: Floats, counts: Floats, sizes: Sequence[int], dimension: int
) -> Probe:
    """Fit from each value's (Σnᵢ, d) sum of rows and its (Σnᵢ,) count. The rows may be
    given in a subspace of their `dimension` features.

    Each head is (Σ_within + γI)⁻¹(μⱼ − μ). The within-value covariance is the total one less a
    low-rank term, so one eigendecomposition serves every head and every γ.
    """
    offsets = (sums / counts[:, None] - spread.mean) @ spread.axes
    # Identical rows teach nothing, and any scale will do for them.
    shrinkages = SHRINKAGES * (float(spread.variances.sum()) / dimension or 1.0)
    weights, biases = [], []
    for head in concept_slices(sizes):
        priors = counts[head] / spread.count
        shrinkage = _cross_validated_shrinkage(spread, offsets[head], priors, shrinkages)
        solved = offsets[head] / (spread.variances + shrinkage)
        woodbury = np.eye(len(priors)) - (solved @ offsets[head].T) * priors
        rows = np.linalg.solve(woodbury, solved)
        weights.append(rows @ spread.axes.T)
        biases.append(np.log(priors) - (rows * offsets[head]).sum(axis=1) / 2)
    probe = Probe(np.vstack(weights), np.concatenate(biases), tuple(sizes))
    return probe.centred().shifted(spread.mean)


def _cross_validated_shrinkage(
    spread: Spread, offsets: Floats, priors: Floats, shrinkages: Floats
) -> float:
    """The γ with the least generalised cross-validation error in ridge regression on the labels."""
    shrunk = spread.variances + shrinkages[:, None]
    between = priors @ offsets**2
    explained = (between * (shrunk + shrinkages[:, None]) / shrunk**2).sum(axis=1)
    residual = np.maximum(len(priors) - 1 - explained, 0)
    freedom = spread.count - 1 - (spread.variances / shrunk).sum(axis=1)
    return float(shrinkages[np.argmin(residual / np.maximum(freedom, 1e-12) ** 2)])
