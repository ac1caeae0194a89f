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


def shrinkage(trace: float, squares: float, degrees_of_freedom: float, dimension: int) -> float:
    """Return the identity's share in the OAS estimate.

    It needs only the covariance's `trace` and the sum of the `squares` of its entries.
    """
    mean_variance = trace / dimension
    mean_square = squares / dimension**2
    numerator = mean_square + mean_variance**2
    denominator = (degrees_of_freedom + 1) * (mean_square - mean_variance**2 / dimension)
    return min(numerator / denominator, 1.0) if denominator > 0 else 1.0


def shrunk(covariance: Floats, degrees_of_freedom: float, dimension: int) -> Floats:
    """Return the OAS estimate of Chen et al., for `degrees_of_freedom` samples.

    The matrix may be given in a subspace of the `dimension` features that holds all of it.
    """
    trace = np.trace(covariance)
    squares = float(np.vdot(covariance, covariance))
    share = shrinkage(trace, squares, degrees_of_freedom, dimension)
    mean_variance = trace / dimension
    result = (1 - share) * covariance
    result[np.diag_indices_from(result)] += share * mean_variance
    return np.asarray(result)


def noise_covariance(
    residual: Floats, degrees_of_freedom: int, variance: float, dimension: int
) -> Floats:
    """Return S, from the residuals' scatter matrix and the rows' total variance."""
    covariance = shrunk(residual / max(degrees_of_freedom, 1), degrees_of_freedom, dimension)
    mean_variance = variance / dimension if variance > 0 else 1.0
    covariance[np.diag_indices_from(covariance)] += RIDGE * mean_variance
    return covariance


def noise_root(fit: AdditiveFit, dimension: int) -> Floats:
    """Return the lower Cholesky factor of S."""
    degrees_of_freedom = fit.count - fit.rank
    variance = fit.raw_total / fit.count
    covariance = noise_covariance(fit.residual(), degrees_of_freedom, variance, dimension)
    return np.asarray(np.linalg.cholesky(covariance))


def additive_probe(
    fit: AdditiveFit,
    dimension: int,
    concepts: Sequence[int],
    jointly: bool = False,
    root: Floats | None = None,
) -> Probe:
    """Return some concepts' heads. The fit may be in a subspace of the `dimension` features.

    If they are to be read `jointly`, none of them counts as noise to the others.
    """
    if root is None:
        root = noise_root(fit, dimension)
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
    """Return the (d, k) weights and the biases, from (d, Σnᵢ) factors where S is the identity.

    By Woodbury's identity, only a matrix of the other concepts' values is inverted.
    """
    concept_of = np.repeat(np.arange(len(sizes)), sizes)
    gram = factors.T @ factors
    # nⱼ for each value: how many values of its concept are present.
    value_counts = np.bincount(concept_of, present)[concept_of]
    weights = []
    biases = []
    for concept in concepts:
        target = concept_of == concept
        nuisance = ~np.isin(concept_of, concepts) if jointly else ~target
        rows = gram[nuisance]
        penalised_gram = rows[:, nuisance] + np.diag(value_counts[nuisance])
        overlap = np.linalg.solve(penalised_gram, rows[:, target])
        head = factors[:, target] - factors[:, nuisance] @ overlap
        bias = -(head * factors[:, target]).sum(axis=0) / 2
        weights.append(head)
        biases.append(np.where(present[target], bias, NEVER))
    return np.hstack(weights), np.concatenate(biases)


# Shrinkage LDA, from sums over rows alone.

# In units of the mean variance. Below 1e-4 the residuals that choose between them are round-off.
SHRINKAGES = np.logspace(-4, 4, 33)


def fit_lda(
    principal: PrincipalAxes, sums: Floats, counts: Floats, sizes: Sequence[int], dimension: int
) -> Probe:
    """Fit from each value's (Σnᵢ, d) sum of rows and its (Σnᵢ,) count.

    Each head is (Σ_within + γI)⁻¹(μⱼ − μ). The within-value covariance is the total one less a
    low-rank term, so one eigendecomposition serves every head and every γ.
    The rows may be given in a subspace of their `dimension` features.
    """
    offsets = (sums / counts[:, None] - principal.mean) @ principal.axes
    # Identical rows teach nothing, and any scale will do for them.
    mean_variance = float(principal.variances.sum()) / dimension or 1.0
    shrinkages = SHRINKAGES * mean_variance
    weights = []
    biases = []
    for head in concept_slices(sizes):
        priors = counts[head] / principal.count
        gamma = _cross_validated_shrinkage(principal, offsets[head], priors, shrinkages)
        solved = offsets[head] / (principal.variances + gamma)
        woodbury = np.eye(len(priors)) - (solved @ offsets[head].T) * priors
        rows = np.linalg.solve(woodbury, solved)
        weights.append(rows @ principal.axes.T)
        biases.append(np.log(priors) - (rows * offsets[head]).sum(axis=1) / 2)
    probe = Probe(np.vstack(weights), np.concatenate(biases), tuple(sizes))
    return probe.centred().shifted(principal.mean)


def _cross_validated_shrinkage(
    principal: PrincipalAxes, offsets: Floats, priors: Floats, shrinkages: Floats
) -> float:
    """Return the γ with the least generalised cross-validation (GCV) error.

    The error is that of ridge regression on the labels.
    """
    ridged = principal.variances + shrinkages[:, None]
    between = priors @ offsets**2
    explained = (between * (ridged + shrinkages[:, None]) / ridged**2).sum(axis=1)
    residual = np.maximum(len(priors) - 1 - explained, 0)
    degrees_of_freedom = principal.count - 1 - (principal.variances / ridged).sum(axis=1)
    errors = residual / np.maximum(degrees_of_freedom, 1e-12) ** 2
    return float(shrinkages[np.argmin(errors)])
