"""The forecast beside what then happens, and planned cells beside random ones.

It takes files from results/embeddings/. A third of the cells of two concepts are removed at random.
Readouts are fitted to half of the remaining rows or groups, and scored on the other half's gaps.
"""

import argparse
import warnings
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from composcope import ConceptModel, plan
from composcope.core.sample import Sample
from composcope.core.screening import screen
from composcope.core.space import encode_labels
from composcope.core.training import train
from composcope.data.gaps import Gaps
from composcope.repair.forecast import measure_forecast
from repair import read

REMOVALS, ADDED_CELLS = 25, 2


def removal(labels, rng):
    """Two concepts' labels, and the rows of the removed cells. The rest stay linked."""
    pairs = [[*pair] for pair in combinations(labels, 2) if labels[[*pair]].nunique().min() > 2]
    while True:
        both = labels[pairs[rng.integers(len(pairs))]]
        codes, sizes = both.to_numpy(), both.nunique().tolist()
        order = rng.permutation(np.prod(sizes)).reshape(sizes)
        gone = (order < order.size // 3)[*codes.T]
        if not Gaps.of(codes[~gone], sizes, (0, 1)).unlinked.any():
            return both, gone


def by_cell(predicted, labels):
    return (labels == np.asarray(predicted)).groupby([*labels.to_numpy().T]).mean().mean()


def one_removal(points, labels, groups, rng):
    labels, gone = removal(labels, rng)
    units = np.arange(len(labels)) if groups is None else groups
    half = (rng.permutation(units.max() + 1) % 2 == 0)[units]
    had, met = half & ~gone, ~half & gone
    own = None if groups is None else np.unique_inverse(groups[had])[1]
    sample = Sample(points[had], *encode_labels(labels[had]), groups=own)
    evidence = screen(sample).evidence
    table = measure_forecast(evidence, [0, 1], 0).tables["forecast"]
    probe = train(evidence, "logistic", np.ones(evidence.count, bool))
    model = ConceptModel().fit(points[had], labels[had], own)
    happened = {
        "logistic": by_cell(probe.predict(evidence.scales.transform(points[met])), labels[met]),
        "composcope": by_cell(model.predict(points[met]), labels[met]),
    }
    table["happened"] = [happened[row.method][row.concept] for row in table.itertuples()]

    cells = plan(labels[had])[[*labels]].to_numpy()
    gains = {}
    for name, order in (("planned", cells), ("random", rng.permutation(cells))):
        more = had | half & (labels.to_numpy()[:, None] == order[:ADDED_CELLS]).all(axis=2).any(
            axis=1
        )
        gains[name] = (
            ConceptModel().fit(points[more], labels[more]).score(points[~half], labels[~half])
        )
    before = model.score(points[~half], labels[~half])
    return table.assign(**{name: score - before for name, score in gains.items()})


def main(paths):
    parts = []
    for path in paths:
        given, rng = read(path), np.random.default_rng(0)
        name = f"{path.parent.name}, {path.stem}"
        parts += [one_removal(*given, rng).assign(data=name) for _ in range(REMOVALS)]
    table = (
        pd.concat(parts)
        .dropna(subset="value")
        .eval(
            """bias = value - happened
        error = abs(bias)
        width = high - low
        coverage = (low <= happened) & (happened <= high)"""
        )
    )
    columns = ["happened", "bias", "error", "width", "coverage", "planned", "random"]
    print(table.groupby(["data", "method"])[columns].mean().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("embeddings", nargs="+", type=Path)
    warnings.simplefilter("ignore")
    main(parser.parse_args().embeddings)
