"""Where additivity fails: which pairs of concepts interact, and which combinations fit worst."""

from itertools import combinations

import numpy as np
import pandas as pd
from tqdm import tqdm

from composcope.concepts.design import (
    concept_slices,
    design_gram,
    distinct_combinations,
    gram_inverse,
    means_by,
    one_hot,
)
from composcope.evaluation.rows import Rows
from composcope.evaluation.sample import Sample
from composcope.evaluation.views import fit_means, is_identified
from composcope.geometry.interactions import PairSums, WeightedDesign, interaction_p_values
from composcope.results import Results

_WORST = 8
_MOST_TESTED = 8_000


def measure_interactions(sample: Sample, seed: int = 0) -> Results:
    """On all combinations' mean embeddings, in the whole space. No probe is involved."""
    space, labels = sample.space, sample.combinations
    if not is_identified(sample):
        return Results()
    everything = np.ones(len(labels), dtype=bool)
    fit = fit_means(sample, labels, everything, np.empty((sample.dimension, 0)))
    if fit.count <= fit.rank or fit.raw_total <= 0:
        return Results()
    design = WeightedDesign(labels, space.sizes, np.ones(len(labels)))
    pairs = {
        pair: PairSums(design, pair, sample.dimension)
        for pair in combinations(range(len(space.names)), 2)
    }
    misfit = np.zeros(len(labels))
    for means, indices in sample.mean_blocks(everything):
        residuals = means - fit.predict(labels[indices])
        misfit[indices] = np.einsum("ij,ij->i", residuals, residuals)
        for sums in pairs.values():
            sums.add(residuals, indices)

    records, warnings = [], []
    for (first, second), sums in tqdm(pairs.items(), "Interactions", unit="pair", delay=10):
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
        "interactions": pd.DataFrame(records, columns=["concept", "other", "share"]).assign(
            p=np.minimum(len(pairs) * np.array(_p_values(sample, [*pairs], seed)), 1)
        ),
        "worst_combinations": pd.DataFrame(
            {
                "combination": [space.describe(labels[index]) for index in worst],
                "misfit": np.sqrt(misfit[worst] * fit.count / fit.raw_total),
                "row": [int(np.argmax(sample.combination_of == index)) for index in worst],
            }
        ),
    }
    return Results(tables, warnings)


def _p_values(sample: Sample, pairs: list[tuple[int, int]], seed: int) -> list[float]:
    """Each test needs independent points that outnumber the pair's cells."""
    sizes = sample.space.sizes
    rows = Rows.drawn(sample, _MOST_TESTED, pairs, seed)
    points = rows.points.astype(np.float64)
    if not rows.grouped and len(sizes) > 2:
        codes, index = distinct_combinations(rows.codes)
        counts = np.bincount(index).astype(float)
        return interaction_p_values(means_by(points, index), counts, codes, sizes, pairs)

    # With two concepts the points are the images. With groups, they are each group's mean in each
    # cell, once the other concepts are subtracted.
    design = one_hot(rows.codes, sizes)
    inverse = gram_inverse(design_gram(rows.codes, sizes))[0]
    factors, heads = inverse @ (design.T @ points), concept_slices(sizes)
    residuals, results = points - design @ factors, []
    for first, second in pairs:
        visits, index = distinct_combinations(
            np.column_stack([rows.codes[:, [first, second]], rows.units])
        )
        means = (
            means_by(residuals, index)
            + factors[heads[first]][visits[:, 0]]
            + factors[heads[second]][visits[:, 1]]
        )
        own_sizes = [sizes[first], sizes[second]]
        results += interaction_p_values(
            means, np.ones(len(means)), visits[:, :2], own_sizes, [(0, 1)]
        )
    return results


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
