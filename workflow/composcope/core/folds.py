"""Every split of the rows into training and test rows is a `Fold`.

Folds are drawn from a `CanonicalSample`, so none depends on names or on the order of the rows.
No fold divides a group or a set of copies. Of such a set, one row trains, and all are tested.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle, permutations
from typing import NamedTuple

import numpy as np

from composcope.core.arrays import Integers, Mask
from composcope.core.design import Pair, PairTable, design_gram, gram_inverse, places_within
from composcope.core.roles import TRAIN, halves, span_cells
from composcope.core.sample import CanonicalSample, Sample

# Holding out a quarter of the cells leaves most designs linked.
FOLDS = 4
# The score depends on how the cells are dealt, so several deals are averaged.
SHUFFLES = 6
# Rows for the analyses that fit dozens of logistic probes. An accuracy on so many is good to 0.01.
MOST_SAMPLED = 4_000
# A readout's folds stop once they have held out so many cells, as each fold costs a whole fit.
ENOUGH_CELLS = 100
# So that a rare cell still has two rows in each fold.
_LEAST_PER_CELL = 8
# With more values than this, several are held out together.
_MOST_VALUE_FOLDS = 24


@dataclass(frozen=True)
class Fold:
    """Masks over the rows. Folds of one `draw` were chosen together, and others independently."""

    train: Mask
    test: Mask
    draw: int = 0


def quarters(sample: CanonicalSample, seed: int) -> list[Fold]:
    """Return up to four folds that train on every cell, and between them test every row."""
    if sample.groups is not None:
        half_of = sample.halves(seed)
        quarter_of = 2 * half_of
        rng = np.random.default_rng([seed, 45])
        for half in np.unique(half_of):
            rows = half_of == half
            groups = np.unique_inverse(sample.groups[rows]).inverse_indices
            codes = np.column_stack([sample.codes[rows], sample.combination_of[rows]])
            quarter_of[rows] += halves(groups, codes, rng)
        return _leaving_out_each(sample, quarter_of)

    # Each combination deals out its rows in turn. Starting from the sum of its codes spreads every
    # cell of every two concepts over the folds, even with one row per combination.
    dealt = sample.order[sample.is_original[sample.order]]
    turns = sample.codes.sum(axis=1)
    turns[dealt] += places_within(sample.combination_of[dealt])
    return _leaving_out_each(sample, turns[sample.original_of] % FOLDS)


def image_folds(sample: CanonicalSample, seed: int) -> list[Fold]:
    """Return folds that train on every cell: two halves of the groups, or else the `quarters`."""
    if sample.groups is None:
        return quarters(sample, seed)
    return _leaving_out_each(sample, sample.halves(seed))


def split_folds(sample: Sample) -> list[Fold]:
    """Return the user's training rows against all others, as one fold; or none, without both."""
    train = np.asarray(sample.split == TRAIN)
    if train.sum() < 2 or train.all():
        return []
    training_rows = np.flatnonzero(train)
    first_of_each_set = np.unique(sample.original_of[training_rows], return_index=True)[1]
    trained = np.zeros(sample.count, dtype=bool)
    trained[training_rows[first_of_each_set]] = True
    return [Fold(trained, ~train)]


def two_halves(sample: CanonicalSample, seed: int) -> list[Fold]:
    """Return the `image_folds`, joined into two."""
    folds = image_folds(sample, seed)
    if not folds:
        return []
    in_first_half = np.any([fold.test for fold in folds[: len(folds) // 2]], axis=0)
    return _leaving_out_each(sample, np.where(in_first_half, 0, 1))


def _leaving_out_each(sample: Sample, part_of: Integers) -> list[Fold]:
    tests = [part_of == part for part in np.unique(part_of)]
    return [Fold(~test & sample.is_original, test) for test in tests if not test.all()]


def group_folds(sample: CanonicalSample, cell_of: Integers, seed: int) -> list[Fold]:
    """Return the rows that may train, and those that may be tested, when cells are held out.

    Where groups span cells, each half of the groups is tested with probes from the other.
    Otherwise any row may do either.
    """
    if sample.groups is not None and span_cells(sample.groups, cell_of):
        return image_folds(sample, seed)
    return [Fold(sample.is_original, np.ones(sample.count, dtype=bool))]


class HeldCells(NamedTuple):
    """A mask of the cells that are held out together, and the `draw` that chose them."""

    cells: Mask
    draw: int


def cell_folds(table: PairTable, seed: int, every: bool = True) -> list[HeldCells]:
    """Return sets of cells to hold out together.

    A small table gets every largest set with no two cells in a row or a column, so nothing is
    drawn. A large one gets the diagonals of several shuffles of its values. Unless `every`, there
    is one shuffle, and each of its diagonals counts as a draw.
    """
    cell_count = len(table.cells)
    if table.sizes == (2, 2):
        return [HeldCells(np.arange(cell_count) == cell, 0) for cell in range(cell_count)]

    # Each cell's value of the concept with fewer values, and of that with more.
    of_smaller, of_larger = table.cells.T[np.argsort(table.sizes)]
    smaller, larger = sorted(table.sizes)
    if every and larger <= FOLDS:
        matchings = permutations(range(larger), smaller)
        return [HeldCells(np.take(matching, of_smaller) == of_larger, 0) for matching in matchings]

    rng = np.random.default_rng([seed, 15, *table.pair])
    diagonals = min(larger, FOLDS)
    folds = []
    for shuffle in range(SHUFFLES if every else 1):
        rows = rng.permutation(smaller)[of_smaller]
        columns = rng.permutation(larger)[of_larger]
        diagonal_of = (rows - columns) % diagonals
        for diagonal in range(diagonals):
            folds.append(HeldCells(diagonal_of == diagonal, shuffle if every else diagonal))
    return folds


def without_cells(table: PairTable, cells: Mask, within: Fold, draw: int = 0) -> Fold:
    """Move some cells out of a fold's training rows, and test only those."""
    available = np.bincount(table.cell_of[within.train], minlength=len(table.cells)) > 0
    held = table.hold_out(cells, available)[table.cell_of]
    return Fold(within.train & ~held, within.test & held, draw)


def pair_folds(
    sample: CanonicalSample, table: PairTable, seed: int, every: bool = True
) -> list[Fold]:
    """Return folds that test pairs of values which their training rows do not have."""
    sides = group_folds(sample, table.cell_of, seed)
    folds = [
        without_cells(table, held.cells, side, held.draw)
        for held in cell_folds(table, seed, every)
        for side in sides
    ]
    return [fold for fold in folds if fold.test.any()]


def value_folds(sample: CanonicalSample, concept: int, seed: int) -> list[tuple[Fold, Fold]]:
    """Return folds that hold out whole values of a concept, each after its side of the groups."""
    values = sample.codes[:, concept]
    part_of = values % _MOST_VALUE_FOLDS
    return [
        (side, Fold(side.train & (part_of != part), side.test & (part_of == part)))
        for side in group_folds(sample, values, seed)
        for part in np.unique(part_of)
    ]


def leverage(codes: Integers, sizes: Sequence[int], cell_of: Integers, fold: Fold) -> float:
    """Return the mean variance of the additive model's prediction for a tested cell.

    Its unit is the variance of a cell's own mean. It is 3 on a 2 × 2 table, and under 1 on a large
    one. `codes` has the values of each cell.
    """
    trained = codes[np.bincount(cell_of, fold.train) > 0]
    tested = codes[np.bincount(cell_of, fold.test) > 0]
    inverse = gram_inverse(design_gram(trained, sizes))[0]
    return float(np.vdot(inverse, design_gram(tested, sizes))) / len(tested)


def sampled_rows(sample: CanonicalSample, cell_of: Integers, most: int, seed: int) -> Integers:
    """Return about `most` rows in random order: one share of each cell, but a few of every one."""
    rng = np.random.default_rng([seed, 6])
    shuffled = rng.permutation(sample.order)
    counts = np.bincount(cell_of)
    # Rounding at random keeps the share right where cells are small.
    quotas = np.floor(counts * most / sample.count + rng.random(len(counts)))
    quotas = np.maximum(quotas, min(_LEAST_PER_CELL, most // len(counts)))
    cells = cell_of[shuffled]
    return np.asarray(shuffled[places_within(cells) < quotas[cells]])


def held_out_folds(
    sample: CanonicalSample, pair: Pair, sides: Sequence[Fold], seed: int
) -> list[Fold]:
    """Return folds that test seen and unseen cells together.

    Each holds out some cells, and of the other cells the test rows of one of the `sides`. Where
    cells have one row each, only whole cells are held out.
    """
    table = PairTable.of(sample.codes, sample.space.sizes, pair)
    if sample.is_original.sum() < 2 * len(table.cells):
        sides = group_folds(sample, table.cell_of, seed)
    folds = []
    for held, side in zip(cell_folds(table, seed, every=False), cycle(sides), strict=False):
        train = without_cells(table, held.cells, side).train
        test = ~train[sample.original_of]
        if sample.groups is not None:
            test &= side.test
        if test.any():
            folds.append(Fold(train, test))
    return folds
