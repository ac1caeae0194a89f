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
from composcope.analyses.comparison import differences
from composcope.analyses.running import Runner
from composcope.analyses.twins import is_clear
from composcope.core.results import combine
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.registry.analyses import BY_NAME

VERDICT = ["pair_transfer", "pair_transfer_seen", "parallelism"]


@dataclass(frozen=True)
class Design:
    """`counts` is the number of images in each combination, or a list of them. Each image comes in
    `copies` versions, and the columns' units are spread over some `decades`."""

    sizes: tuple[int, ...]
    counts: int | tuple[int, ...]
    groups: str | None = None
    dimension: int = 24
    copies: int = 1
    decades: int = 0


DESIGNS = {
    "4 × 4 × 3, 4 images each": Design((4, 4, 3), 4),
    "2 × 2, 30 images each": Design((2, 2), 30),
    "6 × 5, 8 images each": Design((6, 5), 8),
    "4 × 4, 3 to 21 images": Design(
        (4, 4), (20, 4, 6, 7, 6, 19, 21, 15, 3, 4, 9, 12, 16, 13, 8, 6)
    ),
    "4 × 4 × 3, 16 scenes that show many combinations": Design((4, 4, 3), 6, "scenes"),
    "4 × 4, 32 objects in 4 poses, twice": Design((4, 4), 16, "objects"),
    "2 × 3, 50 images each, 128 dimensions": Design((2, 3), 50, dimension=128),
    "3 × 3, 10 images each, 128 dimensions": Design((3, 3), 10, dimension=128),
    "2 × 2, 700, 40, 12 and 210 images": Design((2, 2), (700, 40, 12, 210), dimension=128),
    "3 × 3, 30 images each, in 4 near-copies": Design((3, 3), 30, dimension=64, copies=4),
    "3 × 3, 30 images each, units over 6 decades": Design((3, 3), 30, dimension=64, decades=6),
    "6 × 6, 5 images each, 1,024 dimensions": Design((6, 6), 5, dimension=1024),
}


def labels_of(design, rng):
    codes = np.repeat([*product(*map(range, design.sizes))], design.counts, axis=0)
    groups = {
        None: None,
        "scenes": rng.permutation(len(codes)) % 16,
        "objects": codes[:, 0] * 8 + np.arange(len(codes)) % 8,
    }[design.groups]
    return codes, groups


def encoder(design, codes, groups, rng, interaction):
    """A function that draws one model's embeddings of new images. An `interaction` of 1 is as
    large as a factor."""
    sizes, dimension = design.sizes, design.dimension
    signal = sum(rng.normal(size=(n, dimension))[codes[:, i]] for i, n in enumerate(sizes))
    for i, j in combinations(range(len(sizes)), 2):
        table = rng.normal(size=(sizes[i], sizes[j], dimension))
        signal = signal + interaction * table[codes[:, i], codes[:, j]]
    # Noise grows with the dimension, so that no design is read perfectly.
    spectrum = 5 * (dimension / 24) ** 0.6 / np.arange(1, dimension + 1) ** 0.35
    units = 10 ** (design.decades * rng.random(dimension))

    def draw(rng):
        noise = rng.normal(size=signal.shape)
        if groups is not None:
            noise = 0.8 * noise + 0.6 * rng.normal(size=(groups.max() + 1, dimension))[groups]
        noise = np.tile(noise, (design.copies, 1))
        noise += 0.05 * (design.copies > 1) * rng.normal(size=noise.shape)
        return (np.tile(signal, (design.copies, 1)) + noise * spectrum) * units

    return draw


class Simulation:
    def __init__(self, design, runs, seed):
        self.design, self.runs, self.rng = design, runs, np.random.default_rng(seed)
        self.images, self.groups = labels_of(design, self.rng)
        self.codes = np.tile(self.images, (design.copies, 1))
        self.labels = encode_labels(pd.DataFrame(self.codes))

    def encoder(self, interaction):
        return encoder(self.design, self.images, self.groups, self.rng, interaction)

    def measure(self, analysis, draw, **settings):
        sample = Sample(draw(self.rng), *self.labels, groups=self.groups)
        return Runner(sample, settings).run(BY_NAME[analysis])

    def intervals(self):
        draw = self.encoder(0.6)
        options = {"shuffles": 0, "groups": self.groups, "experiments": [], "repair": False}
        models = (
            audit(draw(self.rng), self.codes, "additive", **options) for _ in range(self.runs)
        )
        overall = pd.concat(each.metrics.query("concept == ''") for each in models)
        for metric in [*VERDICT, "accuracy"]:
            own = overall[overall["metric"] == metric]
            truth = own["value"].mean()
            yield f"{metric}: mean", truth
            yield f"{metric}: covered", ((own["low"] <= truth) & (truth <= own["high"])).mean()

    def equal_models(self):
        """Sets of ten are drawn from five times as many models as there are runs. In a small pool
        one odd model spoils every set that it is in, and the rate is then mostly luck."""
        draw, protocol = self.encoder(0.6), {"dataset": "", "probe": "", "scoring": ""}
        pool = [
            self.measure("pairs", draw, seed=0, quick=True).labelled(**protocol, model=str(index))
            for index in range(5 * self.runs)
        ]
        different = []
        for _ in range(2 * self.runs):
            tables = combine(pool[i] for i in self.rng.choice(len(pool), 10, replace=False)).tables
            table = differences(tables["metrics"].query("concept == ''"), tables["deviations"])
            different.append((table["low"] > 0).groupby(table["metric"]).any()[VERDICT])
        for metric, rate in pd.DataFrame(different).mean().items():
            yield f"{metric}: ten equal models differ", rate

    def blame(self):
        """Each run has a new encoder."""
        for name, interaction in {"additive data": 0, "an interaction": 1}.items():
            blamed = []
            for _ in range(self.runs):
                pairs = self.measure("pairs", self.encoder(interaction), seed=0).tables["pairs"]
                excesses = pairs.query("metric == 'pair_transfer_excess'")
                blamed.append(any(map(is_clear, excesses["value"], excesses["low"])))
            yield f"{name} is blamed", np.mean(blamed)

    def interactions(self):
        draw = self.encoder(0)
        tables = (self.measure("interactions", draw).tables for _ in range(5 * self.runs))
        yield (
            "additive data interacts",
            np.mean([(t["interactions"]["p"] < 0.05).any() for t in tables]),
        )


CHECKS = ["blame", "equal_models", "intervals", "interactions"]

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=60)
    parser.add_argument("--seed", type=int, default=2)
    parser.add_argument("--checks", nargs="+", choices=CHECKS, default=CHECKS)
    parser.add_argument("--designs", nargs="+", type=int, help="by their places, from 0")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    for place, (name, design) in enumerate(DESIGNS.items()):
        if arguments.designs and place not in arguments.designs:
            continue
        print(name)
        for check in arguments.checks:
            simulation = Simulation(design, arguments.runs, arguments.seed)
            for figure, value in getattr(simulation, check)():
                print(f"  {value:.3f}  {figure}", flush=True)
