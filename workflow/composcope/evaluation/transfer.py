"""Pair transfer: is a concept still read rightly in pairs of values that training never showed?"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from composcope.arrays import Integers, Mask
from composcope.concepts.groups import span_cells
from composcope.concepts.pairs import PairTable
from composcope.evaluation.rows import Rows
from composcope.evaluation.uncertainty import Estimate, leverage, training_factor

UNTESTED = -1


@dataclass(frozen=True)
class PairFold:
    """Rows to train on, and rows of the held-out cells. `test_side` is their half of the groups."""

    trained: Integers
    tested: Integers
    test_side: Mask
    leverage: float
    index: int
    half: int


def pair_folds(
    rows: Rows, table: PairTable, half_of: Integers | None, always_halve: bool = False
) -> Iterator[PairFold]:
    """Where groups span cells, each half of the groups is tested with probes from the other."""
    everything = np.ones(len(table.cell_of), dtype=bool)
    sides = [(everything, everything)]
    if half_of is not None and (always_halve or span_cells(rows.units, table.cell_of)):
        sides = [(half_of != half, half_of == half) for half in (0, 1)]
    for index, fold in enumerate(table.folds()):
        for half, (training_side, test_side) in enumerate(sides):
            available = np.bincount(table.cell_of[training_side], minlength=len(table.cells)) > 0
            held = table.hold_out(fold, available)[table.cell_of]
            if (held & test_side).any():
                trained, tested = training_side & ~held, test_side & held
                known, new = (
                    table.cells[np.unique(table.cell_of[each])] for each in (trained, tested)
                )
                own = leverage(known, new, table.sizes)
                yield PairFold(
                    np.flatnonzero(trained), np.flatnonzero(tested), test_side, own, index, half
                )


@dataclass(frozen=True)
class Transfer:
    """κ = (recall − 1/n)/(1 − 1/n), with recall averaged over the held-out cells.

    `chance` is κ for the same predictions dealt out at random. `worst_row` is a row of the cell
    with the lowest recall, which is `worst_recall`.
    """

    kappa: Estimate
    chance: float
    worst_row: int
    worst_recall: float


def score_transfer(
    rows: Rows, table: PairTable, folds: Sequence[PairFold], side: int, predicted: Integers
) -> Transfer:
    """Of the table's first concept (`side` 0) or its second, from that concept's predictions."""
    tested = np.flatnonzero(predicted != UNTESTED)
    cells, cell_of = np.unique(table.cell_of[tested], return_inverse=True)
    truth, size = table.cells[cells, side], table.sizes[side]
    right = predicted[tested] == truth[cell_of]
    images = np.bincount(cell_of)
    recalls = np.bincount(cell_of, right) / images

    # A unit deviates from its cell's recall. Alone in its cell, it deviates from the mean recall.
    units = rows.units[tested]
    units_each = np.bincount(np.unique(units * len(cells) + cell_of) % len(cells))
    centres = np.where(units_each > 1, recalls, recalls.mean())
    freedom_factor = np.sqrt(units_each / np.maximum(units_each - 1, 1))
    errors = (right - centres[cell_of]) * (freedom_factor / images)[cell_of] / len(cells)
    scale = 1 / (1 - 1 / size)
    kappa = Estimate(
        float((recalls.mean() - 1 / size) * scale),
        np.bincount(units, errors, rows.unit_count)
        * scale
        * training_factor([fold.leverage for fold in folds]),
        len(np.unique(units)) - 1,
        3 * scale / len(tested),
    )
    shares = np.bincount(predicted[tested], minlength=size) / len(tested)
    worst = int(recalls.argmin())
    of_worst = np.flatnonzero(cell_of == worst)
    example = tested[of_worst[right[of_worst].argmin()]]
    chance = float((shares[truth].mean() - 1 / size) * scale)
    return Transfer(kappa, chance, int(example), float(recalls[worst]))
