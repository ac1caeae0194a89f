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
from composcope.signatures import AttentionStack, Family, Signature, discover
from composcope.util.progress import progress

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
    """Return Table 1, the tables beside it, and the curves of figure 4."""
    table = _mean_percentages(seed)
    exact = table[table["noise"] == 0]
    same = exact[exact["quantity"] == "same"]
    unseen = exact[exact["quantity"] == "unseen"]
    right = exact[exact["quantity"] == "right"]
    swept = table[(table["dataset"] == _MIXED) & (table["n"] == 6) & (table["storage"] == 4000)]
    swept = swept[swept["layer"] == 2]
    tables = {
        "signatures/table1": _beside_the_paper(same),
        "unseen_circles": unseen[["n", "storage", "percent"]],
        "stored_signatures": right[["dataset", "n", "storage", "percent"]],
        "noise_sweep": swept[["noise", "quantity", "method", "percent"]],
        "curves": _curves(seed),
    }
    return Results(tables)


def _mean_percentages(seed: int) -> pd.DataFrame:
    """Return every setting's scores, as percentages averaged over its repeats."""
    settings = [(*case, 0.0, SEEDS) for case in product(("circles", _MIXED), SIZES, STORAGES)]
    settings += [(_MIXED, 6, 4000, noise, _NOISE_SEEDS) for noise in NOISES[1:]]
    records = []
    for dataset, n, storage, noise, seeds in progress(settings, "Table 1", unit="setting", delay=5):
        for repeat in range(seeds):
            rng = np.random.default_rng([seed, repeat])
            for score in trial(dataset, n, storage, noise, rng):
                records.append((dataset, n, storage, noise, *score))
    keys = ["dataset", "n", "storage", "noise", "quantity", "method", "layer"]
    scores = pd.DataFrame(records, columns=[*keys, "percent"])
    table = scores.groupby(keys, sort=False, as_index=False).mean()
    table["percent"] *= 100
    return table


def _beside_the_paper(scores: pd.DataFrame) -> pd.DataFrame:
    """Return the cells of Table 1, with the published value where there is one."""
    published = {}
    for setting, values in _PAPER.items():
        for n, value in zip(SIZES, values, strict=True):
            published[(*setting, n)] = value
    keys = scores[["dataset", "layer", "storage", "n"]].to_numpy()
    cells = scores[["method", "dataset", "n", "storage", "layer", "percent"]]
    return cells.assign(paper=[published.get(tuple(key), np.nan) for key in keys])


def _curves(seed: int) -> pd.DataFrame:
    """Return mixed points of circles and parabolas, with the entry that `discover` gives each."""
    points, _ = mixture(circles_and_parabolas(4), 1600, np.random.default_rng(seed))
    entries = discover(points, noise=0).assign(points)
    return pd.DataFrame(points, columns=["x", "y"]).assign(entry=entries)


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
        is_matched = matched(discovered[layer], truth) == truth
        yield "same", "attention", layer, float((truth[attended[layer - 1]] == scored).mean())
        yield "same", "discover", layer, float(is_matched[storage:].mean())
        yield "same", "euclidean", layer, float((truth[neighbours] == scored).mean())
        yield "same", "chance", layer, float((truth[:storage] == scored).mean())

    def projector(shape: Shape) -> Floats:
        return Signature.fit(shape(20, rng) / n).projector.ravel()

    projectors = np.array([projector(shape) for shape in curves])
    # The store has dropped the stream's first points to make room for the scored ones.
    exact = projectors[curve[_SCORED:]]
    similarities = (stack.stored(2) * exact).sum(axis=1)
    yield "right", "attention", 2, float((similarities > 0.999).mean())
    if dataset == _MIXED:
        unseen = [
            Signature.fit(circle(radius / n, 20, rng)).projector.ravel()
            for radius in rng.uniform(1, 10, _SCORED)
        ]
        attended_kinds = truths[3][stack.query(unseen, layer=2)[-1]]
        # The circles are kind 0.
        yield "unseen", "attention", 3, float((attended_kinds == 0).mean())


def _discovered(
    points: Floats, storage: int, noise: float, rng: np.random.Generator
) -> dict[int, Integers]:
    """Each point's entry, for layer 2, and its entry's family, for layer 3."""
    dictionary = discover(points[:storage], 2, noise, seed=int(rng.integers(2**31)))
    entries = dictionary.assign(points)
    family_of = [_family_of(signature, dictionary.families) for signature in dictionary.signatures]
    # The last place is for the points that have no entry, whose index is −1.
    return {2: entries, 3: np.array([*family_of, -1])[entries]}


def _family_of(signature: Signature, families: list[Family]) -> int:
    """Return the index of the first family that has the signature as a member, or −1."""
    for index, family in enumerate(families):
        if signature in family.members:
            return index
    return -1
