"""Do the intervals and tests keep their promises? Simulated data with known answers.

In each design the encoder is fixed: its factors, its interactions and its noise's spectrum. Each
run draws new images. An interval should cover the figure's mean over all runs.
"""

import argparse
import warnings
from dataclasses import dataclass
from itertools import combinations, product

import numpy as np
import pandas as pd

from composcope import audit
from composcope.common.results import Results, combine
from composcope.concepts.space import encode_labels
from composcope.evaluation.comparison import differences
from composcope.evaluation.interactions import measure_interactions
from composcope.evaluation.sample import Sample

METRICS = ["pair_transfer", "pair_transfer_seen", "parallelism", "accuracy"]
DIMENSION = 24


@dataclass(frozen=True)
class Design:
    sizes: tuple[int, ...]
    repeats: int
    groups: str | None = None
    unequal: bool = False


DESIGNS = {
    "4 × 4 × 3, 4 images each": Design((4, 4, 3), 4),
    "2 × 2, 30 images each": Design((2, 2), 30),
    "6 × 5, 8 images each": Design((6, 5), 8),
    "4 × 4, unequal counts": Design((4, 4), 12, unequal=True),
    "4 × 4 × 3, 16 scenes that show many combinations": Design((4, 4, 3), 6, "scenes"),
    "4 × 4, 32 objects in 4 poses, twice": Design((4, 4), 16, "objects"),
}


def labels_of(design, rng):
    grid = np.array([*product(*map(range, design.sizes))])
    counts = rng.integers(3, 2 * design.repeats, len(grid)) if design.unequal else design.repeats
    codes = np.repeat(grid, counts, axis=0)
    groups = {
        None: None,
        "scenes": rng.permutation(len(codes)) % 16,
        "objects": codes[:, 0] * 8 + np.arange(len(codes)) % 8,
    }[design.groups]
    return codes, groups


def encoder(design, codes, groups, rng, interaction):
    """A function that draws one model's embeddings of new images."""
    signal = sum(rng.normal(size=(n, DIMENSION))[codes[:, i]] for i, n in enumerate(design.sizes))
    for i, j in combinations(range(len(design.sizes)), 2):
        table = rng.normal(size=(design.sizes[i], design.sizes[j], DIMENSION))
        signal = signal + interaction * table[codes[:, i], codes[:, j]]
    spectrum = 5 / np.arange(1, DIMENSION + 1) ** 0.35

    def draw(rng):
        noise = rng.normal(size=signal.shape)
        if groups is not None:
            noise = 0.8 * noise + 0.6 * rng.normal(size=(groups.max() + 1, DIMENSION))[groups]
        return signal + noise * spectrum

    return draw


def simulate(design, runs, seed):
    rng = np.random.default_rng(seed)
    codes, groups = labels_of(design, rng)

    draw, row = encoder(design, codes, groups, rng, 0.6), {}
    options = {"shuffles": 0, "groups": groups, "experiments": [], "repair": False}
    models = [audit(draw(rng), codes, "additive", **options) for _ in range(runs)]
    overall = pd.concat(each.metrics.query("concept == ''") for each in models)
    for metric in METRICS:
        own = overall[overall["metric"] == metric]
        truth = own["value"].mean()
        row[f"{metric}: mean"] = truth
        row[f"{metric}: half-width in standard deviations"] = (
            (own["high"] - own["low"]).mean() / 2 / own["value"].std()
        )
        row[f"{metric}: covered"] = ((own["low"] <= truth) & (truth <= own["high"])).mean()

    # Sets of equal models are drawn from those runs, so they overlap.
    tables = combine(
        Results(
            {
                name: each.tables[name].query(f"metric in {METRICS}")
                for name in ("metrics", "deviations")
            }
        ).labelled(dataset="data", model=str(index))
        for index, each in enumerate(models)
    ).tables
    for count in (2, 10):
        different = []
        for _ in range(runs):
            chosen = [*map(str, rng.choice(runs, count, replace=False))]
            metrics, deviations = (each[each["model"].isin(chosen)] for each in tables.values())
            table = differences(metrics[metrics["concept"] == ""], deviations)
            different.append((table["low"] > 0).groupby(table["metric"]).any()[METRICS])
        for metric in METRICS:
            row[f"{metric}: {count} equal models differ"] = pd.DataFrame(different)[metric].mean()

    draw, named = encoder(design, codes, groups, rng, 0), []
    for _ in range(5 * runs):
        sample = Sample(draw(rng), *encode_labels(pd.DataFrame(codes)), groups=groups)
        named.append((measure_interactions(sample).tables["interactions"]["p"] < 0.05).any())
    row["an interaction is named"] = np.mean(named)
    return row


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    parser.add_argument("--seed", type=int, default=2)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    rows = {name: simulate(each, arguments.runs, arguments.seed) for name, each in DESIGNS.items()}
    print(*(f"{number}: {name}" for number, name in enumerate(rows)), sep="\n")
    print(pd.DataFrame(rows.values()).T.round(3).to_string())
