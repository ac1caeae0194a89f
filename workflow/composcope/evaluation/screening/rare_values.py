"""Find the values that have only a handful of rows, such as typing slips."""

import numpy as np

from composcope.common.arrays import Integers, Mask
from composcope.concepts.space import BLANK

LEAST_ROWS = 5


def rare_codes(column: Integers, size: int) -> Mask:
    """Which of a concept's values have under `LEAST_ROWS` rows, and under a tenth of the median
    value's. The two commonest values never count."""
    counts = np.bincount(column[column != BLANK], minlength=size)
    few = counts < min(LEAST_ROWS, np.median(counts[counts > 0]) / 10)
    return np.asarray(few & (counts > 0) & (counts < np.sort(counts)[-2]))
