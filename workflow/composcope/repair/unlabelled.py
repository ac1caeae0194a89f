"""Let rows without labels show where the combinations really lie.

Each row of the pool belongs to every cell by its weights. The cells' means are drawn towards their
additive fit, a row's nearness to them is added to its score, and that gives it new weights.
"""

import numpy as np
from scipy.linalg import solve_triangular
from scipy.special import softmax

from composcope.core.arrays import Floats, Integers
from composcope.core.design import full_grid, gram_inverse, one_hot
from composcope.core.discriminants import noise_covariance
from composcope.repair.readout import Joint, Readout
from composcope.repair.tuning import confidence, factor_for

# With fewer, the means follow the pool's noise, and accuracy falls.
ROWS_PER_CELL = 5
# The weights have settled by then. The covariance is computed at the start and half way.
_ROUNDS = 12
# A cell's additive mean counts as much as this many rows.
_PRIOR_ROWS = 3
# The distances share their rows with the readout's scores, so they count only in part.
_TRUST = 0.25


def as_one(readout: Readout) -> Joint:
    """Its joints together, with the concepts in their order."""
    joints = readout.joints
    picked = [*zip(joints, full_grid([len(joint.bias) for joint in joints]).T, strict=True)]
    starts = np.cumsum([0, *(len(joint.weights) for joint in joints[:-1])])
    order = np.argsort([concept for joint in joints for concept in joint.concepts])
    return Joint(
        tuple(range(len(order))),
        np.hstack([joint.combinations[rows] for joint, rows in picked])[:, order],
        np.hstack([j.uses[rows] + start for (j, rows), start in zip(picked, starts, strict=True)]),
        np.vstack([joint.weights for joint in joints]),
        np.sum([joint.bias[rows] for joint, rows in picked], axis=0),
    )


def adapted(joint: Joint, points: Floats, codes: Integers, pool: Floats) -> Joint:
    """With one more row of weights for each cell. The labelled `points` must be centred."""
    start, cells, dimension = joint.scores(pool), joint.combinations, points.shape[1]
    index_of = {tuple(cell): index for index, cell in enumerate(cells.tolist())}
    cell_of = np.array([index_of[*row] for row in codes.tolist()])
    basis = None
    if len(points) + len(pool) < dimension:
        basis = np.linalg.qr(np.vstack([points, pool]).T)[0]
        points, pool = points @ basis, pool @ basis
    counts = np.bincount(cell_of, minlength=len(cells))
    sums = one_hot(cell_of[:, None], [len(cells)]).T @ points
    scatter, design = points.T @ points + pool.T @ pool, one_hot(cells, joint.sizes).toarray()
    count, weights = len(points) + len(pool), softmax(start, axis=1)
    for turn in range(_ROUNDS):
        masses, totals = counts + weights.sum(axis=0), sums + weights.T @ pool
        if turn % (_ROUNDS // 2) == 0:
            within = scatter - totals.T @ (totals / np.maximum(masses, 1e-9)[:, None])
            freedom = max(count - len(cells), 1)
            covariance = noise_covariance(within, freedom, np.trace(scatter) / count, dimension)
            root = np.linalg.cholesky(covariance)
            whitening = solve_triangular(root, np.eye(len(root)), lower=True).T
            whitened = pool @ whitening
            squares = np.vecdot(whitened, whitened)[:, None]
            residuals = (points - (sums / np.maximum(counts, 1)[:, None])[cell_of]) @ whitening
            noise = np.vdot(residuals, residuals) / max(len(points) - (counts > 0).sum(), 1)
        # Each cell's mean is `mixing` times the cells' sums, and so a weighted sum of rows.
        inverse = 1 / (masses + _PRIOR_ROWS)
        additive = design @ gram_inverse((design.T * masses * inverse) @ design)[0] @ design.T
        mixing = inverse[:, None] * (np.eye(len(cells)) + _PRIOR_ROWS * additive * inverse)
        means, shares = mixing @ totals @ whitening, weights @ mixing.T
        # Noise lengthens the mean of few rows, which would starve their cell.
        lengths = np.vecdot(means, means) - noise * (mixing**2 @ counts + (shares**2).sum(axis=0))
        dots = whitened @ means.T
        # A row of the pool must not attract itself.
        own = shares * (dots - squares) - shares**2 * (squares + noise) / 2
        weights = softmax(start + _TRUST * (dots - lengths / 2 + own), axis=1)
    readers = _TRUST * means @ whitening.T
    result = Joint(
        joint.concepts,
        cells,
        np.c_[joint.uses, len(joint.weights) + np.arange(len(cells))],
        np.vstack([joint.weights, readers if basis is None else readers @ basis.T]),
        joint.bias - _TRUST * lengths / 2,
    )
    # No label says how much surer it may be, so it stays as sure as it was.
    scores = start + _TRUST * (dots - lengths / 2)
    return result.scaled(factor_for(confidence(start, cells), scores, cells, None))
