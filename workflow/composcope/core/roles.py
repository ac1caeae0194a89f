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
    """Return each row's group as a number from 0, in the order of the groups' names."""
    if "groups" not in roles:
        return None
    return np.unique(roles["groups"], return_inverse=True)[1]


def split_codes(roles: Roles) -> Integers | None:
    """Return each row's part of the user's split, and refuse a group that lies in two."""
    if "split" not in roles:
        return None
    texts, index = np.unique(roles["split"], return_inverse=True)
    odd = [str(text) for text in texts if text and text.strip().casefold() not in _PARTS]
    if odd:
        raise ValueError(
            f"`split` must say train, val or test (or 0, 1 or 2), not {listing(odd)}. The splits "
            f"are {listing(texts.tolist(), 20)}. In a config, say what each of the others is, as "
            f"in `rename: {{split: {{{odd[0]}: test}}}}`, or leave it out with "
            f"`drop: {{split: [{odd[0]}]}}`. `split: null` pools them all."
        )
    parts = [_PARTS.get(text.strip().casefold(), TRAIN) for text in texts]
    codes = np.array(parts)[index]
    if not (codes == TRAIN).any():
        raise ValueError("`split` has no training rows.")
    if "groups" in roles:
        names = np.array(roles["groups"])
        tested = names[codes == TEST]
        seen = names[(codes != TEST) & (names != "")]
        divided = np.intersect1d(tested, seen).tolist()
        if divided:
            raise ValueError(
                f"The groups {listing(divided)} have test rows and other rows too, so a readout "
                "would be tested on groups that it has seen. Mend `split`, or leave `groups` out."
            )
    return codes


def refuse_two_numbers(roles: Roles) -> None:
    """Refuse a split of only 0 and 1. Some people mark their training rows with each."""
    if {text.strip().removesuffix(".0") for text in roles.get("split", ())} - {""} == {"0", "1"}:
        raise ValueError(
            "`split` has only 0 and 1, and either could mark the training rows. Write train and "
            "val, or train and test."
        )


def check_for_benchmark(roles: Roles) -> None:
    """Refuse a split that has no test rows."""
    codes = split_codes(roles)
    if codes is not None and not (codes == TEST).any():
        raise ValueError("`split` has no test rows. As numbers, 0 is train, 1 val and 2 test.")


def span_cells(groups: Integers, cell_of: Integers) -> bool:
    """Say whether some group has images in two cells, so that a split by cells would divide it."""
    one_cell_of_group = np.empty(groups.max() + 1, dtype=cell_of.dtype)
    one_cell_of_group[groups] = cell_of
    return bool((one_cell_of_group[groups] != cell_of).any())


def halves(groups: Integers, codes: Integers, rng: np.random.Generator) -> Integers:
    """Return each row's half, 0 or 1. Groups stay whole, and each value is shared evenly.

    The groups are dealt out one by one, each to the half that is further behind in its values.
    """
    counts = counts_by_group(groups, codes)
    # As shares of each value's images, so that a rare value weighs as much as a common one.
    shares = csr_array(counts / np.maximum(counts.sum(axis=0), 1))
    # The groups with most of a value go first, and ties in a random order.
    largest_share = shares.max(axis=1).toarray().ravel()
    order = rng.permutation(shares.shape[0])
    order = order[np.argsort(-largest_share[order], kind="stable")]
    # For each value, how far half 0 is ahead of half 1.
    lead = np.zeros(shares.shape[1])
    half_of = np.zeros(shares.shape[0], dtype=np.int8)
    for turn, group in enumerate(order):
        entries = slice(shares.indptr[group], shares.indptr[group + 1])
        values = shares.indices[entries]
        amounts = shares.data[entries]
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
        counts = counts_by_group(groups[known], column[known, None])
        groups_per_value = (counts > 0).sum(axis=0)
        lone = [values[code] for code in np.flatnonzero(groups_per_value == 1)]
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
    """Return the (groups, Σnᵢ) table of how many rows of each group have each value."""
    membership = one_hot(groups[:, None], [int(groups.max()) + 1])
    sizes = (codes.max(axis=0) + 1).tolist()
    return csr_array(membership.T @ one_hot(codes, sizes))
