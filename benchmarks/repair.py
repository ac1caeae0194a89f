"""ConceptModel beside its rivals on real embeddings. It prints the tables of docs/repair.md.

It takes files from results/embeddings/, and uses only the public interface, so that it can measure
an earlier release too. Each file is run with random concepts, two and then three at a time.
"""

import argparse
import time
import warnings
from pathlib import Path

import h5py
import numpy as np
import pandas as pd

from composcope import ConceptModel, audit

METHODS = ["composcope", "crm", "additive", "logistic", "reweighted", "geodesic"]
DRAWS = 4
THRESHOLDS = (0, 0.5, 0.7, 0.9)


def read(path):
    """The embeddings, the labels and the groups."""
    with h5py.File(path) as file:
        labels = pd.DataFrame(file["labels"][:], columns=file["concepts"].asstr()[:])
        groups = np.unique_inverse(file["groups"][:])[1] if "groups" in file else None
        return file["embeddings"][:], labels, groups


def with_gaps(labels, groups, rng):
    """Half of the rows or groups train, less a diagonal of each concept's table with the next."""
    units = np.arange(len(labels)) if groups is None else groups
    half, codes = (rng.permutation(units.max() + 1) % 2 == 0)[units], labels.to_numpy()
    unseen = np.zeros(len(labels), bool)
    for first, second in zip(codes.T, codes.T[1:], strict=False):
        one, other = (rng.permutation(column.max() + 1)[column] for column in (first, second))
        unseen |= (one - other) % min(max(first.max(), second.max()) + 1, 4) == 0
    return half & ~unseen, ~half, unseen


def harmonic(right, unseen):
    sides = right[unseen].mean(), right[~unseen].mean()
    return 2 * np.prod(sides) / max(sum(sides), 1e-9)


def rivals(points, labels, groups, train, test):
    kept, split = train | test, np.where(train, "train", "test")
    options = {"split": split[kept], "repair": [*labels][:2], "shuffles": 0, "experiments": []}
    own = None if groups is None else groups[kept]
    table = audit(points[kept], labels[kept], "additive", groups=own, **options).tables["benchmark"]
    rows = table.query("world == 'open' and metric == 'harmonic_mean'")
    return rows.set_index("method")["value"].reindex(METHODS).to_dict()


def deployed(points, labels, groups, train, test, unseen, rng):
    """The test rows are halved into a pool without labels and the rows that are scored."""
    units = np.arange(len(labels)) if groups is None else groups
    pool = test & (rng.random(units.max() + 1) < 0.5)[units]
    scored, own = test & ~pool, None if groups is None else groups[train]
    truth, new = labels[scored].to_numpy(), unseen[scored]

    def merit(model):
        return harmonic((model.predict(points[scored]).to_numpy() == truth).all(axis=1), new)

    start = time.process_time()
    model = ConceptModel().fit(points[train], labels[train], own)
    found = {"seconds": time.process_time() - start, "alone": merit(model)}
    if not hasattr(model, "predict_proba"):
        return found
    both = np.vstack([points[train], points[pool]])
    for name, guessed in (("self-training", model.predict(points[pool])), ("oracle", labels[pool])):
        found[name] = merit(ConceptModel().fit(both, pd.concat([labels[train], guessed])))
    adapted = ConceptModel().fit(points[train], labels[train], own, unlabelled=points[pool])
    found["unlabelled"] = merit(adapted)
    chances, right = model.predict_proba(points[scored]), model.predict(points[scored]) == truth
    sure = np.column_stack([chances[name].max(axis=1) for name in labels])
    for name, side in (("seen", ~new), ("unseen", new)):
        found[f"overconfidence, {name}"] = (sure - right.to_numpy())[side].mean()
    for threshold in THRESHOLDS:
        found[f"answered at {threshold}"] = (sure >= threshold).mean()
        found[f"right at {threshold}"] = right.to_numpy()[sure >= threshold].mean()
    return found


def main(paths):
    rows = {}
    for path in paths:
        points, labels, groups = read(path)
        for count in (2, 3):
            rng, found = np.random.default_rng(0), []
            for _ in range(DRAWS):
                names = [*rng.permutation(labels.columns[labels.nunique() > 2])[:count]]
                train, test, unseen = with_gaps(labels[names], groups, rng)
                given = points, labels[names], groups, train, test
                found.append(rivals(*given) | deployed(*given, unseen, np.random.default_rng(0)))
            rows[path.parent.name, path.stem, count] = pd.DataFrame(found).mean()
    table = pd.DataFrame(rows).T
    table.loc[("mean", "", ""), :] = table.mean()
    for pattern in ("|".join(METHODS) + "|seconds", "alone|unlab|self|oracle|over", " at "):
        print(table.filter(regex=pattern).round(2).to_string(), end="\n\n")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    main(parser.parse_args().embeddings)
