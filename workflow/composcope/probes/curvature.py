"""An approximate inverse Hessian of one softmax head, cheap enough to renew at every step.

The Hessian is the mean of (diag p − ppᵀ) ⊗ xxᵀ. Taking the two means apart gives a Kronecker
product, which is diagonal in the principal axes of both. That is right along directions that the
predictions do not depend on, and far off along the few that they do. So those, the directions of
the logits, get their true curvature, through a low-rank correction.
"""

from collections.abc import Callable

import numpy as np

from composcope.arrays import Floats, Integers

_ROWS = 2000
_MOST_EXACT = 160

Preconditioner = Callable[[Floats], Floats]


def preconditioner(
    probabilities: Floats,
    logits: Floats,
    coefficients: Floats,
    variances: Floats,
    penalties: Floats,
    correct: bool,
) -> Preconditioner:
    """For (K, N) probabilities and logits, and (K, r + 1) coefficients whose last is the bias."""
    size = len(coefficients)
    rows, weights = _uncertain_rows(probabilities)
    chances = probabilities[:, rows].astype(np.float64)
    chances /= chances.sum(axis=0)
    strengths, basis = np.linalg.eigh(np.diag(chances @ weights) - chances * weights @ chances.T)
    strengths = np.maximum(strengths, 1e-9)
    diagonal = np.outer(strengths, variances) + penalties
    spreads, mixes = np.linalg.eigh(coefficients[:, :-1] * variances[:-1] @ coefficients[:, :-1].T)
    kept = np.flatnonzero(spreads > 1e-6 * spreads[-1])[::-1][: max(0, _MOST_EXACT // size - 1)]
    if not (correct and len(kept)):
        return lambda vector: basis @ (basis.T @ vector / diagonal)

    # The logits' leading components, with unit variance, and the constant.
    whitening = mixes[:, kept].T / np.sqrt(spreads[kept, None])
    inputs = np.vstack([whitening @ (logits[:, rows] - coefficients[:, -1:]), np.ones(len(rows))])
    width = len(inputs)
    loadings = np.zeros((width, len(variances)))
    loadings[:-1, :-1], loadings[-1, -1] = whitening @ coefficients[:, :-1] * variances[:-1], 1

    crossed = (chances[:, None] * (inputs * np.sqrt(weights))).reshape(size * width, -1)
    exact = -(crossed @ crossed.T).reshape(size, width, size, width)
    own = np.arange(size)
    exact[own, :, own, :] += (crossed @ (inputs * np.sqrt(weights)).T).reshape(size, width, width)
    turn = np.kron(basis, np.eye(width))
    # The first eigenvector adds one number to all logits. It has no curvature, and needs no fix.
    change = (turn.T @ exact.reshape(size * width, -1) @ turn)[width:, width:]
    change -= np.diag(np.repeat(strengths[1:], width) * (1 - 1e-6))
    scaled = loadings / diagonal[1:, None, :]
    overlap = np.zeros((size - 1, width, size - 1, width))
    overlap[own[:-1], :, own[:-1], :] = scaled @ loadings.T
    woodbury = np.linalg.solve(np.eye(len(change)) + change @ overlap.reshape(change.shape), change)

    def apply(vector: Floats) -> Floats:
        result = basis.T @ vector / diagonal
        amounts = woodbury @ (result[1:] @ loadings.T).ravel()
        result[1:] -= amounts.reshape(size - 1, width) @ loadings / diagonal[1:]
        return np.asarray(basis @ result)

    return apply


def _uncertain_rows(probabilities: Floats) -> tuple[Integers, Floats]:
    """Rows and weights for estimating a mean over all rows. Those that the head is sure of add
    no curvature, so rows are taken in proportion to its doubt."""
    count = probabilities.shape[1]
    if count <= _ROWS:
        return np.arange(count), np.full(count, 1 / count)
    doubt = 1 + 1e-6 - probabilities.max(axis=0).astype(np.float64)
    total = doubt.cumsum()
    rows = np.searchsorted(total, (np.arange(_ROWS) + 0.5) / _ROWS * total[-1])
    return rows, total[-1] / (doubt[rows] * _ROWS * count)
