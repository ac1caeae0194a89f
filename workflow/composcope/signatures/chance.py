"""Could chance have put so many points on a shape?"""

import numpy as np
from scipy.special import betaln, chdtri, ndtr, rel_entr

from composcope.common.arrays import Floats

BAND = 3.0
"""Points within this many standard deviations of the noise lie on a hypersurface."""

REACH = 4.0
"""A point further than this many standard deviations from every hypersurface belongs to none."""


def radius(deviations: float, equations: int) -> float:
    """The distance, in standard deviations, that holds as many noisy points around a shape with
    this many independent equations as `deviations` holds around a hypersurface."""
    return float(np.sqrt(chdtri(max(equations, 1), 2 * ndtr(-deviations))))


def beyond_chance(offsets: Floats, coefficients: int) -> bool:
    """`offsets` are all points' distances to a shape, in units of its band.

    Free coefficients can put as many points on the shape, wherever they are. So there are about
    C(points, coefficients) shapes to try, and each of the other points falls in the band with some
    probability, which the density beside the band gives. The shape is accepted if far fewer than
    one of all those shapes would be as full by chance (the *a contrario* test of Moisan and
    Stival).
    """
    others, confirming = len(offsets) - coefficients, int((offsets <= 1).sum()) - coefficients
    if confirming <= 0:
        return False
    beside = max((((offsets > 1) & (offsets <= wide)).sum() + 1) / (wide - 1) for wide in (4, 16))
    probability, share = beside / others, confirming / others
    if share <= probability:
        return False
    log_shapes = -betaln(coefficients + 1, others + 1) - np.log(len(offsets) + 1)
    # Chernoff's bound on the binomial tail, which does not underflow.
    log_tail = -others * (rel_entr(share, probability) + rel_entr(1 - share, 1 - probability))
    return bool(log_shapes + log_tail < np.log(1e-3))
