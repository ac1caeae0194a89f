"""The additive probe: LDA for a world in which the concepts are independent and uniform.

Rows are modelled as x = μ + Σ Uᵢ[value of concept i] + noise, with noise of covariance S. To the
head of concept i, the other concepts are noise too, with all their values equally likely:

    Cᵢ = S + Σ over j ≠ i of UⱼᵀUⱼ / nⱼ,    weights = Uᵢ Cᵢ⁻¹,    bias = −diag(Uᵢ Cᵢ⁻¹ Uᵢᵀ) / 2.

So it ignores which values met in training, which is the shortcut that logistic regression learns.
"""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solve_triangular

from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Floats, Mask
from composcope.core.design import concept_slices
from composcope.core.probe import NEVER, PrincipalAxes, Probe

# In units of the mean variance. It keeps S invertible for data without noise.
RIDGE = 1e-9


def shrinkage(trace: float, squares: float, freedom: float, dimension: int) -> float:
    """The identity's share in the OAS estimate, from a covariance's trace and sum of squares."""
    level, mean_square = trace / dimension, squares / dimension**2
    spread = (freedom + 1) * (mean_square - level**2 / dimension)
    return min((mean_square + level**2) / spread, 1.0) if spread > 0 else 1.0


def shrunk(covariance: Floats, freedom: float, dimension: int) -> Floats:
    """The OAS estimate of Chen et al., for `freedom` samples.

    The matrix may be given in a subspace of the `dimension` features that holds all of it.
    """
    level = np.trace(covariance) / dimension
    share = shrinkage(
        np.trace(covariance), float(np.vdot(covariance, covariance)), freedom, dimension
    )
    result = (1 - share) * covariance
    result[np.diag_indices_from(result)] += share * level
    return np.asarray(result)


def noise_covariance(residual: Floats, freedom: int, variance: float, dimension: int) -> Floats:
    """S, from the residuals' scatter matrix and the rows' total variance."""
    covariance = shrunk(residual / max(freedom, 1), freedom, dimension)
    level = variance / dimension if variance > 0 else 1.0
    covariance[np.diag_indices_from(covariance)] += RIDGE * level
    return covariance


def noise_root(fit: AdditiveFit, dimension: int) -> Floats:
    """The lower Cholesky factor of S."""
    freedom, variance = fit.count - fit.rank, fit.raw_total / fit.count
    return np.asarray(
        np.linalg.cholesky(noise_covariance(fit.residual(), freedom, variance, dimension))
    )


def additive_probe(
    fit: AdditiveFit,
    dimension: int,
    concepts: Sequence[int],
    jointly: bool = False,
    root: Floats | None = None,
) -> Probe:
    """Some concepts' heads. The fit may be in a subspace of the `dimension` features.

    If they are to be read `jointly`, none of them counts as noise to the others.
    """
    root = noise_root(fit, dimension) if root is None else root
    whitened = solve_triangular(root, fit.factors.T, lower=True, check_finite=False)
    heads, bias = additive_heads(whitened, fit.present, fit.sizes, concepts, jointly)
    weights = solve_triangular(root, heads, lower=True, trans="T", check_finite=False).T
    sizes = tuple(fit.sizes[concept] for concept in concepts)
    return Probe(weights, bias, sizes).shifted(fit.intercept)


def additive_heads(
    factors: Floats,
    present: Mask,
    sizes: Sequence[int],
    concepts: Sequence[int],
    jointly: bool = False,
) -> tuple[Floats, Floats]:
    """The (d, k) weights and the biases, from (d, Σnᵢ) factors in a space where S is the identity.
    By Woodbury's identity, only a matrix of the other concepts' values is inverted."""
    concept_of, inner = np.repeat(np.arange(len(sizes)), sizes), factors.T @ factors
    values = np.bincount(concept_of, present)[concept_of]
    weights, biases = [], []
    for concept in concepts:
        own = concept_of == concept
        others = ~(np.isin(concept_of, concepts) if jointly else own)
        rows = inner[others]
        mix = np.linalg.solve(rows[:, others] + np.diag(values[others]), rows[:, own])
        weights.append(factors[:, own] - factors[:, others] @ mix)
        biases.append(
            np.where(present[own], -(weights[-1] * factors[:, own]).sum(axis=0) / 2, NEVER)
        )
    return np.hstack(weights), np.concatenate(biases)


# Shrinkage LDA, from sums over rows alone.

# In units of the mean variance. Below 1e-4 the residuals that choose between them are round-off.
SHRINKAGES = np.logspace(-4, 4, 33)


def fit_lda(
    spread: PrincipalAxes, sums: Floats, counts: Floats, sizes: Sequence[int], dimension: int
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
    spread: PrincipalAxes, offsets: Floats, priors: Floats, shrinkages: Floats
) -> float:
    """The γ with the least generalised cross-validation error in ridge regression on the labels."""
    shrunk = spread.variances + shrinkages[:, None]
    between = priors @ offsets**2
    explained = (between * (shrunk + shrinkages[:, None]) / shrunk**2).sum(axis=1)
    residual = np.maximum(len(priors) - 1 - explained, 0)
    freedom = spread.count - 1 - (spread.variances / shrunk).sum(axis=1)
    return float(shrinkages[np.argmin(residual / np.maximum(freedom, 1e-12) ** 2)])
