"""What the additive fit of all concepts leaves over, arranged by the cells of two of them."""

import numpy as np

from composcope.common.arrays import Floats, Integers
from composcope.concepts.design import concept_slices, one_hot
from composcope.concepts.pairs import PairTable
from composcope.evaluation.sample import Sample
from composcope.files.matrices import LazyMatrix
from composcope.geometry.additive import AdditiveFit
from composcope.geometry.parallelism import Visits


class Residuals:
    """A sample's rows minus their `fit`. They are kept in memory only if the sample is."""

    def __init__(self, sample: Sample) -> None:
        self._sample, self.fit = sample, AdditiveFit(sample.total)
        self.scatter = self.fit.residual()
        shape = sample.count, sample.dimension
        self.matrix: Floats | LazyMatrix = LazyMatrix(shape, np.float32, self._compute)
        if sample.fits_in_memory:
            self.matrix = self.matrix[:]

    def _compute(self, rows: slice) -> Floats:
        numbers = np.arange(*rows.indices(self._sample.count))
        result = np.empty((len(numbers), self._sample.dimension), np.float32)
        for block, found in self._sample.blocks(numbers):
            result[found - numbers[0]] = block - self.fit.predict(self._sample.codes[found])
        return result

    def visits(self, table: PairTable) -> Visits:
        """Without groups they are the rows themselves."""
        rows = Visits(self.matrix, table.cell_of, self._sample.units)
        if self._sample.groups is None:
            return rows
        keys, visit_of = np.unique_inverse(rows.unit_of * len(table.cells) + table.cell_of)
        unit_of, cell_of = np.divmod(keys, len(table.cells))
        return Visits(rows.means_by(visit_of).astype(np.float32), cell_of, unit_of)

    def fitted(self, table: PairTable) -> Floats:
        """The two concepts' part of the fit, in each cell."""
        heads = concept_slices(self.fit.sizes)
        factors = np.vstack([self.fit.factors[heads[concept]] for concept in table.pair])
        return np.asarray(one_hot(table.cells, table.sizes) @ factors)

    def within_cells(self, cell_of: Integers) -> tuple[Floats, Floats]:
        """Each cell's mean residual, and the rows' scatter about those means."""
        means = Visits(self.matrix, cell_of, self._sample.units).means_by(cell_of)
        return means, self.scatter - (means.T * np.bincount(cell_of)) @ means
