"""The two-way table of two concepts, and folds that hold out its cells."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet

from composcope.arrays import Integers, Mask

MOST_FOLDS = 4


@dataclass(frozen=True)
class PairTable:
    """The (K, 2) `cells` that have images, and each row's cell among them."""

    pair: tuple[int, int]
    sizes: tuple[int, int]
    cells: Integers
    cell_of: Integers

    @classmethod
    def of(cls, codes: Integers, sizes: Sequence[int], pair: tuple[int, int]) -> "PairTable":
        first, second = pair
        flat = codes[:, first].astype(np.int64) * sizes[second] + codes[:, second]
        occurs = np.bincount(flat) > 0
        present, cell_of = np.flatnonzero(occurs), (np.cumsum(occurs) - 1)[flat]
        cells = np.column_stack(np.divmod(present, sizes[second]))
        return cls(pair, (sizes[first], sizes[second]), cells, cell_of)

    def folds(self) -> list[Mask]:
        """The cell (a, b) is in fold (a − b) mod k. A 2 × 2 table has one cell in each fold."""
        if self.sizes == (2, 2):
            fold_of = self.cells @ [2, 1]
        else:
            fold_of = (self.cells @ [1, -1]) % min(MOST_FOLDS, max(self.sizes))
        return [fold_of == fold for fold in np.unique(fold_of)]

    def hold_out(self, fold: Mask, available: Mask) -> Mask:
        """The cells of a fold that can be tested when training has only the `available` ones.

        Two values must be linked through training cells, or nothing says how they add up. So the
        fewest cells of the fold that link all that can be linked stay in training.
        """
        nodes = (self.cells + np.array([0, self.sizes[0]])).tolist()
        linked = DisjointSet(range(sum(self.sizes)))
        for cell in np.flatnonzero(available & ~fold):
            linked.merge(*nodes[cell])
        held = fold.copy()
        for cell in np.flatnonzero(available & fold):
            held[cell] = not linked.merge(*nodes[cell])
        for cell in np.flatnonzero(fold & ~available):
            held[cell] = linked.connected(*nodes[cell])
        return held

    def association(self) -> float:
        """Cramér's V of the image counts, with Bergsma's correction: 0 independent, 1 tied."""
        counts, total = np.bincount(self.cell_of), len(self.cell_of)
        margins = [np.bincount(column, counts)[column] for column in self.cells.T]
        phi_squared = float((counts**2 / margins[0] / margins[1]).sum()) - 1
        rows, columns = (size - 1 for size in self.sizes)
        excess = max(phi_squared - rows * columns / (total - 1), 0)
        most = min(each - each**2 / (total - 1) for each in (rows, columns))
        return min(float(np.sqrt(excess / most)), 1.0) if most > 0 else 0.0
