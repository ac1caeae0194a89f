"""How much of what the additive model leaves over belongs to one pair of concepts."""

from collections.abc import Sequence

import numpy as np
from scipy.sparse import csr_array

from composcope.arrays import Floats, Integers
from composcope.concepts.design import GRAM_TOLERANCE, design_gram, gram_rank, one_hot


class PairSums:
    """Sums of the additive fit's residuals over the cells of one pair of concepts."""

    def __init__(
        self, codes: Integers, sizes: Sequence[int], pair: tuple[int, int], dimension: int
    ) -> None:
        cells, self._cell_of = np.unique(
            codes[:, pair[0]] * sizes[pair[1]] + codes[:, pair[1]], return_inverse=True
        )
        self._codes, self._sizes, self._count = codes, sizes, len(cells)
        self._sums = np.zeros((len(cells), dimension))

    def add(self, residuals: Floats, rows: Integers) -> None:
        self._sums += self._cells(rows).T @ residuals

    def explained(self) -> tuple[float, int]:
        """The sum of squares that the pair's interaction adds to the additive model, and its
        degrees of freedom. The other concepts are refitted too, as an incomplete grid needs."""
        counts = np.bincount(self._cell_of)
        means = self._sums / counts[:, None]
        crossed = (
            one_hot(self._codes, self._sizes).T @ self._cells(np.arange(len(self._codes)))
        ).toarray()
        gram = design_gram(self._codes, self._sizes)
        strengths, directions = np.linalg.eigh(gram - crossed / counts @ crossed.T)
        kept = strengths > GRAM_TOLERANCE * gram.max() * len(gram)
        refitted = (directions[:, kept].T @ crossed @ means) ** 2 / strengths[kept, None]
        freedom = self._count + int(kept.sum()) - gram_rank(gram)
        return float(np.vdot(self._sums, means) + refitted.sum()), freedom

    def _cells(self, rows: Integers) -> csr_array:
        return one_hot(self._cell_of[rows, None], [self._count])
