"""How much of what the additive model leaves over belongs to one pair of concepts."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaincc, ndtr

from composcope.arrays import Floats, Integers
from composcope.concepts.design import gram_inverse, one_hot, sums_by_value
from composcope.concepts.pairs import PairTable

_ROUND_OFF = 1e-10


class WeightedDesign:
    """The one-hot design of weighted points, which all pairs of concepts share."""

    def __init__(self, codes: Integers, sizes: Sequence[int], weights: Floats) -> None:
        self.codes, self.sizes, self.weights = codes, sizes, weights
        self.design = one_hot(codes, sizes)
        self.weighted = csr_array(self.design.T)
        self.weighted.data *= weights[self.weighted.indices]
        self.gram = (self.weighted @ self.design).toarray()
        self.inverse, self.rank = gram_inverse(self.gram)


class PairSums:
    """Sums of the additive fit's residuals over the cells of one pair of concepts."""

    def __init__(self, design: WeightedDesign, pair: tuple[int, int], dimension: int) -> None:
        table = PairTable.of(design.codes, design.sizes, pair)
        self._design, self._count = design, len(table.cells)
        # Every pair keeps one of these for all points, so it gets the smallest type that fits.
        self._cell_of = table.cell_of.astype(np.min_scalar_type(self._count))
        self._sums = np.zeros((self._count, dimension))

    def add(self, weighted_residuals: Floats, rows: Integers) -> None:
        self._sums += sums_by_value(weighted_residuals, self._cell_of[rows, None], [self._count])

    def explained(self) -> tuple[float, int]:
        """The sum of squares that the pair's interaction adds to the additive model, and its
        degrees of freedom. The other concepts are refitted too, as an incomplete grid needs."""
        design, counts = self._design, np.bincount(self._cell_of, self._design.weights)
        means = self._sums / counts[:, None]
        crossed = design.weighted @ one_hot(self._cell_of[:, None], [self._count])
        others = design.gram - (crossed / counts @ crossed.T).toarray()
        inverse, rank = gram_inverse(others, design.gram.max() * len(others))
        pulled = crossed @ means
        explained = np.vdot(self._sums, means) + np.vdot(pulled, inverse @ pulled)
        return float(explained), self._count + rank - design.rank


def interaction_p_values(
    points: Floats,
    weights: Floats,
    codes: Integers,
    sizes: Sequence[int],
    pairs: Sequence[tuple[int, int]],
) -> list[float]:
    """For each pair, how often additive data would show so large an interaction.

    The points must be independent, with variances in inverse proportion to their weights. Then,
    without an interaction, every rotation of the residuals is as likely as the one observed.
    """
    design = WeightedDesign(codes, sizes, weights)
    residuals = points - design.design @ (design.inverse @ (design.weighted @ points))
    scaled = residuals * np.sqrt(weights[:, None])
    scatter = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
    total, freedom = np.trace(scatter), len(points) - design.rank
    if total <= _ROUND_OFF * (weights @ (points**2).sum(axis=1)):
        return [1.0] * len(pairs)
    scatter /= total
    moments = float(np.vdot(scatter, scatter)), float(np.vdot(scatter @ scatter, scatter))
    results, weighted = [], residuals * weights[:, None]
    for pair in pairs:
        sums = PairSums(design, pair, points.shape[1])
        sums.add(weighted, np.arange(len(points)))
        explained, own_freedom = sums.explained()
        results.append(rotation_p_value(explained / total, own_freedom, freedom, *moments))
    return results


def rotation_p_value(share: float, q: int, n: int, squares: float, cubes: float) -> float:
    """How often q random directions of n hold this share of the variance, or more.

    `squares` and `cubes` are Σλ² and Σλ³ of the shares λ in the n principal directions. The share's
    mean, variance and skewness follow from them, and a shifted gamma distribution is fitted to
    those.
    """
    second, third = squares - 1 / n, cubes - 3 * squares / n + 2 / n**2
    if not 0 < q < n or n < 3:
        return np.nan
    if second < 1e-12:
        return 1.0
    variance = 2 * q * (n - q) * second / (n * (n - 1) * (n + 2))
    lean = 8 * q * (n - q) * (n - 2 * q) * third / (n * (n - 1) * (n - 2) * (n + 2) * (n + 4))
    skewness, z = lean / variance**1.5, (share - q / n) / np.sqrt(variance)
    # Without a long upper tail, the normal distribution errs on the safe side.
    if skewness < 0.01:
        return float(ndtr(-z))
    shape = 4 / skewness**2
    return float(gammaincc(shape, max(shape + z * np.sqrt(shape), 0)))
