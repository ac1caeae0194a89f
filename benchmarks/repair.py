"""ConceptModel against the other readouts on real embeddings. It prints docs/repair.md's tables.

It takes files from results/embeddings/. Each is run as it is, and in a harder form: with noise, and
with a random share of each cell left out.
"""

import argparse
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from composcope import headline
from composcope.core.folds import two_halves
from composcope.core.results import Results
from composcope.core.roles import group_codes
from composcope.core.sample import Sample
from composcope.io.archive import open_embeddings
from composcope.repair.study import measure_repair

METHODS = ["composcope", "crm", "additive", "logistic", "geodesic", "ideal_words"]
TIED_SHARE = 0.95
HARD_ACCURACY = 0.75


def figures(sample, pair):
    names = [sample.space.names[concept] for concept in pair]
    table = measure_repair(sample, Results({"pairs": pd.DataFrame()}), 0, names).tables["benchmark"]
    return table.query("world == 'open'").pivot(index="method", columns="metric", values="value")


def weakest_pair(points, space, codes, groups):
    entries = headline(points, space.decode(codes), groups=groups, details=True)["pairs"]
    row = entries.query("metric == 'pair_transfer'").sort_values("value").iloc[0]
    return tuple(sorted(map(space.concept_index, row[["concept", "other"]])))


def harder(points, space, codes, groups, pair, rng):
    """With the least noise, in steps of √2, at which the two concepts are read at 75%."""
    shares = rng.uniform(0.2, 1, [space.sizes[concept] for concept in pair])
    kept = rng.random(len(codes)) < shares[tuple(codes[:, pair].T)]
    groups = None if groups is None else np.unique_inverse(groups[kept])[1]
    noise, labels = rng.normal(size=points[kept].shape) * points.std(axis=0).mean(), codes[kept]
    for scale in 2 ** np.arange(-2, 6, 0.5):
        noisy = points[kept] + scale * noise
        found = headline(noisy, labels[:, pair], groups=groups, details=True)["concepts"]
        kappas = found.query("metric == 'pair_transfer_seen'")["value"].to_numpy()
        if np.prod(kappas + (1 - kappas) / np.take(space.sizes, pair)) < HARD_ACCURACY:
            break
    return Sample(noisy, space, labels, groups=groups)


def with_split(points, space, codes, groups, pair, rng, tied):
    """Half of the groups or images train. If `tied`, most of those lie on the table's diagonal."""
    train = two_halves(Sample(points, space, codes, groups=groups).canonical, 0)[0].train
    kept = np.ones(len(codes), bool)
    if tied:
        common = (codes[:, pair[0]] - codes[:, pair[1]]) % min(np.take(space.sizes, pair)) == 0
        few = round((train & common).sum() * (1 / TIED_SHARE - 1))
        kept = ~train | common
        kept[rng.choice(np.flatnonzero(~kept), few, replace=False)] = True
    groups = None if groups is None else np.unique_inverse(groups[kept])[1]
    return figures(Sample(points[kept], space, codes[kept], None, groups, 2 * ~train[kept]), pair)


def main(paths):
    rows, tied, balanced = {}, {}, {}
    for path in paths:
        with open_embeddings(path) as file:
            labels = file.labels
            data = (
                file.vectors[:].astype(float),
                labels.space,
                labels.codes,
                group_codes(labels.roles),
            )
        pair, rng = weakest_pair(*data), np.random.default_rng(0)
        name = f"{path.parent.name}, {path.stem}", " with ".join(np.take(labels.space.names, pair))
        samples = {"": Sample(*data[:3], groups=data[3]), "harder": harder(*data, pair, rng)}
        for kind, sample in samples.items():
            found = figures(sample, pair)
            rows[*name, kind] = {
                **found["harmonic_mean"][METHODS],
                "seen": found["seen"]["composcope"],
                "seen, logistic": found["seen"]["logistic"],
            }
        tied[name] = with_split(*data, pair, rng, True)["worst_group"][METHODS]
        balanced[name] = with_split(*data, pair, rng, False)["seen"][METHODS]
    titles = "Harmonic mean", "Worst group, with tied concepts", "Accuracy with every pair seen"
    for title, table in zip(titles, (rows, tied, balanced), strict=True):
        print(title, pd.DataFrame(table).T.round(3).to_string(), sep="\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    main(parser.parse_args().embeddings)
