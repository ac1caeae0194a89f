"""Angles between concept factors."""

import numpy as np

from composcope.arrays import Floats
from composcope.geometry.rank import principal_components, rank95


def directions(vectors: Floats, negligible: float) -> Floats:
    """Unit rows, leaving out those no longer than `negligible`: they have no direction."""
    lengths = np.linalg.norm(vectors, axis=1)
    kept = lengths > negligible
    return np.asarray(vectors[kept] / lengths[kept, None])


def cosines_within(units: Floats) -> Floats:
    """|cos| of every two distinct unit rows."""
    return np.asarray(np.abs(units @ units.T)[np.triu_indices(len(units), k=1)])


def cosines_across(first: Floats, second: Floats) -> Floats:
    """|cos| of every unit row of one set with every one of the other."""
    return np.abs(first @ second.T).ravel()


def differences(factors: Floats, most: int = 2000) -> Floats:
    """uₐ − u_b for every two values, or for a fixed sample of them where there are very many."""
    first, second = np.triu_indices(len(factors), k=1)
    kept = np.random.default_rng(0).permutation(len(first))[:most]
    return np.asarray(factors[first[kept]] - factors[second[kept]])


def principal_angles(first: Floats, second: Floats) -> Floats:
    """In degrees, rising, between two concepts' subspaces: the components that hold 95% of each."""
    bases = []
    for factors in (first, second):
        shares, axes = principal_components(factors)
        bases.append(axes[:, : rank95(shares)])
    cosines = np.linalg.svd(bases[0].T @ bases[1], compute_uv=False)
    return np.asarray(np.degrees(np.arccos(np.clip(cosines, 0, 1))))
