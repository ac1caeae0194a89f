"""Find rows of one combination that are copies or near-copies of each other.

A probe that trains on one copy is right on the others for no good reason. So a set of copies stays
on one side of every fold, trains with one row, and counts once in an interval. All of its rows are
scored, so a mistake here cannot choose which rows a score rests on.
"""

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from composcope.core.arrays import Floats, Integers, Mask, evenly_spaced
from composcope.core.columns import ROWS_FOR_SCALES, Columns
from composcope.core.design import places_within
from composcope.core.sample import Sample
from composcope.core.transforms import ColumnScales

# Enough to tell a distance from a tenth of it, and few enough for a k-d tree.
_SKETCH_DIMENSIONS = 16
# As a share of the usual distance between two rows of a combination.
_NEAR = 0.1
# The chance that a row without a copy has a neighbour so near.
_BY_CHANCE = 0.01
# Copies are joined in chains, so a few neighbours do.
_NEIGHBOURS = 8
# Each row is compared with so many others of its combination, to find the usual distance.
_PARTNERS = 4


def find_copies(sample: Sample, scales: ColumnScales) -> Integers | None:
    """Return a number for each row, which copies share; or None if there are no copies.

    Distances are those in the columns that `scales` makes. The user's groups replace the search.
    """
    if sample.groups is not None or not sample.has_repeats or _tie_by_chance(sample, scales.kept):
        return None
    sketch = _sketch(sample, scales)
    # Exact copies are joined first, so that the usual distance is one between different rows.
    first_equal = _first_equal_rows(sketch, sample.combination_of)
    distinct = sample.order[first_equal[sample.order] == sample.order]
    first_near = np.arange(sample.count)
    first_near[distinct] = _first_near_rows(
        distinct, sketch[distinct], sample.combination_of[distinct]
    )
    originals, copy_sets = np.unique_inverse(first_near[first_equal])
    return copy_sets if len(originals) < sample.count else None


def find_copies_in_any_units(sample: Sample, columns: Columns) -> Integers | None:
    """Return the sets of rows that are copies with the columns as given, or at one spread.

    Either view can hide copies that the other shows.
    """
    first = find_copies(sample, columns.as_given())
    if columns.are_alike:
        return first
    second = find_copies(sample, columns.divided_by(columns.spreads))
    if first is None:
        return second
    if second is None:
        return first
    offset = first.max() + 1
    return _components(first, offset + second, offset + second.max() + 1)[first]


def _components(starts: Integers, ends: Integers, count: int) -> Integers:
    """Return the connected component of each of `count` nodes, given the edges between them."""
    graph = csr_array((np.ones(len(starts)), (starts, ends)), shape=(count, count))
    return np.asarray(connected_components(graph, directed=False)[1])


def _sketch(sample: Sample, scales: ColumnScales) -> Floats:
    """Return the rows in a few random directions, which roughly keep their distances."""
    dimension = int(scales.kept.sum())
    directions = np.eye(min(dimension, _SKETCH_DIMENSIONS))
    if dimension > _SKETCH_DIMENSIONS:
        random = np.random.default_rng(0).normal(size=(dimension, _SKETCH_DIMENSIONS))
        directions = np.linalg.qr(random).Q
    weights = scales.weights_for_input(directions.T).T
    sketch = np.empty((sample.count, directions.shape[1]))
    for block, rows in sample.reader.stored_blocks():
        sketch[rows] = (block - scales.medians) @ weights
    return sketch


def _first_equal_rows(sketch: Floats, combination_of: Integers) -> Integers:
    """Return, for each row, the first row of its combination that equals it."""
    round_off = 1e-9 * (np.median(np.abs(sketch[sketch != 0])) if sketch.any() else 1)
    keys = pd.DataFrame(np.column_stack([combination_of, np.round(sketch / round_off)]))
    equal_rows = pd.Series(np.arange(len(sketch))).groupby([keys[name] for name in keys])
    return np.asarray(equal_rows.transform("min"))


def _random_partners(combination_of: Integers, rounds: int) -> tuple[Integers, Integers]:
    """Return pairs of different rows of one combination. The rows must be sorted by that."""
    rows_each = np.bincount(combination_of)[combination_of]
    rows = np.tile(np.flatnonzero(rows_each > 1), rounds)
    places = places_within(combination_of)[rows]
    steps = np.random.default_rng(0).integers(1, rows_each[rows])
    return rows, rows - places + (places + steps) % rows_each[rows]


def _tie_by_chance(sample: Sample, varying_columns: Mask) -> bool:
    """Say whether equal rows are normal here, as they are with a few discrete features.

    Then two rows agree in all columns about as often as the single columns suggest. Copies agree
    far more often. The cube allows for columns that depend on each other, as one-hot columns do.
    """
    first, second = _random_partners(sample.combination_of[sample.order], rounds=1)
    first_rows = sample.reader.stored(evenly_spaced(sample.order[first], ROWS_FOR_SCALES))
    second_rows = sample.reader.stored(evenly_spaced(sample.order[second], ROWS_FOR_SCALES))
    equal = (first_rows == second_rows)[:, varying_columns]
    observed = max(equal.all(axis=1).mean(), 1 / len(equal))
    expected = equal.mean(axis=0).prod()
    return bool(expected > observed**3)


def _first_near_rows(rows: Integers, points: Floats, combination_of: Integers) -> Integers:
    """Return, for each of the `rows`, the first one that a chain of small steps links it to."""
    first, second = _random_partners(combination_of, _PARTNERS)
    if not len(first):
        return rows
    steps = points[first] - points[second]
    lengths = np.linalg.norm(steps, axis=1)
    usual_distance = _usual_distances(lengths, combination_of[first], combination_of)

    # In few dimensions near neighbours are normal: within r of a row lie about count × r^k others.
    directions = steps / lengths[:, None]
    dimensions = len(directions) ** 2 / np.sum((directions.T @ directions) ** 2)
    rows_each = np.bincount(combination_of)[combination_of]
    radius = usual_distance * np.minimum(_NEAR, (_BY_CHANCE / rows_each) ** (1 / dimensions))

    # The last coordinate keeps rows of different combinations out of each other's reach.
    placed = np.column_stack([points / radius[:, None], 2 * combination_of])
    neighbours = np.asarray(KDTree(placed).query(placed, _NEIGHBOURS, distance_upper_bound=1)[1])
    starts, ranks = np.nonzero(neighbours < len(rows))
    chain_of = _components(starts, neighbours[starts, ranks], len(rows))
    leader = pd.Series(rows).groupby(chain_of).transform("idxmin").to_numpy()

    # A chain of small steps that crosses its combination is a dense sample, not a set of copies.
    from_leader = pd.Series(np.linalg.norm(points - points[leader], axis=1))
    reach = from_leader.groupby(chain_of).transform("max")
    return np.where(reach < usual_distance / 2, rows[leader], rows)


def _usual_distances(lengths: Floats, measured_in: Integers, combination_of: Integers) -> Floats:
    """Return, for each row, the usual distance between two rows of its combination."""
    # Above the median, since half of the pairs may be near-copies.
    by_combination = pd.Series(lengths).groupby(measured_in).quantile(2 / 3)
    # A wild row can stretch a small combination's distance, so none may exceed the common one.
    common = by_combination.median()
    return by_combination.reindex(combination_of).clip(upper=common).fillna(common).to_numpy()
