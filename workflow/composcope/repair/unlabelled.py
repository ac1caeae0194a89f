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
from composcope.core.folds import FOLDS
from composcope.core.transforms import Span
from composcope.repair.readout import Joint, Readout
from composcope.repair.temperature import confidence, factor_for_confidence

# With fewer, the means follow the pool's noise, and accuracy falls.
ROWS_PER_CELL = 5
# The weights have settled by then. The covariance is computed at the start and half way.
_ROUNDS = 12
# A cell's additive mean counts as much as this many rows.
_PRIOR_ROWS = 3
# The distances share their rows with the readout's scores, so they count only in part.
_TRUST = 0.25


def as_one(readout: Readout) -> Joint:
    """Return one joint over the combinations of all concepts, in their own order."""
    choices = full_grid([len(joint.bias) for joint in readout.joints])
    combinations, uses, bias = [], [], np.zeros(len(choices))
    first_weight = 0
    for joint, chosen in zip(readout.joints, choices.T, strict=True):
        combinations.append(joint.combinations[chosen])
        uses.append(joint.uses[chosen] + first_weight)
        bias += joint.bias[chosen]
        first_weight += len(joint.weights)
    order = np.argsort([concept for joint in readout.joints for concept in joint.concepts])
    weights = np.vstack([joint.weights for joint in readout.joints])
    concepts = tuple(range(len(order)))
    return Joint(concepts, np.hstack(combinations)[:, order], np.hstack(uses), weights, bias)


def adapted(joint: Joint, points: Floats, codes: Integers, pool: Floats) -> Joint:
    """Return the joint with one more row of weights for each cell. All points must be centred.

    No label says how much surer it may be, so it stays as sure as it was. That is measured on a
    quarter of the pool, by a trial that is adapted to the rest.
    """
    held_out = np.random.default_rng(0).permutation(len(pool)) % FOLDS == 0
    trial = _with_cell_means(joint, points, codes, pool[~held_out])
    before = confidence(joint.scores(pool[held_out]), joint.combinations)
    factor = factor_for_confidence(before, trial.scores(pool[held_out]), joint.combinations)
    return _with_cell_means(joint, points, codes, pool).scaled(factor)


def _with_cell_means(joint: Joint, points: Floats, codes: Integers, pool: Floats) -> Joint:
    """Run expectation-maximisation, and add each cell's log-likelihood to the joint's scores."""
    start = joint.scores(pool)
    cells = _Cells(joint, points, codes, pool)
    memberships = softmax(start, axis=1)
    for turn in range(_ROUNDS):
        if turn % (_ROUNDS // 2) == 0:
            cells.fit_noise(memberships)
        log_likelihoods = cells.fit_means(memberships)
        memberships = softmax(start + _TRUST * log_likelihoods, axis=1)

    readers = cells.span.inverse_transform(_TRUST * cells.means @ cells.whitening.T)
    new_uses = len(joint.weights) + np.arange(len(readers))
    return Joint(
        joint.concepts,
        joint.combinations,
        np.column_stack([joint.uses, new_uses]),
        np.vstack([joint.weights, readers]),
        joint.bias - _TRUST * cells.squared_lengths / 2,
    )


class _Cells:
    """The cells' `means`, from labelled rows and a pool, in coordinates with white noise."""

    whitening: Floats
    means: Floats
    squared_lengths: Floats

    def __init__(self, joint: Joint, points: Floats, codes: Integers, pool: Floats) -> None:
        self._dimension = points.shape[1]
        self._count = len(points) + len(pool)
        is_wide = self._count < self._dimension
        self.span = Span(np.linalg.qr(np.vstack([points, pool]).T).Q if is_wide else None)
        points = self.span.transform(points)
        self._pool = self.span.transform(pool)
        self._scatter = points.T @ points + self._pool.T @ self._pool
        self._design = one_hot(joint.combinations, joint.sizes).toarray()

        index_of = {tuple(cell): index for index, cell in enumerate(joint.combinations.tolist())}
        cell_of = np.array([index_of[tuple(row)] for row in codes.tolist()])
        self._labelled_counts = np.bincount(cell_of, minlength=len(index_of))
        self._labelled_sums = one_hot(cell_of[:, None], [len(index_of)]).T @ points
        labelled_means = self._labelled_sums / np.maximum(self._labelled_counts, 1)[:, None]
        self._labelled_residuals = points - labelled_means[cell_of]

    def fit_noise(self, memberships: Floats) -> None:
        """Estimate the covariance within cells, given the pool's (rows, cells) `memberships`."""
        counts, sums = self._counts_and_sums(memberships)
        within = self._scatter - sums.T @ (sums / np.maximum(counts, 1e-9)[:, None])
        freedom = max(self._count - len(counts), 1)
        variance = np.trace(self._scatter) / self._count
        root = np.linalg.cholesky(noise_covariance(within, freedom, variance, self._dimension))
        self.whitening = solve_triangular(root, np.eye(len(root)), lower=True).T
        self._whitened_pool = self._pool @ self.whitening

        residuals = self._labelled_residuals @ self.whitening
        labelled_freedom = max(len(residuals) - (self._labelled_counts > 0).sum(), 1)
        self._squared_noise = np.vdot(residuals, residuals) / labelled_freedom

    def fit_means(self, memberships: Floats) -> Floats:
        """Estimate the means, and return the log-likelihood of each pool row under each."""
        counts, sums = self._counts_and_sums(memberships)
        # Each cell's mean is `mixing` times the cells' sums, and so a weighted sum of rows.
        inverse = 1 / (counts + _PRIOR_ROWS)
        gram = (self._design.T * counts * inverse) @ self._design
        additive = self._design @ gram_inverse(gram)[0] @ self._design.T
        mixing = inverse[:, None] * (np.eye(len(counts)) + _PRIOR_ROWS * additive * inverse)
        self.means = mixing @ sums @ self.whitening
        shares = memberships @ mixing.T  # Of each pool row in each mean.

        # Noise lengthens the mean of few rows, which would starve their cell.
        noise_weights = mixing**2 @ self._labelled_counts + (shares**2).sum(axis=0)
        squares = np.vecdot(self.means, self.means)
        self.squared_lengths = squares - self._squared_noise * noise_weights

        # A row of the pool must not attract itself, so its own share is taken out of each mean.
        dots = self._whitened_pool @ self.means.T
        own = np.vecdot(self._whitened_pool, self._whitened_pool)[:, None]
        without_own = shares * (dots - own) - shares**2 * (own + self._squared_noise) / 2
        return np.asarray(dots - self.squared_lengths / 2 + without_own)

    def _counts_and_sums(self, memberships: Floats) -> tuple[Floats, Floats]:
        counts = self._labelled_counts + memberships.sum(axis=0)
        return counts, self._labelled_sums + memberships.T @ self._pool
