"""Visits: the independent points of a table of cells, when rows come in groups or copies."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.design import one_hot
from composcope.core.matrices import LazyMatrix, take_rows
from composcope.core.sample import Sample

_BLOCK_ELEMENTS = 2**22
# With fewer rows in a cell, one product for each cell is slower than copying its vectors to them.
_ROWS_PER_CALL = 10


@dataclass(frozen=True)
class Visits:
    """A visit is one unit's rows in one cell, averaged. They are sorted by unit.

    `residuals` has one row for each, without the additive fit, and may be on disk. `cell_of` and
    `unit_of` describe each visit, and `visit_of` gives each of the sample's rows its visit.
    """

    residuals: Floats | LazyMatrix
    cell_of: Integers
    unit_of: Integers
    visit_of: Integers

    @classmethod
    def of_rows(cls, sample: Sample, cell_of: Integers) -> "Visits":
        """Take every row for a visit of its own."""
        return cls(sample.residuals.matrix, cell_of, sample.units, np.arange(sample.count))

    @classmethod
    def of(cls, sample: Sample, cell_of: Integers) -> "Visits":
        rows = cls.of_rows(sample, cell_of)
        if sample.rows_are_independent:
            return rows
        cell_count = int(cell_of.max()) + 1
        keys, visit_of = np.unique_inverse(sample.units.astype(np.int64) * cell_count + cell_of)
        unit_of, cell_of = np.divmod(keys, cell_count)
        return cls(rows.means_by(visit_of).astype(np.float32), cell_of, unit_of, visit_of)

    def take(self, visits: Integers) -> Floats:
        """Return the residuals of some visits."""
        return np.asarray(take_rows(self.residuals, visits))

    def blocks(self) -> Iterator[tuple[Floats, Integers]]:
        """Yield blocks of the residuals, each with its visits' numbers."""
        count = len(self.cell_of)
        step = 1 + _BLOCK_ELEMENTS // self.residuals.shape[1]
        for start in range(0, count, step):
            yield self.residuals[start : start + step], np.arange(start, min(start + step, count))

    def dots(self, vectors: Floats) -> Floats:
        """Return each visit's products with its cell's (K, p, d) `vectors`."""
        vectors = vectors.astype(np.float32)
        result = np.empty((len(self.cell_of), vectors.shape[1]))
        for block, visits in self.blocks():
            cells = self.cell_of[visits]
            order = np.argsort(cells, kind="stable")
            starts = np.flatnonzero(np.diff(cells[order], prepend=-1))
            if len(starts) * _ROWS_PER_CALL > len(visits):
                result[visits] = np.vecdot(vectors[cells], block[:, None])
                continue
            for places in np.split(order, starts[1:]):
                result[visits[places]] = block[places] @ vectors[cells[places[0]]].T
        return result

    def means_by(self, index: Integers) -> Floats:
        """Return the mean residual of the visits that share each number in `index`."""
        counts = np.bincount(index)
        sums = np.zeros((len(counts), self.residuals.shape[1]))
        for block, visits in self.blocks():
            touched, local = np.unique_inverse(index[visits])
            members = one_hot(local[:, None], [len(touched)]).T
            sums[touched] += members.astype(block.dtype) @ block
        return sums / counts[:, None]
