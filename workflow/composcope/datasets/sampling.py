"""Balanced samples of images or of whole groups.

Both are nested: no step depends on the size asked for, so a larger sample holds a smaller one.
"""

import numpy as np
from scipy.sparse import csr_array

from composcope.common.arrays import Integers
from composcope.concepts.groups import counts_by_group

_CANDIDATES = 32


def balanced_sample(codes: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Ascending rows in which each concept's values are as equally frequent as the data allow.

    Each step serves the value that is furthest behind its share. Of a few of that value's rows,
    it takes the one whose other values are furthest behind.
    """
    if count > len(codes):
        raise ValueError(f"Cannot sample {count:,} images from {len(codes):,}.")
    sizes = codes.max(axis=0) + 1
    cells = codes + np.cumsum([0, *sizes[:-1]])
    concept_of = np.repeat(np.arange(len(sizes)), sizes)
    pools = [np.flatnonzero(cells[:, concept] == cell) for cell, concept in enumerate(concept_of)]
    left = np.array([len(pool) for pool in pools])
    load, taken = np.zeros(len(pools)), np.zeros(len(codes), dtype=bool)
    for _ in range(count):
        cell = int(np.argmin(np.where(left > 0, load, np.inf)))
        candidates = pools[cell][rng.integers(len(pools[cell]), size=_CANDIDATES)]
        if not len(candidates := candidates[~taken[candidates]]):
            pools[cell] = pools[cell][~taken[pools[cell]]]
            candidates = rng.permutation(pools[cell])[:_CANDIDATES]
        row = candidates[load[cells[candidates]].sum(axis=1).argmin()]
        taken[row] = True
        load[cells[row]] += sizes
        left[cells[row]] -= 1
    return np.flatnonzero(taken)


def sample_groups(
    codes: Integers, groups: Integers, count: int, rng: np.random.Generator
) -> Integers:
    """The ascending rows of `count` whole groups, with each concept's values about equally
    frequent.

    Each step serves the value that is furthest behind its share. Of a few groups with that value,
    it takes the one whose images' values are furthest behind on average.
    """
    if count > groups.max() + 1:
        raise ValueError(f"Cannot sample {count:,} groups from {groups.max() + 1:,}.")
    sizes, counts = codes.max(axis=0) + 1, counts_by_group(groups, codes)
    holders, images = csr_array(counts.T), np.bincount(groups)
    left = np.diff(holders.indptr)
    load, taken = np.zeros(sizes.sum()), np.zeros(len(images), dtype=bool)
    for _ in range(count):
        value = int(np.argmin(np.where(left > 0, load, np.inf)))
        pool = holders.indices[holders.indptr[value] : holders.indptr[value + 1]]
        candidates = rng.choice(pool[~taken[pool]], _CANDIDATES)
        group = candidates[(counts[candidates] @ load / images[candidates]).argmin()]
        own = counts[[group]].toarray()[0]
        taken[group] = True
        load += own * np.repeat(sizes, sizes)
        left -= own > 0
    return np.flatnonzero(taken[groups])
