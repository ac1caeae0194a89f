"""How much of what the additive model leaves over belongs to one pair of concepts."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaincc, ndtr

from composcope.arrays import Floats, Integers
from composcope.concepts.design import GRAM_TOLERANCE, gram_rank, one_hot

_ROUND_OFF = 1e-10


class PairSums:
    """Sums of the additive fit's residuals over the cells of one pair of concepts."""

    def __init__(
        self,
        codes: Integers,
        sizes: Sequence[int],
        pair: tuple[int, int],
        dimension: int,
        weights: Floats | None = None,
    ) -> None:
        cells, self._cell_of = np.unique(
            codes[:, pair[0]] * sizes[pair[1]] + codes[:, pair[1]], return_inverse=True
        )
        self._codes, self._sizes, self._count = codes, sizes, len(cells)
        self._weights = np.ones(len(codes)) if weights is None else weights
        self._sums = np.zeros((len(cells), dimension))

    def add(self, residuals: Floats, rows: Integers) -> None:
        self._sums += self._cells(rows).T @ residuals

    def explained(self) -> tuple[float, int]:
        """The sum of squares that the pair's interaction adds to the additive model, and its
        degrees of freedom. The other concepts are refitted too, as an incomplete grid needs."""
        counts = np.bincount(self._cell_of, self._weights)
        means = self._sums / counts[:, None]
        crossed = (
            one_hot(self._codes, self._sizes).T @ self._cells(np.arange(len(self._codes)))
        ).toarray()
        gram = weighted_gram(self._codes, self._sizes, self._weights)
        strengths, directions = np.linalg.eigh(gram - crossed / counts @ crossed.T)
        kept = strengths > GRAM_TOLERANCE * gram.max() * len(gram)
        refitted = (directions[:, kept].T @ crossed @ means) ** 2 / strengths[kept, None]
        freedom = self._count + int(kept.sum()) - gram_rank(gram)
        return float(np.vdot(self._sums, means) + refitted.sum()), freedom

    def _cells(self, rows: Integers) -> csr_array:
        return csr_array(
            one_hot(self._cell_of[rows, None], [self._count]) * self._weights[rows, None]
        )


def weighted_gram(codes: Integers, sizes: Sequence[int], weights: Floats) -> Floats:
    design = one_hot(codes, sizes)
    return np.asarray((design.T @ (design * weights[:, None])).toarray())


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
    design, gram = one_hot(codes, sizes), weighted_gram(codes, sizes, weights)
    inverse = np.linalg.pinv(gram, rtol=GRAM_TOLERANCE, hermitian=True)
    residuals = points - design @ (inverse @ (design.T @ (points * weights[:, None])))
    scaled = residuals * np.sqrt(weights[:, None])
    scatter = scaled @ scaled.T if len(scaled) < scaled.shape[1] else scaled.T @ scaled
    total, freedom = np.trace(scatter), len(points) - gram_rank(gram)
    if total <= _ROUND_OFF * (weights @ (points**2).sum(axis=1)):
        return [1.0] * len(pairs)
    scatter /= total
    moments = float(np.vdot(scatter, scatter)), float(np.vdot(scatter @ scatter, scatter))
    results = []
    for pair in pairs:
        sums = PairSums(codes, sizes, pair, points.shape[1], weights)
        sums.add(residuals, np.arange(len(points)))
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
