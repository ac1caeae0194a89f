"""Columns that are no concepts: the user's split, and groups of rows that are not independent."""

from collections.abc import Mapping, Sequence

import numpy as np
from scipy.sparse import csr_array

from composcope.core.arrays import Integers
from composcope.core.design import one_hot
from composcope.core.space import BLANK, ConceptSpace
from composcope.util.messages import listing

ROLES = ("groups", "split")
TRAIN, VALIDATION, TEST = range(3)
Roles = Mapping[str, Sequence[str]]
_PARTS = {
    **dict.fromkeys(("train", "training", "0", "0.0"), TRAIN),
    **dict.fromkeys(("val", "valid", "validation", "dev", "1", "1.0"), VALIDATION),
    **dict.fromkeys(("test", "testing", "2", "2.0"), TEST),
}


def group_codes(roles: Roles) -> Integers | None:
    """Each row's group as a number from 0, in the order of the groups' names."""
    return np.unique(roles["groups"], return_inverse=True)[1] if "groups" in roles else None


def split_codes(roles: Roles) -> Integers | None:
    """Each row's part of the user's split, once it is known that no group lies in two."""
    if "split" not in roles:
        return None
    texts, index = np.unique(roles["split"], return_inverse=True)
    if odd := [str(text) for text in texts if text and text.strip().casefold() not in _PARTS]:
        raise ValueError(
            f"`split` must say train, val or test (or 0, 1 or 2), not {listing(odd)}. The splits "
            f"are {listing(texts.tolist(), 20)}. In a config, say what each of the others is, as "
            f"in `rename: {{split: {{{odd[0]}: test}}}}`, or leave it out with "
            f"`drop: {{split: [{odd[0]}]}}`. `split: null` pools them all."
        )
    codes = np.array([_PARTS.get(text.strip().casefold(), TRAIN) for text in texts])[index]
    if not (codes == TRAIN).any():
        raise ValueError("`split` has no training rows.")
    if "groups" in roles:
        names = np.array(roles["groups"])
        if divided := np.intersect1d(
            names[codes == TEST], names[(codes != TEST) & (names != "")]
        ).tolist():
            raise ValueError(
                f"The groups {listing(divided)} have test rows and other rows too, so a readout "
                "would be tested on groups that it has seen. Mend `split`, or leave `groups` out."
            )
    return codes


def check_for_benchmark(roles: Roles) -> None:
    if (codes := split_codes(roles)) is not None and not (codes == TEST).any():
        raise ValueError("`split` has no test rows. As numbers, 0 is train, 1 val and 2 test.")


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
