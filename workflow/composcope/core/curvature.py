"""An approximate inverse Hessian of one softmax head, cheap enough to renew at every step.

For rows x (in principal axes, with a 1 appended) and predicted probabilities p, the Hessian is

    H = mean of (diag p − ppᵀ) ⊗ xxᵀ, plus the penalty.

1. Take the two means apart, as K-FAC does: H₀ = mean(diag p − ppᵀ) ⊗ mean(xxᵀ) + penalty. It is
   diagonal once the values are rotated to the eigenvectors of the first mean, so easy to invert.
2. H₀ is right along directions of x that p does not depend on, and far off along the few that it
   does depend on: those of the logits. Call the leading ones z, with loadings L = mean(zxᵀ).
3. Along those, compute the true curvature. Its excess over H₀ is the small matrix
   C = mean of (diag p − ppᵀ) ⊗ zzᵀ − mean(diag p − ppᵀ) ⊗ I, so that H ≈ H₀ + LᵀCL.
4. Invert by the Woodbury identity: H⁻¹ ≈ H₀⁻¹ − H₀⁻¹Lᵀ (I + C·LH₀⁻¹Lᵀ)⁻¹ C·LH₀⁻¹.
"""

from collections.abc import Callable

import numpy as np

from composcope.core.arrays import Floats, Integers

# These change the solver's speed, and not its optimum.
_ROWS = 2000
_MOST_EXACT = 160
_OWN_ROWS = 32

Preconditioner = Callable[[Floats], Floats]


def _block_diagonal(blocks: Floats) -> Floats:
    """Return a matrix with the (n, w, w) blocks along its diagonal."""
    count, width, _ = blocks.shape
    result = np.zeros((count, width, count, width))
    result[np.arange(count), :, np.arange(count), :] = blocks
    return result.reshape(count * width, -1)


def preconditioner(
    probabilities: Floats,
    logits: Floats,
    coefficients: Floats,
    variances: Floats,
    penalties: Floats,
    correct: bool,
) -> Preconditioner:
    """Return a function that applies roughly H⁻¹. Unless it is to `correct`, it applies H₀⁻¹.

    Probabilities and logits are (K, N). Coefficients are (K, r + 1), and the last is the bias.
    """
    size = len(coefficients)
    rows, weights = _uncertain_rows(probabilities)
    sampled = probabilities[:, rows].astype(np.float64)
    sampled /= sampled.sum(axis=0)

    # Step 1: H₀ is `diagonal`, in the `rotation` of the values.
    mean_curvature = np.diag(sampled @ weights) - sampled * weights @ sampled.T
    curvatures, rotation = np.linalg.eigh(mean_curvature)
    curvatures = np.maximum(curvatures, 1e-9)
    diagonal = np.outer(curvatures, variances) + penalties

    def apply_uncorrected(vector: Floats) -> Floats:
        return np.asarray(rotation @ (rotation.T @ vector / diagonal))

    if not correct:
        return apply_uncorrected

    # Step 2: z has the leading components of the logits, and a 1.
    whitening = _logit_whitening(coefficients, variances)
    if not len(whitening):
        return apply_uncorrected
    z = np.vstack([whitening @ (logits[:, rows] - coefficients[:, -1:]), np.ones(len(rows))])
    width = len(z)
    loadings = np.zeros((width, len(variances)))
    loadings[:-1, :-1] = whitening @ coefficients[:, :-1] * variances[:-1]
    loadings[-1, -1] = 1

    # Step 3. The first eigenvector adds one number to all logits, so it has no curvature.
    rotate_both = np.kron(rotation, np.eye(width))
    excess = (rotate_both.T @ _true_curvature(sampled, z, weights) @ rotate_both)[width:, width:]
    excess -= np.diag(np.repeat(curvatures[1:], width) * (1 - 1e-6))

    # Step 4. LH₀⁻¹Lᵀ has one block for each rotated value.
    blocks = _block_diagonal(loadings / diagonal[1:, None, :] @ loadings.T)
    woodbury = np.linalg.solve(np.eye(len(excess)) + excess @ blocks, excess)

    def apply(vector: Floats) -> Floats:
        result = rotation.T @ vector / diagonal
        amounts = woodbury @ (result[1:] @ loadings.T).ravel()
        result[1:] -= amounts.reshape(size - 1, width) @ loadings / diagonal[1:]
        return np.asarray(rotation @ result)

    return apply


def suits_own_rows(size: int, rows: int) -> bool:
    """Say whether values have few rows each, or are too many for the correction of steps 2 to 4."""
    return rows <= _OWN_ROWS * size or size > _MOST_EXACT / 2


def by_own_rows(
    probabilities: Floats, codes: Integers, inputs: Floats, variances: Floats, penalties: Floats
) -> Preconditioner:
    """Return a preconditioner for a head of many values.

    A value's weights are curved most along its own few rows. So each value gets a block of its
    own: its most doubtful rows exactly, and all others as a multiple of the inputs' covariance.
    The Woodbury identity inverts the blocks.
    """
    size, count = probabilities.shape
    likelihoods = probabilities[codes, np.arange(count)]
    curvatures = likelihoods * (1 - likelihoods)

    # Rank each value's rows by their curvature, and keep the first `width`.
    order = np.lexsort([-curvatures, codes])
    counts = np.bincount(codes, minlength=size)
    places = np.arange(count) - np.repeat(np.cumsum(counts) - counts, counts)
    width = min(counts.max(), _OWN_ROWS)
    kept = places < width
    rows = order[kept]
    places = places[kept]

    total_curvature = np.einsum("ij,ij->i", probabilities, 1 - probabilities)
    kept_curvature = np.bincount(codes[rows], curvatures[rows], size)
    other_curvature = np.maximum(total_curvature - kept_curvature, 1e-3 * total_curvature)
    diagonal = other_curvature[:, None] / count * variances + penalties + 1e-9
    scales = (diagonal**-0.5).astype(np.float32)

    exact = np.zeros((size, width, inputs.shape[1]), dtype=np.float32)
    exact[codes[rows], places] = inputs[rows] * np.sqrt(curvatures[rows, None] / count)
    exact *= scales[:, None]
    inverse = np.linalg.inv(np.eye(width) * 1.001 + exact @ exact.mT).astype(np.float32)

    def apply(vector: Floats) -> Floats:
        scaled = (vector * scales)[..., None]
        correction = exact.mT @ (inverse @ (exact @ scaled))
        result = (scaled - correction)[..., 0] * scales
        return np.asarray(result - result.mean(axis=0))

    return apply


def newton_step(
    probabilities: Floats, inputs: Floats, penalties: Floats, gradient: Floats
) -> Floats:
    """Return H⁻¹ · gradient with the exact H, for (K, N) probabilities and (N, r + 1) inputs."""
    size, count = probabilities.shape
    exact = probabilities.astype(np.float64)
    hessian = _true_curvature(exact / exact.sum(axis=0), inputs.T, np.full(count, 1 / count))
    # Adding one number to all biases changes nothing, so H needs a trace of curvature there.
    hessian[np.diag_indices_from(hessian)] += np.tile(penalties + 1e-9, size)
    return np.linalg.solve(hessian, gradient.ravel()).reshape(gradient.shape).astype(gradient.dtype)


def _logit_whitening(coefficients: Floats, variances: Floats) -> Floats:
    """Return rows that turn centred logits into their leading components, at unit variance."""
    covariance = coefficients[:, :-1] * variances[:-1].astype(float) @ coefficients[:, :-1].T
    eigenvalues, components = np.linalg.eigh(covariance)
    most = max(0, _MOST_EXACT // len(coefficients) - 1)
    kept = np.flatnonzero(eigenvalues > 1e-6 * eigenvalues[-1])[::-1][:most]
    return np.asarray(components[:, kept].T / np.sqrt(eigenvalues[kept, None]))


def _true_curvature(probabilities: Floats, z: Floats, weights: Floats) -> Floats:
    """Return the weighted mean of (diag p − ppᵀ) ⊗ zzᵀ."""
    size = len(probabilities)
    width = len(z)
    weighted = z * np.sqrt(weights)
    products = (probabilities[:, None] * weighted).reshape(size * width, -1)
    of_diagonal = (products @ weighted.T).reshape(size, width, width)
    return np.asarray(_block_diagonal(of_diagonal) - products @ products.T)


def _uncertain_rows(probabilities: Floats) -> tuple[Integers, Floats]:
    """Return rows and weights for estimating a mean over all rows.

    Those that the head is sure of add no curvature, so rows are taken by its uncertainty.
    """
    count = probabilities.shape[1]
    if count <= _ROWS:
        return np.arange(count), np.full(count, 1 / count)
    uncertainty = 1 + 1e-6 - probabilities.max(axis=0).astype(np.float64)
    cumulative = uncertainty.cumsum()
    rows = np.searchsorted(cumulative, (np.arange(_ROWS) + 0.5) / _ROWS * cumulative[-1])
    return rows, cumulative[-1] / (uncertainty[rows] * _ROWS * count)
