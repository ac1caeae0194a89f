"""Angles between concept factors."""

from collections.abc import Sequence

import numpy as np

from composcope.common.arrays import Floats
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


def cosine_between_halves(first: Sequence[Floats], second: Sequence[Floats]) -> float:
    """The mean |cos| between two concepts' factors, each fitted on two independent halves.

    Every inner product is taken across the halves, so that noise adds nothing to a length.
    """
    lengths = [np.einsum("ij,ij->i", *halves) for halves in (first, second)]
    dots = (first[0] @ second[1].T + first[1] @ second[0].T) / 2
    usable = np.outer(lengths[0] > 0, lengths[1] > 0)
    if not usable.any():
        return np.nan
    cosines = np.abs(dots[usable]) / np.sqrt(np.outer(*lengths)[usable])
    return float(np.minimum(cosines, 1).mean())
