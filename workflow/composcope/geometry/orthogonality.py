"""Angles between concept factors."""

import numpy as np

from composcope.arrays import Floats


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
