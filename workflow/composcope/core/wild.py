"""Wild rows: those so far out that one of them could decide a covariance."""

from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.sample import Sample
from composcope.core.transforms import ColumnScales

# Normal noise puts no row this many typical distances out, in two dimensions or more.
WILD = 5


@dataclass(frozen=True)
class Winsoriser:
    """Each row of a sample keeps a share of its distance from the median row: 1, unless it is wild.

    A row is wild if it is `WILD` times as far out as the typical row. It is then pulled in to the
    typical distance. A value or a cell whose rows are all far out sets its own typical distance.
    """

    medians: Floats
    shrink_factors: Floats

    @classmethod
    def fit(cls, sample: Sample, scales: ColumnScales) -> "Winsoriser":
        """Measure distances in the columns that `scales` makes. A set of copies counts once."""
        distances = np.empty(sample.count)
        for block, rows in sample.reader.stored_blocks():
            offsets = scales.transform(block - scales.medians)
            distances[rows] = np.sqrt(np.vecdot(offsets, offsets))

        originals = sample.is_original
        shrink_factors = np.ones(sample.count)
        shrink_factors[originals] = _shrink_factors(
            distances[originals], sample.codes[originals], sample.combination_of[originals]
        )
        return cls(scales.medians, shrink_factors[sample.original_of])

    @property
    def wild_rows(self) -> Integers:
        return np.flatnonzero(self.shrink_factors < 1)

    def applied_to(self, sample: Sample) -> Sample:
        """Return the sample that it was fitted to, with the wild rows pulled in."""
        return sample.mapped(self._pulled_in) if len(self.wild_rows) else sample

    def _pulled_in(self, block: Floats, rows: Integers) -> Floats:
        shares = self.shrink_factors[rows, None]
        return np.where(shares < 1, self.medians + shares * (block - self.medians), block)


def _shrink_factors(distances: Floats, codes: Integers, combination_of: Integers) -> Floats:
    overall = np.median(distances[distances > 0]) if distances.any() else 1
    far = distances > WILD * overall
    if not far.any():
        return np.ones(len(distances))

    # A far row's peers are those of each of its values, of its cells, and of its combination.
    values = codes.T.astype(np.int64) + 1
    cells = [first * (second.max() + 1) + second for first, second in combinations(values, 2)]
    typical = np.full(len(distances), overall)
    for peer_group in (*values, *cells, combination_of):
        has_peers = np.bincount(peer_group)[peer_group] > 1
        rows = np.flatnonzero(has_peers & np.isin(peer_group, peer_group[far]))
        peers = pd.Series(distances[rows]).groupby(peer_group[rows])
        medians = peers.transform("quantile", 0.5, interpolation="lower").to_numpy()
        typical[rows] = np.maximum(typical[rows], medians)
    return np.where(distances > WILD * typical, typical / np.maximum(distances, typical), 1)
