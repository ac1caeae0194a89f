"""The additive probe: LDA for a world in which the concepts are independent and uniform.

Rows are modelled as x = μ + Σ Uᵢ[value of concept i] + noise, with noise of covariance S. To the
head of concept i, the other concepts are noise too, with all their values equally likely:

    Cᵢ = S + Σ over j ≠ i of UⱼᵀUⱼ / nⱼ,    weights = Uᵢ Cᵢ⁻¹,    bias = −diag(Uᵢ Cᵢ⁻¹ Uᵢᵀ) / 2.

So it ignores which values met in training, which is the shortcut that logistic regression learns.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.linalg import solve_triangular

from composcope.arrays import Floats
from composcope.concepts.design import concept_slices, gram_inverse
from composcope.probes.probe import Probe

# In units of the mean variance. It keeps S invertible for data without noise.
_RIDGE = 1e-9


@dataclass(frozen=True)
class Gaussian:
    """The model above: μ, the (Σnᵢ, d) centred factors U, and the shrunk S."""

    mean: Floats
    factors: Floats
    covariance: Floats
    sizes: tuple[int, ...]


def shrunk(covariance: Floats, freedom: float, dimension: int) -> Floats:
    """The OAS estimate of Chen et al., for `freedom` samples.

    The matrix may be given in a subspace of the `dimension` features that holds all of it.
    """
    level = np.trace(covariance) / dimension
    mean_square = np.vdot(covariance, covariance) / dimension**2
    spread = (freedom + 1) * (mean_square - level**2 / dimension)
    share = min((mean_square + level**2) / spread, 1.0) if spread > 0 else 1.0
    result = (1 - share) * covariance
    result[np.diag_indices_from(result)] += share * level
    return np.asarray(result)


def fit_gaussian(
    gram: Floats, sums: Floats, scatter: Floats, sizes: Sequence[int], dimension: int
) -> Gaussian:
    """From AᵀA, AᵀX and XᵀX, for the design A and roughly centred rows X."""
    counts = np.diag(gram)
    count = counts[: sizes[0]].sum()
    mean = sums[: sizes[0]].sum(axis=0) / count
    sums = sums - np.outer(counts, mean)
    inverse, rank = gram_inverse(gram)
    factors, freedom = inverse @ sums, count - rank
    explained = np.vstack([sums, count * mean]).T @ np.vstack([factors, mean])
    covariance = shrunk((scatter - explained) / max(freedom, 1), freedom, dimension)
    variance = (np.trace(scatter) / count - mean @ mean) / dimension
    covariance[np.diag_indices_from(covariance)] += _RIDGE * (variance if variance > 0 else 1.0)
    for rows in concept_slices(sizes):
        mean = mean + factors[rows].mean(axis=0)
        factors[rows] -= factors[rows].mean(axis=0)
    return Gaussian(mean, factors, covariance, tuple(sizes))


def additive_probe(model: Gaussian, concepts: Sequence[int] | None = None) -> Probe:
    """The heads of some concepts, by default of all."""
    # Whiten by S, and work in the span of the factors, where each Cᵢ is small.
    root = np.linalg.cholesky(model.covariance)
    basis, coordinates = np.linalg.qr(
        solve_triangular(root, model.factors.T, lower=True, check_finite=False)
    )
    heads = concept_slices(model.sizes)
    weighted = coordinates / np.sqrt(np.repeat(model.sizes, model.sizes))
    concepts = range(len(heads)) if concepts is None else concepts
    solved, biases = [], []
    for concept in concepts:
        own, others = coordinates[:, heads[concept]], np.delete(weighted, heads[concept], axis=1)
        solved.append(np.linalg.solve(np.eye(len(own)) + others @ others.T, own))
        biases.append(-(solved[-1] * own).sum(axis=0) / 2)
    weights = solve_triangular(
        root, basis @ np.hstack(solved), lower=True, trans="T", check_finite=False
    ).T
    sizes = tuple(model.sizes[concept] for concept in concepts)
    return Probe(weights, np.concatenate(biases), sizes).shifted(model.mean)
