"""How nearly orthogonal the factors of different concepts are."""

from collections.abc import Sequence
from itertools import combinations_with_replacement

import numpy as np

from composcope.arrays import Floats
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import metric_results, split_table, summarise
from composcope.evaluation.views import View
from composcope.geometry.additive import RANK_TOLERANCE
from composcope.geometry.orthogonality import cosines_across, cosines_within, directions
from composcope.results import Results

Cosines = dict[tuple[int, int], Floats]


def measure_orthogonality(sample: Sample, views: Sequence[View]) -> Results:
    names, splits = sample.space.names, [view.split for view in views]
    scores, pairs = [], []
    for view in views:
        cosines = _cosines(view.factors, len(names))
        within = [values for (i, j), values in cosines.items() if i == j]
        across = [values for (i, j), values in cosines.items() if i != j]
        scores.append(
            [("cosine_within", "", _mean(*within)), ("cosine_across", "", _mean(*across))]
        )
        pairs.append([(names[i], names[j], _mean(values)) for (i, j), values in cosines.items()])
    keys = ["concept", "other"]
    tables = metric_results(splits, scores).tables
    return Results(tables | {"cosines": summarise(split_table(splits, pairs, keys), keys)})


def _cosines(factors: list[Floats] | None, concepts: int) -> Cosines:
    pairs = combinations_with_replacement(range(concepts), 2)
    if factors is None:
        return {pair: np.empty(0) for pair in pairs}
    longest = max(float(np.linalg.norm(block, axis=1).max()) for block in factors)
    units = [directions(block, RANK_TOLERANCE * longest) for block in factors]
    return {
        (i, j): cosines_within(units[i]) if i == j else cosines_across(units[i], units[j])
        for i, j in pairs
    }


def _mean(*groups: Floats) -> float:
    pooled = np.concatenate(groups)
    return float(pooled.mean()) if len(pooled) else np.nan
