"""Embeddings whose structure is known by construction."""

from itertools import product

import numpy as np
import pandas as pd

from composcope.audits import named_results
from composcope.report.findings import findings


def grid(*sizes, repeats=1):
    codes = np.repeat(list(product(*map(range, sizes))), repeats, axis=0)
    return pd.DataFrame(codes, columns=list("abcdefgh"[: len(sizes)]))


def random_factors(labels, dimension, rng):
    factors = [rng.normal(size=(labels[name].max() + 1, dimension)) for name in labels]
    return [block - block.mean(axis=0) for block in factors]


def summed(labels, factors):
    return sum(block[labels[name]] for name, block in zip(labels, factors, strict=True))


def additive(labels, dimension=24, noise=0.0, seed=0):
    rng = np.random.default_rng(seed)
    points = summed(labels, random_factors(labels, dimension, rng))
    return points + noise * rng.normal(size=points.shape)


def entangled(repeats=40):
    """Each pair of values has a vector of its own, as large as half a concept's."""
    labels, rng = grid(4, 4, repeats=repeats), np.random.default_rng(5)
    points = (
        additive(labels, 16, noise=0.5)
        + 0.8 * rng.normal(size=(4, 4, 16))[labels["a"], labels["b"]]
    )
    split = np.where((labels["a"] == labels["b"]) | (np.arange(len(labels)) % 2), "test", "train")
    return points, labels, split


def sentences(result):
    """An audit's findings, with the details that its page folds away."""
    found = findings(named_results({"this model": result}, "data").tables)
    return found.sentences + found.further


def said(result):
    return " ".join(sentences(result))
