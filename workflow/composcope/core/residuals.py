"""A sample's rows minus their additive fit, in the form that many folds' probes are fitted from."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from composcope.core.additive import AdditiveFit, Moments
from composcope.core.arrays import Floats, Integers
from composcope.core.blocks import BlockReader
from composcope.core.matrices import LazyMatrix


class Residuals:
    """The `matrix` has the rows minus the `fit`, and `scatter` is its XᵀX.

    Rows that fit in memory are turned to the principal axes of that scatter, and so is the `fit`.
    Each direction then has its own column and its own exponent, so float32 is exact enough for all
    sums over them. Turning rows on disk at every pass would cost more than float64 does.
    """

    def __init__(
        self, reader: BlockReader, codes: Integers, total: Moments, rotate: bool = True
    ) -> None:
        """Rows that lie along those axes already need not `rotate`."""
        self._reader = reader
        self._codes = codes
        self._unrotated_fit = AdditiveFit(total)
        self.fit = self._unrotated_fit
        self.scatter = self.fit.residual()
        self.gram = total.gram
        self.matrix: Floats | LazyMatrix = LazyMatrix(reader.matrix.shape, np.float64, self._read)
        if not reader.fits_in_memory:
            return

        self.matrix = np.empty(reader.matrix.shape, np.float32)
        if not rotate:
            for block, rows in reader.blocks():
                self.matrix[rows] = self._less_fit(block, rows)
            return

        # They are scaled too, since float32 could not hold every embedding's squares.
        scale = np.sqrt(total.count / total.squares)
        axes = np.linalg.eigh(self.scatter).eigenvectors
        rotated = replace(
            total,
            sums=scale * total.sums @ axes,
            scatter=scale**2 * (axes.T @ total.scatter @ axes),
            squares=total.count,
        )
        self.fit = AdditiveFit(rotated)
        self.scatter = self.fit.residual()
        axes = axes.astype(np.float32)
        for block, rows in reader.blocks():
            self.matrix[rows] = (scale * self._less_fit(block, rows)).astype(np.float32) @ axes

    def _less_fit(self, block: Floats, rows: Integers) -> Floats:
        block -= self._unrotated_fit.predict(self._codes[rows])
        return block

    def _read(self, rows: slice) -> Floats:
        numbers = np.arange(*rows.indices(self._reader.count))
        result = np.empty((len(numbers), self._reader.dimension))
        for block, block_rows in self._reader.blocks(numbers):
            result[block_rows - numbers[0]] = self._less_fit(block, block_rows)
        return result

    def blocks_of(self, row_sets: Sequence[Integers]) -> Iterator[tuple[int, Floats, Integers]]:
        """Yield blocks of several sets of rows, each after its set's index, in one pass on disk."""
        if isinstance(self.matrix, LazyMatrix):
            for index, block, rows in self._reader.blocks_of(row_sets):
                yield index, self._less_fit(block, rows), rows
        else:
            for index, row_set in enumerate(row_sets):
                for rows in self._reader.in_blocks(row_set):
                    yield index, self.matrix[rows], rows
