"""Embeddings, checked once and then read block by block. Large ones stay on disk."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from composcope.core.arrays import Floats, Integers
from composcope.core.matrices import LazyMatrix, rows_view
from composcope.core.probe import PrincipalAxes, Probe

# A page is read from disk at once, and a block is computed with at once.
_PAGE_ELEMENTS = 2**26
_BLOCK_ELEMENTS = 2**20

RowChange = Callable[[Floats, Integers], Floats]
"""From a block of stored rows, and their row numbers, to the rows that take their place."""


class CollapsedEmbeddings(ValueError):
    """Every row is the same."""


class BlockReader:
    """An (N, d) matrix. Blocks come with the `mean` removed, so that sums of squares keep their
    digits. Without a given `mean`, all rows are checked, and `describe` names those at fault.
    With `normalise`, every row is scaled to unit length as it is read.

    It also keeps what depends on the embeddings alone, so that samples with other labels share it.
    """

    def __init__(
        self,
        matrix: Any,
        describe: Callable[[Sequence[int]], str],
        normalise: bool = False,
        mean: Floats | None = None,
    ) -> None:
        self.matrix = matrix
        self._describe = describe
        self._normalise = normalise
        self.count = int(matrix.shape[0])
        self.dimension = int(matrix.shape[1])
        if self.fits_in_memory:
            self.matrix = np.asarray(matrix[:])
        self.mean = self._checked_mean() if mean is None else mean
        self.principal_axes: PrincipalAxes | None = None

    @cached_property
    def squared_distances(self) -> Floats:
        """Return each row's squared distance from the mean."""
        return np.concatenate([np.einsum("ij,ij->i", block, block) for block, _ in self.blocks()])

    @cached_property
    def in_span(self) -> tuple[Floats, "BlockReader"]:
        """Return an orthonormal basis of the centred rows, and a reader of their coordinates."""
        basis, coordinates = np.linalg.qr(self.take(np.arange(self.count)).T)
        matrix = np.ascontiguousarray(coordinates.T)
        reader = BlockReader(matrix, self._describe, mean=np.zeros(self.count))
        reader.squared_distances = self.squared_distances
        return basis, reader

    def recentred(self) -> "BlockReader":
        """Return the same rows, about their own mean."""
        return BlockReader(self.matrix, self._describe, self._normalise)

    def normalised(self) -> "BlockReader":
        """Return the same rows, at unit length."""
        return BlockReader(self.matrix, self._describe, normalise=True)

    def subset(self, rows: Integers) -> "BlockReader":
        """Return some rows, in this order, which keep the mean of all."""
        is_large = len(rows) * self.dimension > _PAGE_ELEMENTS
        matrix = rows_view(self.matrix, rows) if is_large else self.stored(rows)
        reader = BlockReader(matrix, self._describe, self._normalise, self.mean)
        reader.squared_distances = self.squared_distances[rows]
        return reader

    def mapped(self, change: RowChange) -> "BlockReader":
        """Return a reader that applies the `change` to each block of stored rows."""
        stored = self.matrix
        numbers = np.arange(self.count)
        dtype = np.result_type(stored.dtype, np.float32)
        width = change(np.asarray(stored[:1], dtype), numbers[:1]).shape[1]

        def read(rows: slice) -> Floats:
            page = np.asarray(stored[rows])
            wanted = numbers[rows]
            result = np.empty((len(page), width), dtype)
            for some in self.in_blocks(np.arange(len(page))):
                result[some] = change(page[some].astype(dtype, copy=False), wanted[some])
            return result

        matrix = LazyMatrix((self.count, width), dtype, read)
        return BlockReader(matrix, self._describe, self._normalise)

    @property
    def fits_in_memory(self) -> bool:
        """Say whether the whole matrix is at most one page."""
        return self.count * self.dimension <= _PAGE_ELEMENTS

    def stored(self, rows: Integers) -> Any:
        """Return the `rows` exactly as the user gave them."""
        result = np.empty((len(rows), self.dimension), self.matrix.dtype)
        for _, block, places in self._read([rows]):
            result[places] = block
        return result

    def stored_blocks(self) -> Iterator[tuple[Any, Integers]]:
        """Yield blocks of all rows as the user gave them, each with its row numbers."""
        return ((block, rows) for _, block, rows in self._read([np.arange(self.count)]))

    def raw(self, rows: Integers) -> Floats:
        """Return the `rows` as a probe reads them: not centred."""
        return self.take(rows) + self.mean

    def blocks(self, rows: Integers | None = None) -> Iterator[tuple[Floats, Integers]]:
        """Yield centred float64 blocks of the `rows`, each with its row numbers."""
        rows = np.arange(self.count) if rows is None else rows
        return ((block, numbers) for _, block, numbers in self.blocks_of([rows]))

    def blocks_of(self, row_sets: Sequence[Integers]) -> Iterator[tuple[int, Floats, Integers]]:
        """Yield the `blocks` of several sets of rows, each after its set's index, in one pass."""
        for index, block, places in self._read(row_sets):
            centred = self._scaled(block)
            centred -= self.mean
            yield index, centred, row_sets[index][places]

    def take(self, rows: Integers, dtype: type = np.float64) -> Floats:
        """Return the centred `rows` as one array."""
        result: Floats = np.empty((len(rows), self.dimension), dtype)
        for _, block, places in self._read([rows]):
            result[places] = self._scaled(block) - self.mean
        return result

    def predict(self, probe: Probe, rows: Integers) -> Integers:
        """Return the codes that a probe for these embeddings gives the `rows`."""
        codes = np.empty((len(rows), len(probe.sizes)), int)
        centred = probe.shifted(-self.mean)
        for _, block, places in self._read([rows]):
            codes[places] = centred.predict(self._scaled(block) - self.mean)
        return codes

    def in_blocks(self, places: Integers) -> Iterator[Integers]:
        """Yield the `places` in runs of one block's length."""
        step = max(1, _BLOCK_ELEMENTS // self.dimension)
        return (places[start : start + step] for start in range(0, len(places), step))

    def _scaled(self, block: Floats) -> Floats:
        """Return the block as a new float64 array, normalised if the reader is."""
        points = block.astype(np.float64)
        if self._normalise:
            lengths = np.linalg.norm(points, axis=1, keepdims=True)
            points /= np.where(lengths > 0, lengths, 1)
        return points

    def _read(self, row_sets: Sequence[Integers]) -> Iterator[tuple[int, Floats, Integers]]:
        """Yield blocks as they are stored, each with its set's index and its places in that set.

        HDF5 reads a range far faster than a list of rows, so ranges of up to a page are read.
        """
        step = max(1, _PAGE_ELEMENTS // self.dimension)
        for start in range(0, self.count, step):
            places = [np.flatnonzero((rows >= start) & (rows < start + step)) for rows in row_sets]
            wanted = np.concatenate(
                [rows[in_page] for rows, in_page in zip(row_sets, places, strict=True)]
            )
            if not len(wanted):
                continue
            first = int(wanted.min())
            page = np.asarray(self.matrix[first : wanted.max() + 1])
            for index, (rows, in_page) in enumerate(zip(row_sets, places, strict=True)):
                for some in self.in_blocks(in_page):
                    yield index, page[rows[some] - first], some
            del page  # Or two pages would be in memory while the next is read.

    def _checked_mean(self) -> Floats:
        """Return the mean row, and refuse rows that are not finite or are all the same."""
        total = np.zeros(self.dimension)
        broken: list[int] = []
        first = None
        varies = False
        for block, rows in self.stored_blocks():
            broken += rows[~np.isfinite(block).all(axis=1)].tolist()
            if not broken:
                points = self._scaled(block)
                if first is None:
                    first = points[0]
                varies = varies or bool((points != first).any())
                total += points.sum(axis=0)
        if broken:
            raise ValueError(f"The embeddings hold NaN or infinity in {self._describe(broken)}.")
        if not varies:
            raise CollapsedEmbeddings(
                "The embeddings are constant: every image has the same vector."
            )
        return total / self.count
