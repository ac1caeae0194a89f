"""Which pair of concepts the repair is for."""

from collections import defaultdict
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from composcope.common.arrays import Integers
from composcope.concepts.pairs import PairTable
from composcope.concepts.roles import TEST, TRAIN
from composcope.concepts.space import BLANK, ConceptSpace

MOST_CELLS = 500_000


def chosen_pair(
    space: ConceptSpace,
    codes: Integers,
    split: Integers | None,
    entries: pd.DataFrame,
    repair: bool | Sequence[str],
) -> tuple[int, int]:
    """The one that `repair` names, or else the one with the lowest pair transfer in `entries`.

    With the user's split, it must have unseen test cells, or else is the most correlated.
    """
    if named := space.pair(repair):
        return named
    transfer: dict[tuple[int, int], float] = defaultdict(lambda: np.inf)
    for row in entries.to_dict("records"):
        first, second = sorted(space.concept_index(row[key]) for key in ("concept", "other"))
        value = round(row["value"], 6) if row["metric"] == "pair_transfer" else np.inf
        transfer[first, second] = min(transfer[first, second], value)
    # Pairs of two nuisances have no entries.
    pairs = sorted(transfer) or [*combinations(range(len(space.names)), 2)]
    if split is not None:
        complete = (codes != BLANK).all(axis=1)
        trained, tested = (codes[complete & (split == part)] for part in (TRAIN, TEST))

        def has_unseen_cells(pair: tuple[int, int]) -> bool:
            known = np.all([np.isin(tested[:, i], trained[:, i]) for i in pair], axis=0)
            cells = [rows[:, pair] @ [space.sizes[pair[1]], 1] for rows in (tested[known], trained)]
            return not np.isin(*cells).all()

        def association(pair: tuple[int, int]) -> float:
            return PairTable.of(trained, space.sizes, pair).association() if len(trained) > 1 else 0

        pairs = [*filter(has_unseen_cells, pairs)] or [max(pairs, key=association)]
    return min(pairs, key=transfer.__getitem__)
