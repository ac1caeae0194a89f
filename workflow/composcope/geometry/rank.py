"""The dimension of one concept's factors."""

import numpy as np

from composcope.common.arrays import Floats


def principal_components(centred: Floats) -> tuple[Floats, Floats]:
    """Of (n, k) centred rows: each component's share of the variance, and the (k, r) axes."""
    _, singular, right = np.linalg.svd(centred, full_matrices=False)
    # A component's sign is arbitrary: fix it, so that pictures do not flip between machines.
    scores = centred @ right.T
    signs = np.where(np.arange(len(centred)) @ scores < 0, -1.0, 1.0)
    return singular**2 / ((singular**2).sum() or 1.0), right.T * signs


def rank95(shares: Floats) -> int:
    """The fewest components that reach 95% of the variance."""
    return int(np.searchsorted(np.cumsum(shares), 0.95 - 1e-12)) + 1 if shares.any() else 0
