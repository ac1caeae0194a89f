"""How nearly orthogonal the factors of different concepts are."""

from collections.abc import Sequence
from itertools import combinations, combinations_with_replacement

import numpy as np

from composcope.common.arrays import Floats
from composcope.common.results import Results
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import metric_results, summarise
from composcope.evaluation.views import View
from composcope.geometry.additive import RANK_TOLERANCE
from composcope.geometry.orthogonality import (
    cosines_across,
    cosines_within,
    differences,
    directions,
    principal_angles,
)

Pair = tuple[int, int]


def measure_orthogonality(sample: Sample, views: Sequence[View]) -> Results:
    names, splits = sample.space.names, [view.split for view in views]
    scores, cosine_rows, angle_rows = [], [], []
    for view in views:
        factors = view.factors or [np.zeros((2, 1))] * len(names)
        cosines, between_differences = _cosines(factors)
        scores.append(
            [
                (
                    "cosine_within",
                    "",
                    _mean(*(cosine for (i, j), cosine in cosines.items() if i == j)),
                ),
                (
                    "cosine_across",
                    "",
                    _mean(*(cosine for (i, j), cosine in cosines.items() if i != j)),
                ),
                ("cosine_difference", "", _mean(*between_differences.values())),
            ]
        )
        cosine_rows.append(
            [(names[i], names[j], _mean(cosine)) for (i, j), cosine in cosines.items()]
        )
        own = []
        for (i, j), cosine in between_differences.items():
            angles = principal_angles(factors[i], factors[j])
            quantities = {
                "cosine_difference": cosine,
                "smallest_angle": angles[:1],
                "mean_angle": angles,
            }
            own += [
                (names[i], names[j], name, _mean(values)) for name, values in quantities.items()
            ]
        angle_rows.append(own)
    tables = metric_results(splits, scores).tables
    tables["cosines"] = summarise(splits, cosine_rows, ["concept", "other"], (0, 1))
    table = summarise(splits, angle_rows, ["concept", "other", "quantity"], (0, 90))
    of_cosines = table["quantity"] == "cosine_difference"
    table.loc[of_cosines, "high"] = table.loc[of_cosines, "high"].clip(upper=1)
    tables["angles"] = table
    return Results(tables)


def _cosines(factors: list[Floats]) -> tuple[dict[Pair, Floats], dict[Pair, Floats]]:
    """For each two concepts: |cos| between their factors, and between their difference vectors."""
    negligible = RANK_TOLERANCE * max(
        float(np.linalg.norm(block, axis=1).max()) for block in factors
    )
    units = [directions(block, negligible) for block in factors]
    steps = [directions(differences(block), negligible) for block in factors]
    of_factors = {
        (i, j): cosines_within(units[i]) if i == j else cosines_across(units[i], units[j])
        for i, j in combinations_with_replacement(range(len(factors)), 2)
    }
    return of_factors, {
        (i, j): cosines_across(steps[i], steps[j]) for i, j in combinations(range(len(factors)), 2)
    }


def _mean(*groups: Floats) -> float:
    count = sum(map(len, groups))
    return float(sum(group.sum() for group in groups) / count) if count else np.nan
