"""Robust statistics of the embeddings' columns, by which a first look at the rows is taken."""

from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.sample import Sample
from composcope.core.transforms import ColumnScales

# So many rows give a column's scale to a few percent.
ROWS_FOR_SCALES = 2048
# A column under this share of the median column's spread may hold only round-off.
_ROUND_OFF = 1e-5
# Columns whose spreads are all within this factor of each other are alike.
_ALIKE = 3
_QUANTILE = 0.95


def drawn_rows(sample: Sample, most: int = ROWS_FOR_SCALES) -> Integers:
    """Return up to `most` rows, in a draw that depends neither on names nor on the rows' order."""
    if sample.count <= most:
        return np.arange(sample.count)
    shuffled = np.random.default_rng(0).permutation(sample.canonical.order)
    return np.sort(shuffled[:most])


@dataclass(frozen=True)
class Columns:
    """Each column's median, and its spread: the 95th percentile of the distances from the median.

    Distances of 0 do not count, so a sparse column's spread is the size of its entries, however
    few they are. Only a constant column has a spread of 0.
    """

    medians: Floats
    spreads: Floats

    @classmethod
    def of(cls, sample: Sample) -> "Columns":
        columns = np.sort(np.ascontiguousarray(sample.reader.stored(drawn_rows(sample)).T))
        count = columns.shape[1]
        medians = columns[:, (count - 1) // 2].astype(float)

        distances = np.sort(np.abs(columns - medians[:, None]))
        zeros = (distances == 0).sum(axis=1)
        places = zeros + (_QUANTILE * (count - 1 - zeros)).astype(int)
        spreads = distances[np.arange(len(distances)), np.minimum(places, count - 1)]

        # A column that is flat in the drawn rows may still vary in others.
        flat = spreads == 0
        if flat.any():
            for block, _ in sample.reader.stored_blocks():
                largest = np.abs(block[:, flat] - medians[flat]).max(axis=0)
                spreads[flat] = np.maximum(spreads[flat], largest)
        return cls(medians, spreads)

    @property
    def varies(self) -> Mask:
        return self.spreads > 0

    @property
    def are_alike(self) -> bool:
        """Whether the spreads are so similar that standardising could change little."""
        spreads = self.spreads[self.varies]
        return bool(spreads.max() <= _ALIKE * spreads.min())

    @property
    def is_faint(self) -> Mask:
        """Marks the columns that vary so little, beside the others, that it may be round-off."""
        return self.varies & (self.spreads < _ROUND_OFF * np.median(self.spreads[self.varies]))

    def as_given(self) -> ColumnScales:
        """Return the scales that only leave out the constant columns."""
        return ColumnScales(1.0 * self.varies, self.medians)

    def divided_by(self, widths: Floats, enlarge_faint: bool = False) -> ColumnScales:
        """Return the scales that give all columns one width. Faint ones stay faint by default."""
        widths = np.where(widths > 0, widths, self.spreads)
        if not enlarge_faint:
            widths = np.where(self.is_faint, np.median(widths[self.varies]), widths)
        gains = np.divide(1, widths, out=np.zeros(len(widths)), where=self.varies)
        return ColumnScales(gains, self.medians)
