"""Two published ways to score a pair of values from means alone, for the benchmark."""

from collections.abc import Sequence

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import full_grid, means_by, one_hot
from composcope.core.probe import NEVER, Probe
from composcope.repair.readout import CellScores, Joint


def _marginal_means(points: Floats, codes: Integers, sizes: Sequence[int]) -> Probe:
    """Return each value's mean point, and a bias that rules out the values that do not occur."""
    design = one_hot(codes, sizes)
    counts = design.sum(axis=0)
    means = design.T @ points / np.maximum(counts, 1)[:, None]
    return Probe(means, np.where(counts > 0, 0, NEVER), tuple(sizes))


def sums_of(heads: Probe) -> CellScores:
    """Score each cell of two concepts by the sum of its two values' logits."""
    return Joint.of((0, 1), full_grid(heads.sizes), heads).scores


def ideal_words(units: Floats, codes: Integers, sizes: Sequence[int]) -> CellScores:
    """Trager et al.: the dot product with the mean plus two marginal means. The mean cancels.

    Each pair of values counts once, however many images it has.
    """
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    means = means_by(units, cell_of)
    return sums_of(_marginal_means(means - means.mean(axis=0), cells, sizes))


def geodesic(units: Floats, codes: Integers, sizes: Sequence[int]) -> CellScores:
    """Berasi et al.: ideal words in the tangent space at the intrinsic mean, mapped to the
    sphere."""
    cells, cell_of = np.unique(codes, axis=0, return_inverse=True)
    weights = 1 / np.bincount(cell_of)[cell_of] / len(cells)
    centre = _intrinsic_mean(units, weights)
    cosines, stretches = _towards(centre, units)
    tangents = means_by(units * stretches[:, None], cell_of) - np.outer(
        means_by((cosines * stretches)[:, None], cell_of), centre
    )
    factors = _marginal_means(tangents, cells, sizes)
    first, second = factors.heads
    squares = (first**2).sum(axis=1)[:, None] + (second**2).sum(axis=1) + 2 * first @ second.T
    # The exponential map takes a sum of tangents, of length θ, to cos θ · centre + sin θ / θ · sum.
    angles = np.sqrt(np.maximum(squares, 0)).ravel()
    along_sum = np.sinc(angles / np.pi)
    along_centre = np.cos(angles)
    sums = sums_of(factors)
    return lambda points: sums(points) * along_sum + np.outer(points @ centre, along_centre)


def _intrinsic_mean(units: Floats, weights: Floats) -> Floats:
    """Walk along the sphere by the weighted mean of the tangents, until that vanishes."""
    centre = weights @ units
    for _ in range(50):
        centre = centre / (np.linalg.norm(centre) or 1)
        cosines, stretches = _towards(centre, units)
        step = (weights * stretches) @ units - (weights * stretches) @ cosines * centre
        length = np.linalg.norm(step)
        if length < 1e-7:
            break
        centre = np.cos(length) * centre + np.sinc(length / np.pi) * step
    return centre


def _towards(centre: Floats, units: Floats) -> tuple[Floats, Floats]:
    """Return cos θ and θ / sin θ. The logarithmic map is (x − cos θ · centre) · θ / sin θ."""
    cosines = np.clip(units @ centre, -1 + 1e-9, 1)
    return cosines, 1 / np.sinc(np.arccos(cosines) / np.pi)
