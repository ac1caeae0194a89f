"""Find the rows that lie far from all others, such as that of a corrupt image."""

from itertools import combinations

import numpy as np
import pandas as pd

from composcope.common.arrays import Floats, Integers

WILD = 5


def pulls(distances: Floats, codes: Integers, combination_of: Integers) -> Floats:
    """For each row, the share of its distance from the median row that it keeps.

    A row is wild if it is `WILD` times as far out as the typical row. It is then pulled in to the
    typical distance. A value or a cell whose rows are all far out sets its own typical distance.
    """
    typical = np.full(len(distances), np.median(distances[distances > 0]) if distances.any() else 1)
    far = distances > WILD * typical
    if not far.any():
        return np.ones(len(distances))
    columns = codes.T.astype(np.int64) + 1
    cells = (first * (second.max() + 1) + second for first, second in combinations(columns, 2))
    for index in (*columns, *cells, combination_of):
        rows = np.flatnonzero(np.isin(index, index[far]) & (np.bincount(index)[index] > 1))
        peers = pd.Series(distances[rows]).groupby(index[rows])
        theirs = peers.transform("quantile", 0.5, interpolation="lower").to_numpy()
        typical[rows] = np.maximum(typical[rows], theirs)
    return np.where(distances > WILD * typical, typical / np.maximum(distances, typical), 1)
