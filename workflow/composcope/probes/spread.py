"""The mean and principal axes of training rows, which both convex probes work in."""

from dataclasses import dataclass

import numpy as np

from composcope.common.arrays import Floats


@dataclass(frozen=True)
class Spread:
    """The covariance of `count` rows is `axes · diag(variances) · axesᵀ`, with (d, r) axes."""

    count: int
    mean: Floats
    variances: Floats
    axes: Floats

    @classmethod
    def from_sums(cls, count: int, total: Floats, scatter: Floats) -> "Spread":
        """From Σx and Σxxᵀ. The rows should be roughly centred, or the subtraction loses digits."""
        mean = total / count
        # Not SciPy's, whose own BLAS threads would compete with NumPy's.
        variances, axes = np.linalg.eigh(scatter / count - np.outer(mean, mean))
        return cls(count, mean, np.maximum(variances, 0), axes)

    @classmethod
    def from_rows(cls, rows: Floats) -> "Spread":
        mean = rows.mean(axis=0, dtype=np.float64)
        centred = rows - mean
        if len(rows) >= rows.shape[1]:
            about_mean = cls.from_sums(len(rows), np.zeros_like(mean), centred.T @ centred)
            return cls(len(rows), mean, about_mean.variances, about_mean.axes)
        squares, mixes = np.linalg.eigh(centred @ centred.T)
        kept = squares > 1e-11 * squares[-1]
        axes = centred.T @ (mixes[:, kept] / np.sqrt(squares[kept]))
        return cls(len(rows), mean, squares[kept] / len(rows), axes)
