"""Bring columns to one scale. Shrinking a covariance towards the identity assumes that."""

import numpy as np
from scipy.special import betainc, chdtri

from composcope.common.arrays import Floats, Integers
from composcope.concepts.design import means_by, one_hot
from composcope.evaluation.sample import Sample
from composcope.geometry.additive import AdditiveFit, Moments

ROWS_FOR_SCALES = 2048
# Columns within this factor of the median one keep their scale, so that a rotation of well-scaled
# embeddings changes nothing.
_ALIKE = 3
_LEAST_NOISE, _BY_LUCK = 1e-4, 1e-3


def some_of(rows: Integers) -> Integers:
    """Evenly spaced, and enough to judge a column's scale."""
    return rows[:: -(-len(rows) // ROWS_FOR_SCALES)]


def centres_and_spreads(sample: Sample) -> tuple[Floats, Floats]:
    """Each column's median, and the 95th percentile of the distances from it.

    Distances of 0 do not count, so a sparse column's spread is the size of its entries, however
    few they are. Only a constant column has a spread of 0.
    """
    columns = np.sort(np.ascontiguousarray(sample.stored(some_of(sample.order)).T))
    count = columns.shape[1]
    centres = columns[:, (count - 1) // 2].astype(float)
    distances = np.sort(np.abs(columns - centres[:, None]))
    zeros = (distances == 0).sum(axis=1)
    places = np.minimum(zeros + (0.95 * (count - 1 - zeros)).astype(int), count - 1)
    spreads = distances[np.arange(len(distances)), places]
    if (flat := spreads == 0).any():
        for block, _ in sample.stored_blocks():
            largest = np.abs(block[:, flat] - centres[flat]).max(axis=0)
            spreads[flat] = np.maximum(spreads[flat], largest)
    return centres, spreads


def noise_shares(points: Floats, sample: Sample, rows: Integers) -> Floats:
    """The share of each column's variance that the labels of these `rows` leave unexplained.

    A column that spreads widely because it carries a concept is not in other units. But to favour
    columns that fit by luck would give noise a score, so any that luck could explain gets 1.
    The `points` must be distances from the columns' medians.
    """
    filled = (points != 0).mean(axis=0)
    points = points - points.mean(axis=0)
    present, combination_of = np.unique_inverse(sample.combination_of[rows])
    if 4 * len(present) <= 3 * len(rows):
        fitted, rank = means_by(points, combination_of)[combination_of], len(present)
    else:
        codes, sizes = sample.codes[rows], sample.space.sizes
        fit = AdditiveFit(Moments.of([(points, codes)], sizes, np.empty((points.shape[1], 0))))
        fitted, rank = fit.intercept + one_hot(codes, sizes) @ fit.factors, fit.rank
    totals, residuals = (points**2).sum(axis=0), ((points - fitted) ** 2).sum(axis=0)
    shares = np.divide(residuals, totals, out=np.ones(len(totals)), where=totals > 0)
    shares = shares.clip(_LEAST_NOISE, 1)
    # An F test, in which a sparse column has only as much freedom as it has entries.
    luck = betainc(filled * (len(rows) - rank) / 2, filled * (rank - 1) / 2, shares)
    return np.where(luck < _BY_LUCK / len(shares), shares, 1)


def gains_for(spreads: Floats, rows: int) -> Floats:
    """What each column is multiplied by: 1 if it is like the others, and 0 if it is constant."""
    varies = spreads > 0
    typical = np.quantile(spreads[varies], 0.5, method="lower")
    gains = np.divide(typical, spreads, out=np.zeros(len(spreads)), where=varies)
    # In a handful of rows, some columns are narrow by luck.
    freedom = max(rows - 1, 1)
    by_luck = np.sqrt(freedom / chdtri(freedom, 1 - _BY_LUCK / len(spreads)))
    return np.where((gains >= 1 / _ALIKE) & (gains <= max(_ALIKE, by_luck)), 1, gains)
