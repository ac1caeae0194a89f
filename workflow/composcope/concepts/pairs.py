"""The two-way table of two concepts. Its cells are pairs of values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from composcope.common.arrays import Integers, Mask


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

    def hold_out(self, wanted: Mask, available: Mask) -> Mask:
        """Those of the `wanted` cells that can be tested when training has the `available` ones.

        Two values must be linked through training cells, or nothing says how they add up. So the
        fewest wanted cells that link all that can be linked stay in training.
        """
        nodes, count = self.cells + np.array([0, self.sizes[0]]), sum(self.sizes)
        trained = nodes[available & ~wanted]
        graph = csr_array((np.ones(len(trained)), tuple(trained.T)), shape=(count, count))
        component_count, component_of = connected_components(graph, directed=False)
        ends, linked = component_of[nodes], DisjointSet(range(component_count))
        held, bridges = wanted.copy(), wanted & (ends[:, 0] != ends[:, 1])
        for cell in np.flatnonzero(bridges & available):
            held[cell] = not linked.merge(*ends[cell])
        for cell in np.flatnonzero(bridges & ~available):
            held[cell] = linked.connected(*ends[cell])
        return held

    def association(self) -> float:
        """Cramér's V of the image counts, with Bergsma's correction: 0 independent, 1 tied."""
        counts, total = np.bincount(self.cell_of), len(self.cell_of)
        margins = [np.bincount(column, counts)[column] for column in self.cells.T]
        phi_squared = float((counts**2 / margins[0] / margins[1]).sum()) - 1
        rows, columns = (size - 1 for size in self.sizes)
        excess = max(phi_squared - rows * columns / (total - 1), 0)
        most = min(size - size**2 / (total - 1) for size in (rows, columns))
        return min(float(np.sqrt(excess / most)), 1.0) if most > 0 else 0.0
