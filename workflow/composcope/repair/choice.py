"""Which pair of concepts the repair is for."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np

from composcope.analyses.twins import candidates
from composcope.core.arrays import Integers
from composcope.core.design import PairTable
from composcope.core.results import Results
from composcope.core.roles import TEST, TRAIN
from composcope.core.space import BLANK, ConceptSpace


def chosen_pair(
    space: ConceptSpace,
    codes: Integers,
    split: Integers | None,
    verdict: Results,
    repair: bool | Sequence[str],
) -> tuple[int, int] | None:
    """The one that `repair` names, or else the one that the verdict names, if there is one.

    With the user's split, it must have unseen test cells, or else is the most correlated.
    """
    if named := space.pair(repair):
        return named
    weakest = verdict.tables["weakest_pairs"]
    not_encoded = weakest.loc[~weakest["encoded"].astype(bool), "concept"].tolist()
    ranked = candidates(verdict.tables["pairs"], not_encoded)
    if split is None and ranked and not ranked[0].eligible:
        return None
    # Some pairs have parallelism alone, and pairs of two nuisances have nothing.
    names = [each[:2] for each in ranked] + verdict.tables["pairs"][
        ["concept", "other"]
    ].to_numpy().tolist()
    indices = ([*map(space.concept_index, both)] for both in names)
    pairs = [*dict.fromkeys((min(both), max(both)) for both in indices)]
    pairs = pairs or [*combinations(range(len(space.names)), 2)]
    if split is None:
        return pairs[0]
    complete = (codes != BLANK).all(axis=1)
    trained, tested = (codes[complete & (split == part)] for part in (TRAIN, TEST))

    def has_unseen_cells(pair: tuple[int, int]) -> bool:
        known = np.all([np.isin(tested[:, i], trained[:, i]) for i in pair], axis=0)
        cells = [rows[:, pair] @ [space.sizes[pair[1]], 1] for rows in (tested[known], trained)]
        return not np.isin(*cells).all()

    def association(pair: tuple[int, int]) -> float:
        return PairTable.of(trained, space.sizes, pair).association() if len(trained) > 1 else 0

    return next(filter(has_unseen_cells, pairs), None) or max(sorted(pairs), key=association)
