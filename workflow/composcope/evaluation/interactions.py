"""Where additivity fails: which pairs of concepts interact, and which combinations fit worst."""

from itertools import combinations

import numpy as np
import pandas as pd

from composcope.common.results import Results, note
from composcope.concepts.pairs import PairTable
from composcope.evaluation.residuals import Residuals
from composcope.evaluation.sample import Sample
from composcope.evaluation.views import is_identified
from composcope.geometry.interactions import Interactions

_WORST = 8


def measure_interactions(sample: Sample) -> Results:
    """On all combinations' mean embeddings, in the whole space. No probe is involved."""
    sample, space, labels = sample.balanced.compact, sample.space, sample.combinations
    pairs = [*combinations(range(len(space.names)), 2)]
    if not is_identified(sample):
        return note("Interactions are left out, as the combinations do not identify the factors")
    found = Interactions(sample.mean_blocks, labels, space.sizes, pairs, np.ones(len(labels)))
    if not found.freedom or (total := found.fit.raw_total) <= 0:
        return note(
            "Interactions are left out, as a sum of factors fits these combinations exactly"
        )

    shares, warnings = [], []
    for squares, freedom in found.added:
        # By chance, each degree of freedom explains as much as one of those that are left.
        if left := found.freedom - freedom:
            by_chance = (found.misfit.sum() - squares) / left
        elif sample.has_repeats:
            by_chance = _variance_of_a_mean(sample)
        else:
            by_chance = 0.0
            warnings = [
                "With these concepts and one row a combination, an interaction cannot be told "
                "from noise, so its share is not corrected for chance. Add repeats."
            ]
        shares.append(max(squares - freedom * by_chance, 0) / total)

    worst = np.argsort(-found.misfit, kind="stable")[:_WORST]
    named = pd.DataFrame(np.take(space.names, pairs).tolist(), columns=["concept", "other"])
    p_values = np.minimum(len(pairs) * np.array(_p_values(sample, pairs, found)), 1)
    tables = {
        "interactions": named.assign(share=shares, p=p_values),
        "worst_combinations": pd.DataFrame(
            {
                "combination": [space.describe(labels[index]) for index in worst],
                "misfit": np.sqrt(found.misfit[worst] * len(labels) / total),
                "row": [int(np.argmax(sample.combination_of == index)) for index in worst],
            }
        ),
    }
    return Results(tables, warnings)


def _p_values(sample: Sample, pairs: list[tuple[int, int]], of_means: Interactions) -> list[float]:
    """Each test needs independent points that outnumber the pair's cells."""
    sizes, counts = sample.space.sizes, sample.images_each
    if sample.groups is None and len(sizes) > 2:
        if np.ptp(counts):
            of_means = Interactions(
                sample.mean_blocks, sample.combinations, sizes, pairs, 1.0 * counts
            )
        return of_means.p_values()

    # Otherwise the points are the visits, which with two concepts and no groups are the images.
    residuals, results = Residuals(sample), []
    for pair in pairs:
        table = PairTable.of(sample.codes, sizes, pair)
        visits = residuals.visits(table)
        codes, weights = table.cells[visits.cell_of], np.ones(len(visits.cell_of))
        results += Interactions(visits.blocks, codes, table.sizes, [(0, 1)], weights).p_values()
    return results


def _variance_of_a_mean(sample: Sample) -> float:
    """What the scatter within combinations leaves in a combination's mean, on average."""
    of_means = sum(
        float(sample.images_each[indices] @ (means**2).sum(axis=1))
        for means, indices in sample.mean_blocks()
    )
    within = (sample.total.squares - of_means) / (sample.count - len(sample.combinations))
    return within * float((1 / sample.images_each).mean())
