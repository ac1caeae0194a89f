"""ConceptModel against the other readouts on real embeddings, under three kinds of training set.

It takes files from results/embeddings/, and `--labels` and `--groups` as `composcope audit` does.
"""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.utils.class_weight import compute_sample_weight

from composcope import ConceptModel
from composcope.commands.reading import labels_of, opened
from composcope.concepts.groups import halves
from composcope.evaluation.pairs import measure_pairs
from composcope.probes.logistic import PENALTY
from composcope.readouts.baselines import crm
from composcope.readouts.benchmark import measure_benchmark

TIED_SHARE = 0.95


def logistic(points, codes, queries, weights=None):
    strength = 1 / (PENALTY * points.var(axis=0).mean() * len(points))
    probe = LogisticRegression(C=strength, max_iter=1000)
    return np.column_stack([probe.fit(points, own, weights).predict(queries) for own in codes.T])


def unseen_pairs(sample, seed):
    table = (
        measure_benchmark(sample, measure_pairs(sample, seed, quick=True), seed)
        .tables["benchmark"]
        .query("world == 'open'")
    )
    wide = table.pivot(index="method", columns="metric", values="value")
    return wide[["seen", "unseen", "harmonic_mean"]]


def tied_concepts(points, sample, half_of, rng):
    """Mean worst-group accuracy over the pairs of concepts and both halves."""
    worst = []
    for pair in combinations(range(len(sample.space.sizes)), 2):
        codes, sizes = sample.codes[:, pair], tuple(sample.space.sizes[each] for each in pair)
        tied, cells = (codes[:, 0] - codes[:, 1]) % min(sizes) == 0, codes @ [sizes[1], 1]
        for half in (0, 1):
            majority, others = (np.flatnonzero((half_of == half) & each) for each in (tied, ~tied))
            few = rng.choice(others, round(len(majority) * (1 / TIED_SHARE - 1)), replace=False)
            trained, tested = np.r_[majority, few], half_of != half
            x, y, queries = points[trained], codes[trained], points[tested]
            groups = None if sample.groups is None else sample.groups[trained]
            everything = np.ones(sizes, bool)
            contest = crm(x, y, sizes, x.shape[1]).contest(queries, everything, ~everything)
            balance = compute_sample_weight("balanced", cells[trained])
            predicted = {
                "composcope": ConceptModel().fit(x, y, groups).predict(queries).to_numpy(),
                "crm": np.column_stack(np.divmod(contest.winner, sizes[1])),
                "group-balanced logistic": logistic(x, y, queries, balance),
            }
            right = {name: (each == codes[tested]).all(axis=1) for name, each in predicted.items()}
            worst.append(pd.DataFrame(right).groupby(cells[tested]).mean().min())
    return pd.DataFrame(worst).mean()


def every_pair_seen(points, sample, half_of):
    """Mean accuracy over the concepts and both halves."""
    found = []
    for half in (0, 1):
        trained, tested = half_of == half, half_of != half
        x, y = points[trained], sample.codes[trained]
        groups = None if sample.groups is None else sample.groups[trained]
        predicted = {
            "composcope": ConceptModel().fit(x, y, groups).predict(points[tested]).to_numpy(),
            "logistic": logistic(x, y, points[tested]),
        }
        found.append(
            {name: (each == sample.codes[tested]).mean() for name, each in predicted.items()}
        )
    return pd.DataFrame(found).mean()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", nargs="+", type=Path)
    parser.add_argument("--labels")
    parser.add_argument("--groups")
    parser.add_argument("--tied", action="store_true", help="also with two concepts tied")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    selection = {key: value for key in ("labels", "groups") if (value := getattr(arguments, key))}
    for path in arguments.embeddings:
        with opened(path, None, labels_of([path], selection), selection) as given:
            points_sample, groups = given.sample, given.sample.groups
            points = points_sample.take(np.arange(points_sample.count))
        rng = np.random.default_rng(arguments.seed)
        units = np.arange(len(points)) if groups is None else groups
        half_of = halves(
            units, np.column_stack([points_sample.codes, points_sample.combination_of]), rng
        )
        print(path, unseen_pairs(points_sample, arguments.seed).round(3), sep="\n")
        centred = points - points.mean(axis=0)
        print(
            "every pair seen:", every_pair_seen(centred, points_sample, half_of).round(3).to_dict()
        )
        if arguments.tied:
            print(
                "tied, worst group:",
                tied_concepts(centred, points_sample, half_of, rng).round(3).to_dict(),
            )
