"""Which pair of concepts the repair is for."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from composcope.analyses.twins import candidates
from composcope.core.arrays import Integers
from composcope.core.design import Pair, PairTable
from composcope.core.results import Results
from composcope.core.roles import TEST, TRAIN
from composcope.core.space import BLANK, ConceptSpace


def chosen_pair(
    space: ConceptSpace,
    codes: Integers,
    split: Integers | None,
    verdict: Results,
    repair: bool | Sequence[str],
) -> Pair | None:
    """Return the pair that `repair` names, or else the one that the verdict names, if any.

    With the user's split, it is the first that has unseen test cells, or else the most correlated.
    """
    asked_for = space.pair(repair)
    if asked_for is not None:
        return asked_for
    weakest = verdict.tables["weakest_pairs"]
    not_encoded = weakest.loc[~weakest["encoded"].astype(bool), "concept"].tolist()
    ranked = candidates(verdict.tables["pairs"], not_encoded)
    if split is None and ranked and not ranked[0].eligible:
        return None

    # Some pairs have parallelism alone, and pairs of two nuisances have nothing.
    names = [(candidate.concept, candidate.other) for candidate in ranked]
    names += verdict.tables["pairs"][["concept", "other"]].to_numpy().tolist()
    indices = [sorted(map(space.concept_index, both)) for both in names]
    pairs = list(dict.fromkeys((first, second) for first, second in indices))
    pairs = pairs or list(combinations(range(len(space.names)), 2))
    if split is None:
        return pairs[0]

    complete = (codes != BLANK).all(axis=1)
    trained = codes[complete & (split == TRAIN)]
    tested = codes[complete & (split == TEST)]
    for pair in pairs:
        if _has_unseen_cells(trained[:, pair], tested[:, pair], space.sizes[pair[1]]):
            return pair
    if len(trained) < 2:
        return min(pairs)
    return max(
        sorted(pairs), key=lambda pair: PairTable.of(trained, space.sizes, pair).association()
    )


def _has_unseen_cells(trained: Integers, tested: Integers, second_size: int) -> bool:
    """Say whether a test row has two trained values that no training row has together."""
    known = np.isin(tested[:, 0], trained[:, 0]) & np.isin(tested[:, 1], trained[:, 1])
    as_cell = [second_size, 1]
    return not np.isin(tested[known] @ as_cell, trained @ as_cell).all()
