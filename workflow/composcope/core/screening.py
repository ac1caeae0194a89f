"""Ready rows for the verdict, binding and the readouts.

A column in other units, a wild row, copies of a row, or a value with a handful of rows could each
decide a score without saying anything about the encoder. `screen` deals with all four.
"""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree
from scipy.special import betainc, chdtri

from composcope.core.additive import AdditiveFit, Moments
from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import means_by, one_hot, places_within
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample
from composcope.core.scenes import Objects, Scenes
from composcope.core.space import BLANK
from composcope.util.messages import listing

# So many rows give a column's scale to a few percent.
ROWS_FOR_SCALES = 2048
# Columns within this factor of the median one keep their scale, so that a rotation of well-scaled
# embeddings changes nothing.
_ALIKE = 3
# A noiseless column may be 100 times as wide as others, and luck misleads one audit in a thousand.
_LEAST_NOISE, _BY_LUCK = 1e-4, 1e-3


def some_of(rows: Integers) -> Integers:
    """Evenly spaced, and enough to judge a column's scale."""
    return rows[:: -(-len(rows) // ROWS_FOR_SCALES)]


def centres_and_spreads(sample: Sample) -> tuple[Floats, Floats, Floats]:
    """Each column's median, the 95th percentile of the distances from it, and the share of the
    rows that are not at the median.

    Distances of 0 do not count, so a sparse column's spread is the size of its entries, however
    few they are. Only a constant column has a spread of 0.
    """
    columns = np.sort(np.ascontiguousarray(sample.reader.stored(some_of(sample.order)).T))
    count = columns.shape[1]
    centres = columns[:, (count - 1) // 2].astype(float)
    distances = np.sort(np.abs(columns - centres[:, None]))
    zeros = (distances == 0).sum(axis=1)
    places = np.minimum(zeros + (0.95 * (count - 1 - zeros)).astype(int), count - 1)
    spreads = distances[np.arange(len(distances)), places]
    if (flat := spreads == 0).any():
        for block, _ in sample.reader.stored_blocks():
            largest = np.abs(block[:, flat] - centres[flat]).max(axis=0)
            spreads[flat] = np.maximum(spreads[flat], largest)
    return centres, spreads, 1 - zeros / count


def noise_shares(points: Floats, sample: Sample, rows: Integers) -> Floats:
    """The share of each column's variance that the labels of these `rows` leave unexplained.

    A column that spreads widely because it carries a concept is not in other units. But to favour
    columns that fit by luck would give noise a score, so any that luck could explain gets 1.
    The `points` must be distances from the columns' medians.
    """
    filled = (points != 0).mean(axis=0)
    points = points - points.mean(axis=0)
    present, combination_of = np.unique_inverse(sample.combination_of[rows])
    if 4 * len(present) <= 3 * len(rows):
        fitted, rank = means_by(points, combination_of)[combination_of], len(present)
    else:
        codes, sizes = sample.codes[rows], sample.space.sizes
        fit = AdditiveFit(Moments.of([(points, codes)], sizes, np.empty((points.shape[1], 0))))
        fitted, rank = fit.intercept + one_hot(codes, sizes) @ fit.factors, fit.rank
    totals, residuals = (points**2).sum(axis=0), ((points - fitted) ** 2).sum(axis=0)
    shares = np.divide(residuals, totals, out=np.ones(len(totals)), where=totals > 0)
    shares = shares.clip(_LEAST_NOISE, 1)
    # An F test, in which a sparse column has only as much freedom as it has entries.
    luck = betainc(filled * (len(rows) - rank) / 2, filled * (rank - 1) / 2, shares)
    return np.where(luck < _BY_LUCK / len(shares), shares, 1)


def gains_for(spreads: Floats, entries: Floats) -> Floats:
    """What each column is multiplied by: 1 if it is like the others, and 0 if it is constant.

    `entries` counts, for each column, the rows that its spread rests on.
    """
    varies = spreads > 0
    typical = np.quantile(spreads[varies], 0.5, method="lower")
    gains = np.divide(typical, spreads, out=np.zeros(len(spreads)), where=varies)
    # With a handful of entries, as a pixel at a shape's edge has, a column may be narrow by luck.
    freedom = np.maximum(entries - 1, 1)
    by_luck = np.sqrt(freedom / chdtri(freedom, 1 - _BY_LUCK / len(spreads)))
    return np.where((gains >= 1 / _ALIKE) & (gains <= np.maximum(_ALIKE, by_luck)), 1, gains)


# Normal noise puts no row this many typical distances out, in two dimensions or more.
WILD = 5


def pulls(distances: Floats, codes: Integers, combination_of: Integers) -> Floats:
    """For each row, the share of its distance from the median row that it keeps.

    A row is wild if it is `WILD` times as far out as the typical row. It is then pulled in to the
    typical distance. A value or a cell whose rows are all far out sets its own typical distance.
    """
    typical = np.full(len(distances), np.median(distances[distances > 0]) if distances.any() else 1)
    far = distances > WILD * typical
    if not far.any():
        return np.ones(len(distances))
    columns = codes.T.astype(np.int64) + 1
    cells = (first * (second.max() + 1) + second for first, second in combinations(columns, 2))
    for index in (*columns, *cells, combination_of):
        rows = np.flatnonzero(np.isin(index, index[far]) & (np.bincount(index)[index] > 1))
        peers = pd.Series(distances[rows]).groupby(index[rows])
        theirs = peers.transform("quantile", 0.5, interpolation="lower").to_numpy()
        typical[rows] = np.maximum(typical[rows], theirs)
    return np.where(distances > WILD * typical, typical / np.maximum(distances, typical), 1)


# Enough to tell a distance from a tenth of it, and few enough for a k-d tree.
SKETCH_DIMENSIONS = 16
# As a share of the usual distance between two rows of a combination.
_NEAR = 0.1
# The chance that a row without a copy has a neighbour so near.
_BY_CHANCE = 0.01
# Copies are joined in chains, so a few neighbours do. Partners give the usual distance.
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
        sample.reader.stored(some_of(sample.order[rows]))[:, varies > 0]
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


# With fewer, a value cannot have a test row in each fold and still be trained on.
LEAST_ROWS = 5


def rare_codes(column: Integers, size: int) -> Mask:
    """Which of a concept's values have under `LEAST_ROWS` rows, and under a tenth of the median
    value's. The two commonest values never count."""
    counts = np.bincount(column[column != BLANK], minlength=size)
    few = counts < min(LEAST_ROWS, np.median(counts[counts > 0]) / 10)
    return np.asarray(few & (counts > 0) & (counts < np.sort(counts)[-2]))


@dataclass(frozen=True)
class Screening:
    """`tamed` has every row in the user's units, with the `wild` ones pulled in, and knows its
    columns' gains. `original_of` gives each row's first copy. `rare` marks the rows that have one
    of the `rare_values`, which are listed by concept."""

    tamed: Sample
    wild: Integers
    original_of: Integers
    rare: Mask
    rare_values: dict[str, list[str]]

    @cached_property
    def is_original(self) -> Mask:
        return np.asarray(self.original_of == np.arange(self.tamed.count))

    @cached_property
    def without_copies(self) -> Sample:
        return self._of(self.is_original)

    @cached_property
    def evidence(self) -> Sample:
        """What a verdict rests on: one row for each set of copies, and no rare value."""
        return self._of(self.is_original & ~self.rare)

    def _of(self, kept: Mask) -> Sample:
        return self.tamed if kept.all() else self.tamed.alone(np.flatnonzero(kept))

    def remarks(self) -> Results:
        """What was done, for the user."""
        sample, warnings = self.tamed, []
        if len(self.wild):
            warnings.append(
                f"An embedding that lies over {WILD} times as far out as is typical is pulled in "
                f"to the typical distance. Check {sample.describe(self.wild)}."
            )
        if len(copies := np.flatnonzero(~self.is_original)):
            example = [self.original_of[copies[0]], copies[0]]
            warnings.append(
                f"{len(copies):,} of {sample.count:,} rows are copies or near-copies of others, "
                f"such as {sample.describe(example)}. Each such group counts as one row. Pass "
                "`groups` if you know which rows belong together."
            )
        warnings += [
            f"In {name!r}, {listing(values)} has under {LEAST_ROWS} rows, far fewer than the other "
            "values, so the verdict leaves it out. Readouts still train on it. If it is a slip, "
            "correct it."
            for name, values in self.rare_values.items()
        ]
        gains = np.ones(0) if sample.gains is None else sample.gains
        if not (rescaled := int(((gains != 1) & (gains != 0)).sum())):
            return Results({}, warnings)
        text = (
            f"{rescaled:,} of {len(gains):,} columns have a scale unlike the others', so the "
            "verdict and the readouts rescale them. The first paper's metrics keep your units"
        )
        return combine([Results({}, warnings), note(text)])


def screen(sample: Sample, objects: Objects | None = None) -> Screening:
    """Scenes need their `objects`, since a value's rows are counted over both slots."""
    centres, spreads, filled = centres_and_spreads(sample)
    rough_gains = gains_for(spreads, filled * sample.count)
    distances, sketch = _distances_and_sketch(sample, centres, rough_gains)
    original_of: Integers = np.arange(sample.count)
    if sample.groups is None:
        original_of = originals(sample, sketch, spreads)
    rows, place_of = np.unique_inverse(original_of)
    kept = pulls(distances[rows], sample.codes[rows], sample.combination_of[rows])[place_of]

    ordinary = (original_of == np.arange(sample.count)) & (kept == 1)
    some = some_of(sample.order[ordinary[sample.order]])
    clipped = np.clip(sample.reader.stored(some) - centres, -spreads, spreads)
    gains = gains_for(spreads * np.sqrt(noise_shares(clipped, sample, some)), filled * len(some))
    # A column without noise, such as a background's pixel, must not come to drown all others.
    gains = np.minimum(gains, np.maximum(rough_gains, 1))

    def pulled_in(block: Any, numbers: Integers) -> Any:
        shares = kept[numbers, None]
        return np.where(shares < 1, centres + shares * (block - centres), block)

    tamed = sample.mapped(pulled_in) if (kept < 1).any() else sample
    tamed = tamed.with_gains(None if (gains == 1).all() else gains)
    rare, rare_values = _rare(sample, rows, objects)
    return Screening(tamed, np.flatnonzero(kept < 1), original_of, rare, rare_values)


def _distances_and_sketch(sample: Sample, centres: Floats, gains: Floats) -> tuple[Floats, Floats]:
    """Each row's distance from the `centres`, and the rows in a few random directions."""
    directions = np.eye(min(sample.dimension, SKETCH_DIMENSIONS))
    if sample.dimension > SKETCH_DIMENSIONS:
        shape = sample.dimension, SKETCH_DIMENSIONS
        directions = np.linalg.qr(np.random.default_rng(0).normal(size=shape))[0]
    distances, sketch = np.empty(sample.count), np.empty((sample.count, directions.shape[1]))
    for block, rows in sample.reader.stored_blocks():
        points = (block - centres) * gains
        distances[rows], sketch[rows] = np.sqrt(np.vecdot(points, points)), points @ directions
    return distances, sketch


def _rare(
    sample: Sample, counted: Integers, objects: Objects | None
) -> tuple[Mask, dict[str, list[str]]]:
    space, codes = sample.space, sample.codes[:, None]
    if objects:
        scenes = Scenes.of(space, sample.codes, objects)
        space, codes = scenes.space, scenes.codes
    rows, values = np.zeros(sample.count, bool), {}
    for concept, (name, texts) in enumerate(zip(space.names, space.values, strict=True)):
        rare = np.flatnonzero(rare_codes(codes[counted, :, concept].ravel(), len(texts)))
        if len(rare):
            rows |= np.isin(codes[:, :, concept], rare).any(axis=1)
            values[name] = [texts[code] for code in rare]
    if min(sample.space.restricted(sample.codes[~rows])[0].sizes) < 2:
        return np.zeros(sample.count, bool), {}
    return rows, values
