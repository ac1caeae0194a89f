"""Every split of the rows into training and test rows is a `Fold`.

Pass a sample's `canonical` form, and no fold depends on names or on the order of the rows.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, permutations

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.design import PairTable, design_gram, gram_inverse, places_within
from composcope.core.roles import span_cells
from composcope.core.sample import Sample

# Holding out a quarter of the cells leaves most designs linked.
FOLDS = 4
# The score depends on how the cells are dealt, so several deals are averaged.
SHUFFLES = 6
# Rows for the analyses that fit dozens of logistic probes. An accuracy on so many is good to 0.01.
MOST_SAMPLED = 4_000
# So that a rare cell still has two rows in each fold.
_LEAST_PER_CELL = 8


@dataclass(frozen=True)
class Fold:
    """Masks over the rows. Folds of one `draw` were chosen together, and others independently."""

    train: Mask
    test: Mask
    draw: int = 0


def image_folds(sample: Sample, seed: int) -> list[Fold]:
    """Folds that train on every cell: two halves of the groups, or else quarters of the images."""
    if sample.groups is not None:
        fold_of = sample.halves(seed)
    else:
        # Each combination deals out its images in turn. Starting from the sum of its codes spreads
        # every cell of every two concepts over the folds, even with one image per combination.
        fold_of = sample.codes.sum(axis=1)
        fold_of[sample.order] += places_within(sample.combination_of[sample.order])
        fold_of %= FOLDS
    tests = (fold_of == fold for fold in np.unique(fold_of))
    return [Fold(~test, test) for test in tests if not test.all()]


def two_halves(sample: Sample, seed: int) -> list[Fold]:
    """The `image_folds`, joined into two."""
    folds = image_folds(sample, seed)
    half = np.any([fold.test for fold in folds[: len(folds) // 2]], axis=0)
    return [Fold(~half, half), Fold(half, ~half)] if folds else []


def group_folds(sample: Sample, cell_of: Integers, seed: int) -> list[Fold]:
    """The rows that may train and be tested when cells are held out. Where groups span cells, each
    half of the groups is tested with probes from the other. Otherwise any row may do either."""
    if sample.groups is not None and span_cells(sample.groups, cell_of):
        return image_folds(sample, seed)
    return [Fold(*np.ones((2, sample.count), dtype=bool))]


def cell_folds(table: PairTable, seed: int, every: bool = True) -> list[tuple[Mask, int]]:
    """Sets of cells to hold out together, each with its draw.

    A small table gets every largest set with no two cells in a row or a column, so nothing is
    drawn. A large one gets the diagonals of several shuffles of its values. Unless `every`, there
    is one shuffle, and each of its diagonals counts as a draw.
    """
    if table.sizes == (2, 2):
        return [(np.arange(len(table.cells)) == cell, 0) for cell in range(len(table.cells))]
    (fewer, more), count = table.cells.T[np.argsort(table.sizes)], max(table.sizes)
    if every and count <= FOLDS:
        matchings = permutations(range(count), min(table.sizes))
        return [(np.take(matching, fewer) == more, 0) for matching in matchings]
    rng, count, folds = np.random.default_rng([seed, 15, *table.pair]), min(count, FOLDS), []
    for shuffle in range(SHUFFLES if every else 1):
        rows, columns = (rng.permutation(size) for size in sorted(table.sizes))
        diagonal_of = (rows[fewer] - columns[more]) % count
        folds += [(diagonal_of == fold, shuffle if every else fold) for fold in range(count)]
    return folds


def without_cells(table: PairTable, cells: Mask, within: Fold, draw: int = 0) -> Fold:
    """Move some cells out of a fold's training rows, and test only those."""
    available = np.bincount(table.cell_of[within.train], minlength=len(table.cells)) > 0
    held = table.hold_out(cells, available)[table.cell_of]
    return Fold(within.train & ~held, within.test & held, draw)


def pair_folds(sample: Sample, table: PairTable, seed: int, every: bool = True) -> list[Fold]:
    """Folds that test pairs of values which their training rows do not have."""
    sides = group_folds(sample, table.cell_of, seed)
    folds = (
        without_cells(table, cells, side, draw)
        for cells, draw in cell_folds(table, seed, every)
        for side in sides
    )
    return [fold for fold in folds if fold.test.any()]


def leverage(codes: Integers, sizes: Sequence[int], cell_of: Integers, fold: Fold) -> float:
    """The variance of the additive model's prediction for a tested cell, on average, in units of
    that of a cell's own mean. It is 3 on a 2 × 2 table, and under 1 on a large one."""
    trained, tested = (codes[np.bincount(cell_of, rows) > 0] for rows in (fold.train, fold.test))
    inverse = gram_inverse(design_gram(trained, sizes))[0]
    return float(np.vdot(inverse, design_gram(tested, sizes))) / len(tested)


def sampled_rows(sample: Sample, cell_of: Integers, most: int, seed: int) -> Integers:
    """About `most` rows in random order: the same share of each cell, but a few of every one."""
    rng = np.random.default_rng([seed, 6])
    rows = rng.permutation(sample.order)
    counts, places = np.bincount(cell_of), places_within(cell_of[rows])
    # Rounding at random keeps the share right where cells are small.
    quotas = np.floor(counts * most / sample.count + rng.random(len(counts)))
    quotas = np.maximum(quotas, min(_LEAST_PER_CELL, most // len(counts)))
    return np.asarray(rows[places < quotas[cell_of[rows]]])


def held_out_folds(sample: Sample, pair: tuple[int, int], seed: int) -> list[Fold]:
    """Folds that test seen and unseen cells together: each holds out some cells, and some images of
    the others. Where cells have one image each, only whole cells are held out."""
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    repeats = sample.count >= 2 * len(table.cells)
    sides = image_folds(sample, seed) if repeats else group_folds(sample, table.cell_of, seed)
    folds = []
    for (cells, _), side in zip(cell_folds(table, seed, every=False), cycle(sides), strict=False):
        train = without_cells(table, cells, side).train
        if (test := ~train & (side.test | (sample.groups is None))).any():
            folds.append(Fold(train, test))
    return folds
