"""Groups of images that are not independent, such as the views of one object."""

import numpy as np
from scipy.sparse import csr_array

from composcope.common.arrays import Integers
from composcope.common.messages import listing
from composcope.concepts.design import one_hot
from composcope.concepts.space import BLANK, ConceptSpace


def span_cells(groups: Integers, cell_of: Integers) -> bool:
    """Whether some group has images in two cells, so that a split by cells would divide it."""
    first = np.empty(groups.max() + 1, dtype=cell_of.dtype)
    first[groups] = cell_of
    return bool((first[groups] != cell_of).any())


def halves(groups: Integers, codes: Integers, rng: np.random.Generator) -> Integers:
    """Each row's half, 0 or 1. Groups stay whole, and each column's values are shared evenly.

    The groups are dealt out one by one, each to the half that is further behind in its values.
    """
    counts = counts_by_group(groups, codes)
    # As shares of each value's images, so that a rare value weighs as much as a common one.
    shares = csr_array(counts / np.maximum(counts.sum(axis=0), 1))
    order = rng.permutation(shares.shape[0])
    order = order[np.argsort(-shares.max(axis=1).toarray().ravel()[order], kind="stable")]
    lead = np.zeros(shares.shape[1])
    half_of = np.zeros(shares.shape[0], dtype=np.int8)
    for turn, group in enumerate(order):
        own = slice(shares.indptr[group], shares.indptr[group + 1])
        values, amounts = shares.indices[own], shares.data[own]
        ahead = float(lead[values] @ amounts)
        half_of[group] = ahead > 0 if abs(ahead) > 1e-12 else turn % 2
        lead[values] += -amounts if half_of[group] else amounts
    return half_of[groups]


def group_warnings(space: ConceptSpace, codes: Integers, groups: Integers) -> list[str]:
    """Warn of values that only one group has, and refuse groups that leave nothing to test."""
    if groups.max() == 0:
        raise ValueError(
            "`groups` has only one value. It should name each image's object or scene."
        )
    warnings = []
    for name, values, column in zip(space.names, space.values, codes.T, strict=True):
        known = column != BLANK
        groups_each = (counts_by_group(groups[known], column[known, None]) > 0).sum(axis=0)
        lone = [values[code] for code in np.flatnonzero(groups_each == 1)]
        if len(lone) == len(values):
            raise ValueError(
                f"Each value of {name!r} occurs in one group only, so none can be tested on a "
                f"group that training did not show. Leave {name!r} out of the concepts, or use "
                "smaller groups."
            )
        if lone:
            warnings.append(
                f"In {name!r}, {listing(lone)} occurs in one group only, so no probe can both "
                "learn it and be tested on it. Add another group with it, or drop it."
            )
    return warnings


def counts_by_group(groups: Integers, codes: Integers) -> csr_array:
    membership = one_hot(groups[:, None], [int(groups.max()) + 1])
    return csr_array(membership.T @ one_hot(codes, (codes.max(axis=0) + 1).tolist()))
