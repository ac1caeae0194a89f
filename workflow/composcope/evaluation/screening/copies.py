"""Find copies and near-copies of a row, such as augmentations and neighbouring video frames."""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from composcope.common.arrays import Floats, Integers
from composcope.concepts.design import places_within
from composcope.evaluation.sample import Sample
from composcope.evaluation.screening.units import some_of

SKETCH_DIMENSIONS = 16
# As a share of the usual distance between two rows of a combination.
_NEAR = 0.1
# The chance that a row without a copy has a neighbour so near.
_BY_CHANCE = 0.01
_NEIGHBOURS, _PARTNERS = 8, 4


def originals(sample: Sample, sketch: Floats, varies: Floats) -> Integers:
    """For each row, the first row of its combination that it is a copy of, or else itself.

    `sketch` has the rows in a few dimensions that keep their distances, and `varies` marks the
    columns that are not constant.
    """
    own = np.arange(sample.count)
    if not sample.has_repeats or _tie_by_chance(sample, varies):
        return own
    # Exact copies are joined first, so that the usual distance is one between different rows.
    round_off = 1e-9 * (np.median(np.abs(sketch[sketch != 0])) if sketch.any() else 1)
    keys = pd.DataFrame(np.c_[sample.combination_of, np.round(sketch / round_off)])
    first = pd.Series(own).groupby([keys[name] for name in keys]).transform("min").to_numpy()
    distinct = sample.order[first[sample.order] == sample.order]
    result = own.copy()
    result[distinct] = _near_originals(distinct, sketch[distinct], sample.combination_of[distinct])
    return np.asarray(result[first])


def _partners(combination_of: Integers, rounds: int) -> tuple[Integers, Integers]:
    """Pairs of different rows of one combination, at random. The rows must be sorted by that."""
    rows = np.tile(np.flatnonzero(np.bincount(combination_of)[combination_of] > 1), rounds)
    counts = np.bincount(combination_of)[combination_of[rows]]
    places = places_within(combination_of)[rows]
    return rows, rows - places + (places + np.random.default_rng(0).integers(1, counts)) % counts


def _tie_by_chance(sample: Sample, varies: Floats) -> bool:
    """Whether equal rows are normal here, as they are with a few discrete features.

    Then two rows agree in all columns about as often as the single columns suggest. Copies agree
    far more often. The cube allows for columns that depend on each other, as one-hot columns do.
    """
    first, second = (
        sample.stored(some_of(sample.order[rows]))[:, varies > 0]
        for rows in _partners(sample.combination_of[sample.order], 1)
    )
    equal = first == second
    observed = max(equal.all(axis=1).mean(), 1 / len(equal))
    return bool(equal.mean(axis=0).prod() > observed**3)


def _near_originals(rows: Integers, points: Floats, combination_of: Integers) -> Integers:
    first, second = _partners(combination_of, _PARTNERS)
    if not len(first):
        return rows
    steps = points[first] - points[second]
    lengths = np.linalg.norm(steps, axis=1)
    # Above the median, since half of the pairs may be near-copies. A wild row can stretch a small
    # combination's distance, so none counts as larger than is common.
    by_combination = pd.Series(lengths).groupby(combination_of[first]).quantile(2 / 3)
    usual = by_combination.reindex(combination_of).clip(upper=by_combination.median())
    usual_distance = usual.fillna(by_combination.median()).to_numpy()

    # In few dimensions near neighbours are normal: within r of a row lie about count × r^k others.
    directions = steps / lengths[:, None]
    dimensions = len(directions) ** 2 / np.sum((directions.T @ directions) ** 2)
    counts = np.bincount(combination_of)[combination_of]
    radius = usual_distance * np.minimum(_NEAR, (_BY_CHANCE / counts) ** (1 / dimensions))

    placed = np.c_[points / radius[:, None], 2 * combination_of]
    _, neighbours = KDTree(placed).query(placed, _NEIGHBOURS, distance_upper_bound=1)
    starts, ranks = np.nonzero(neighbours < len(rows))
    edges = np.ones(len(starts)), (starts, np.asarray(neighbours)[starts, ranks])
    links = csr_array(edges, shape=(len(rows), len(rows)))
    chain = connected_components(links, directed=False)[1]
    leader = pd.Series(rows).groupby(chain).transform("idxmin").to_numpy()
    # A chain of small steps that crosses its combination is a dense sample, not a set of copies.
    reach = pd.Series(np.linalg.norm(points - points[leader], axis=1)).groupby(chain)
    return np.where(reach.transform("max") < usual_distance / 2, rows[leader], rows)
