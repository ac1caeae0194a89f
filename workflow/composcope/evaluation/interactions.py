"""Where additivity fails: which pairs of concepts interact, and which combinations fit worst."""

from itertools import combinations

import numpy as np
import pandas as pd

from composcope.evaluation.sample import Sample
from composcope.evaluation.views import fit_means, is_identified
from composcope.geometry.interactions import PairSums
from composcope.results import Results

_WORST = 8


def measure_interactions(sample: Sample) -> Results:
    """On all combinations' mean embeddings, in the whole space. No probe is involved."""
    space, labels = sample.space, sample.combinations
    if not is_identified(sample):
        return Results()
    everything = np.ones(len(labels), dtype=bool)
    fit = fit_means(sample, labels, everything, np.empty((sample.dimension, 0)))
    if fit.count <= fit.rank or fit.raw_total <= 0:
        return Results()
    pairs = {
        pair: PairSums(labels, space.sizes, pair, sample.dimension)
        for pair in combinations(range(len(space.names)), 2)
    }
    misfit = np.zeros(len(labels))
    for means, indices in sample.mean_blocks(everything):
        residuals = means - fit.predict(labels[indices])
        misfit[indices] = np.einsum("ij,ij->i", residuals, residuals)
        for sums in pairs.values():
            sums.add(residuals, indices)

    records, warnings = [], []
    for (first, second), sums in pairs.items():
        explained, freedom = sums.explained()
        # By chance, each degree of freedom explains as much as one of those that are left.
        if left := fit.count - fit.rank - freedom:
            by_chance = (misfit.sum() - explained) / left
        elif sample.has_repeats:
            by_chance = _variance_of_a_mean(sample)
        else:
            by_chance = 0.0
            warnings = [
                "With these concepts and one image a combination, an interaction cannot be told "
                "from noise, so its share is not corrected for chance. Add repeated images."
            ]
        share = max(explained - freedom * by_chance, 0) / fit.raw_total
        records.append((space.names[first], space.names[second], share))

    worst = np.argsort(-misfit, kind="stable")[:_WORST]
    tables = {
        "interactions": pd.DataFrame(records, columns=["concept", "other", "share"]),
        "worst_combinations": pd.DataFrame(
            {
                "combination": [space.describe(labels[index]) for index in worst],
                "misfit": np.sqrt(misfit[worst] * fit.count / fit.raw_total),
                "row": [int(np.argmax(sample.combination_of == index)) for index in worst],
            }
        ),
    }
    return Results(tables, warnings)


def _variance_of_a_mean(sample: Sample) -> float:
    """What the scatter within combinations leaves in a combination's mean, on average."""
    squares = sum(float(np.vdot(block, block)) for block, _ in sample.blocks())
    everything = np.ones(len(sample.combinations), dtype=bool)
    of_means = sum(
        float(sample.images_each[indices] @ (means**2).sum(axis=1))
        for means, indices in sample.mean_blocks(everything)
    )
    within = (squares - of_means) / (sample.count - len(sample.combinations))
    return within * float((1 / sample.images_each).mean())
