"""The second paper's Table 1 and figure 4, beside baselines and under noise.

The paper leaves its set-up open, and this is our reading. Circles of radius 1 to n and parabolas
y = x² + s (x from −1 to 1) are divided by n. After `storage` points, the next 100 are scored.
Layer 1 stores φ(x). Layer 2 stores wwᵀ, where w is the last singular vector of a point and its 5
best matches. Layer 3 stores the null projector of such a group of layer-2 vectors, cut off at 10⁻³.
"""

from collections.abc import Iterator
from itertools import product

import numpy as np
import pandas as pd
from scipy.spatial import KDTree
from tqdm import tqdm

from composcope.core.arrays import Floats, Integers
from composcope.core.results import Results
from composcope.papers.circles import (
    Shape,
    circle,
    circles,
    circles_and_parabolas,
    matched,
    mixture,
)
from composcope.signatures import AttentionStack, Signature, discover

SEEDS = 5
SIZES = (4, 6, 8)
STORAGES = (4000, 4500, 5000, 5500)
NOISES = (0.0, 1e-6, 1e-4, 1e-3, 1e-2)
_NOISE_SEEDS = 2
_SCORED = 100
_MIXED = "circles+parabolas"

# As published, for n = 4, 6 and 8, by data set, layer and storage. Shown beside our figures.
_PAPER = {
    ("circles", 2, 4000): (98.8, 96.2, 96.0),
    ("circles", 2, 5000): (99.0, 98.0, 97.6),
    (_MIXED, 2, 4000): (97.9, 97.2, 96.9),
    (_MIXED, 2, 5000): (98.3, 98.9, 97.2),
    (_MIXED, 3, 4000): (99.5, 99.4, 98.9),
    (_MIXED, 3, 5000): (99.7, 99.3, 98.7),
}

Score = tuple[str, str, int, float]
"""What was measured, the method, the layer and a share."""


def run(seed: int) -> Results:
    settings = [(*case, 0.0, SEEDS) for case in product(("circles", _MIXED), SIZES, STORAGES)]
    settings += [(_MIXED, 6, 4000, noise, _NOISE_SEEDS) for noise in NOISES[1:]]
    records = [
        (dataset, n, storage, noise, *score)
        for dataset, n, storage, noise, seeds in tqdm(settings, "Table 1", unit="setting", delay=5)
        for repeat in range(seeds)
        for score in trial(dataset, n, storage, noise, np.random.default_rng([seed, repeat]))
    ]
    keys = ["dataset", "n", "storage", "noise", "quantity", "method", "layer"]
    table = (
        pd.DataFrame(records, columns=[*keys, "percent"])
        .groupby(keys, sort=False, as_index=False)
        .mean()
    )
    table["percent"] *= 100
    exact = table[table["noise"] == 0]
    cells = exact.loc[
        exact["quantity"] == "same", ["method", "dataset", "n", "storage", "layer", "percent"]
    ]
    published = {
        (*key, n): value for key, row in _PAPER.items() for n, value in zip(SIZES, row, strict=True)
    }
    cells["paper"] = [
        published.get(tuple(key), np.nan)
        for key in cells[["dataset", "layer", "storage", "n"]].to_numpy()
    ]
    swept = table[(table["dataset"] == _MIXED) & (table["n"] == 6) & (table["storage"] == 4000)]
    tables = {
        "signatures/table1": cells,
        "unseen_circles": exact.loc[exact["quantity"] == "unseen", ["n", "storage", "percent"]],
        "stored_signatures": exact.loc[
            exact["quantity"] == "right", ["dataset", "n", "storage", "percent"]
        ],
        "noise_sweep": swept.loc[swept["layer"] == 2, ["noise", "quantity", "method", "percent"]],
    }
    points, _ = mixture(circles_and_parabolas(4), 1600, np.random.default_rng(seed))
    tables["curves"] = pd.DataFrame(points, columns=["x", "y"]).assign(
        entry=discover(points, noise=0).assign(points)
    )
    return Results(tables)


def trial(
    dataset: str, n: int, storage: int, noise: float, rng: np.random.Generator
) -> Iterator[Score]:
    """Stream `storage` points, and score the 100 after them."""
    curves = circles_and_parabolas(n) if dataset == _MIXED else circles(n)
    points, curve = mixture(curves, storage + _SCORED, rng, noise)
    points /= n
    # At layer 2, "same" means one curve; at layer 3, one kind of curve.
    truths = {2: curve, 3: curve // n} if dataset == _MIXED else {2: curve}
    stack = AttentionStack(layers=max(truths), storage=storage)
    stack.store(points[:storage])
    attended = stack.feed(points[storage:])
    neighbours = KDTree(points[:storage]).query(points[storage:], stack.top_k)[1]
    discovered = _discovered(points, storage, noise / n, rng)
    for layer, truth in truths.items():
        scored = truth[storage:, None]
        yield "same", "attention", layer, float((truth[attended[layer - 1]] == scored).mean())
        yield (
            "same",
            "discover",
            layer,
            float((matched(discovered[layer], truth) == truth)[storage:].mean()),
        )
        yield "same", "euclidean", layer, float((truth[neighbours] == scored).mean())
        yield "same", "chance", layer, float((truth[:storage] == scored).mean())

    def projector(shape: Shape) -> Floats:
        return Signature.fit(shape(20, rng) / n).projector.ravel()

    exact = np.array([projector(shape) for shape in curves])[curve[_SCORED:]]
    yield "right", "attention", 2, float(((stack.stored(2) * exact).sum(axis=1) > 0.999).mean())
    if dataset == _MIXED:
        unseen = [
            Signature.fit(circle(radius / n, 20, rng)).projector.ravel()
            for radius in rng.uniform(1, 10, _SCORED)
        ]
        yield (
            "unseen",
            "attention",
            3,
            float((truths[3][stack.query(unseen, layer=2)[-1]] == 0).mean()),
        )


def _discovered(
    points: Floats, storage: int, noise: float, rng: np.random.Generator
) -> dict[int, Integers]:
    """Each point's entry, for layer 2, and its entry's family, for layer 3."""
    dictionary = discover(points[:storage], 2, noise, seed=int(rng.integers(2**31)))
    entries = dictionary.assign(points)
    family_of = [
        next(
            (index for index, family in enumerate(dictionary.families) if entry in family.members),
            -1,
        )
        for entry in dictionary.signatures
    ]
    return {2: entries, 3: np.array([*family_of, -1])[entries]}
