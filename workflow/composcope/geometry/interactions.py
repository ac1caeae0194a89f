"""How much of what the additive model leaves over belongs to one pair of concepts."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np
from scipy.sparse import csr_array
from scipy.special import gammaincc, ndtr

from composcope.common.arrays import Floats, Integers
from composcope.concepts.design import gram_inverse, one_hot, sums_by_value
from composcope.concepts.pairs import PairTable
from composcope.geometry.additive import AdditiveFit, Moments

_ROUND_OFF = 1e-10

Blocks = Callable[[], Iterable[tuple[Floats, Integers]]]
"""Gives blocks of points, each with the points' indices, as often as it is called."""


class Interactions:
    """The additive fit to some weighted points, and what each pair's interaction would add to it.

    `misfit` has each point's weighted, squared residual. `added` has each pair's sum of squares
    with its degrees of freedom.
    """

    def __init__(
        self,
        blocks: Blocks,
        codes: Integers,
        sizes: Sequence[int],
        pairs: Sequence[tuple[int, int]],
        weights: Floats,
    ) -> None:
        labelled = ((points, codes[index], weights[index]) for points, index in blocks())
        self._moments = Moments.of(labelled, sizes)
        self.fit, self.misfit = AdditiveFit(self._moments), np.zeros(len(codes))
        self.freedom = len(codes) - self.fit.rank
        tables = (PairTable.of(codes, sizes, pair) for pair in pairs)
        cells = np.column_stack([table.cell_of.astype(np.int32) for table in tables])
        counts = (cells.max(axis=0) + 1).tolist()
        sums = np.zeros((sum(counts), self._moments.sums.shape[1]))
        for points, index in blocks():
            residuals = points - self.fit.predict(codes[index])
            self.misfit[index] = weights[index] * np.einsum("ij,ij->i", residuals, residuals)
            sums += sums_by_value(residuals * weights[index, None], cells[index], counts)
        design = one_hot(codes, sizes).T * weights
        self.added = [
            self._added(design @ one_hot(cell_of[:, None], [len(cell_sums)]), cell_sums)
            for cell_of, cell_sums in zip(cells.T, np.split(sums, np.cumsum(counts)), strict=False)
        ]

    def _added(self, crossed: csr_array, residual_sums: Floats) -> tuple[float, int]:
        """From each value's weight in each cell. The other concepts are refitted too, as an
        incomplete grid needs."""
        gram, counts = self._moments.gram, crossed.sum(axis=0) / len(self.fit.sizes)
        means = residual_sums / counts[:, None]
        others = gram - (crossed / counts @ crossed.T).toarray()
        inverse, rank = gram_inverse(others, gram.max() * len(others))
        pulled = crossed @ means
        squares = np.vdot(residual_sums, means) + np.vdot(pulled, inverse @ pulled)
        return float(squares), len(counts) + rank - self.fit.rank

    def p_values(self) -> list[float]:
        """For each pair, how often additive data would show so large an interaction.

        The points must be independent, with variances in inverse proportion to their weights. Then,
        without an interaction, every rotation of the residuals is as likely as the one observed.
        """
        if (total := self.misfit.sum()) <= _ROUND_OFF * self._moments.squares:
            return [1.0] * len(self.added)
        scatter = self.fit.residual() / total
        powers = float(np.vdot(scatter, scatter)), float(np.vdot(scatter @ scatter, scatter))
        return [
            rotation_p_value(squares / total, freedom, self.freedom, *powers)
            for squares, freedom in self.added
        ]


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
