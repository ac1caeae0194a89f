"""The cells that a table of labels lacks, and the order in which to collect them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from numbers import Integral

import numpy as np
import pandas as pd
from scipy.linalg.blas import dger
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components
from scipy.special import pdtr

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import MOST_CELLS, Pair, cell_counts, nested_pairs
from composcope.core.rare import rare_codes
from composcope.core.space import BLANK, ConceptSpace
from composcope.registry.settings import DatasetSettings

# A few rows in every cell help far more than many rows in a few.
ROWS_PER_CELL = 5
# A cell with under this share of its due is nearly as good as missing.
THIN = 0.1
# A readout is tuned for cells with under this share of the rows that independence would give.
SCARCE = 0.5
_SIGNIFICANCE = 0.05
# It keeps an unlinked design's matrix invertible, and changes no other variance by a millionth.
_RIDGE = 1e-7
# Choosing a cell takes a pass over all. After so many, the rest keep the order that they then have.
_CHOSEN_IN_TURN = 500


def _expected_counts(counts: Integers) -> Floats:
    """Return what each cell of a table would hold if its two concepts were independent."""
    return np.asarray(np.outer(counts.sum(axis=1), counts.sum(axis=0)) / max(counts.sum(), 1))


def _cells_of_rare_values(codes: Integers, sizes: Sequence[int], pair: Pair) -> Mask:
    first, second = pair
    rare_first = rare_codes(codes[:, first], sizes[first])
    rare_second = rare_codes(codes[:, second], sizes[second])
    return rare_first[:, None] | rare_second


def shares_of_expected(codes: Integers, sizes: Sequence[int], pair: Pair) -> Floats:
    """Return each cell's rows, as a share of those that independence would give it.

    Nobody wants more rows of a slip, such as a misspelling, so its cells count as full.
    """
    counts = cell_counts(codes, sizes, pair)
    shares = np.divide(
        counts, _expected_counts(counts), out=np.zeros(counts.shape), where=counts > 0
    )
    return np.where(_cells_of_rare_values(codes, sizes, pair), 1, shares)


def has_scarce_cells(codes: Integers, sizes: Sequence[int], pairs: Sequence[Pair]) -> bool:
    """Say whether some cell of these pairs is `SCARCE`, and more so than luck would make one."""
    lowest_p_value = 1.0
    cells = 0
    for pair in pairs:
        counts = cell_counts(codes, sizes, pair)
        expected = _expected_counts(counts)
        scarce = counts < SCARCE * expected
        lowest_p_value = pdtr(counts[scarce], expected[scarce]).min(initial=lowest_p_value)
        cells += counts.size
    return bool(pairs) and bool(lowest_p_value * cells < _SIGNIFICANCE)


@dataclass(frozen=True)
class Gaps:
    """The gaps in a `pair` of concepts. `shares` has each cell's rows, as a share of its due."""

    pair: Pair
    shares: Floats

    @classmethod
    def of(cls, codes: Integers, sizes: Sequence[int], pair: Pair) -> "Gaps":
        """Return the gaps of a pair of concepts in these labels.

        A cell is due the larger of the median seen cell's rows, and what independence gives. The
        first misses tables in which most cells are rare, and the second misses rare classes.
        """
        counts = cell_counts(codes, sizes, pair)
        median = np.median(counts[counts > 0]) if counts.any() else 1
        shares = counts / np.maximum(median, _expected_counts(counts))
        return cls(pair, np.where(_cells_of_rare_values(codes, sizes, pair), 1, shares))

    @property
    def missing(self) -> Mask:
        """A mask of the cells without a row."""
        return np.asarray(self.shares == 0)

    @property
    def thin(self) -> Mask:
        """A mask of the cells that have rows, but under `THIN` of their due."""
        return (self.shares < THIN) & ~self.missing

    @property
    def unlinked(self) -> Mask:
        """A mask of the cells whose two values no chain of seen cells joins.

        Nothing says how such values add up.
        """
        seen = (~self.missing).astype(float)
        _, component = connected_components(csr_array(_gram(seen)), directed=False)
        first_size = len(self.shares)
        return np.asarray(component[:first_size, None] != component[first_size:])

    def ranked(self) -> tuple[Integers, Floats]:
        """Return the (K, 2) missing and then thin cells, and the variance that each removes.

        That is the summed variance of all cells' additive predictions. A cell that links two parts
        removes an infinite amount.
        """
        weights = np.where(self.shares < THIN, self.shares, 1.0)
        order = []
        removed = []
        for wanted in (self.missing, self.thin):
            cells, gains = _in_turn(weights, wanted)
            order.append(cells)
            removed.append(gains)
            weights = np.where(wanted, 1.0, weights)
        return np.vstack(order), np.concatenate(removed)


def _gram(weights: Floats) -> Floats:
    """Return DᵀWD, for the one-hot design D of all cells."""
    return np.block([[np.diag(weights.sum(1)), weights], [weights.T, np.diag(weights.sum(0))]])


def _quadratic_forms(matrix: Floats, first: Integers, second: Integers) -> Floats:
    """Return dᵀAd for each cell's one-hot row d, whose two ones are at `first` and `second`."""
    return np.asarray(matrix[first, first] + matrix[second, second] + 2 * matrix[first, second])


def _minus_outer_square(matrix: Floats, vector: Floats) -> Floats:
    """Return A - vvᵀ. It may overwrite A."""
    return np.asarray(dger(-1, vector, vector, a=matrix, overwrite_a=True))


def _in_turn(weights: Floats, wanted: Mask) -> tuple[Integers, Floats]:
    """Return the `wanted` cells in greedy order, and the variance that each removes.

    With G the inverse of the seen cells' Gram matrix, and M the Gram matrix of all, a cell d
    removes dᵀGMGd / (1 + dᵀGd). The numerator is the sum of its squared covariances with all cells,
    and dᵀGd is its variance. Both are updated as each cell is added.
    """
    cells = np.argwhere(wanted)
    if not len(cells):
        return cells, np.zeros(0)
    weights = weights.copy()
    # The design's columns for each cell's two values.
    first = cells[:, 0]
    second = len(weights) + cells[:, 1]
    full_gram = _gram(np.ones_like(weights))
    # Moving a vector from one concept's factors to the other's changes no prediction.
    shift = np.repeat([1.0, -1.0], weights.shape)
    prior = np.outer(shift, shift) + _RIDGE * np.eye(len(shift))

    order: list[int] = []
    gains = []
    remaining = np.ones(len(cells), dtype=bool)
    needs_inverse = True
    while True:
        if needs_inverse:
            inverse = np.linalg.inv(_gram(weights) + prior)
            squared_covariances = _quadratic_forms(inverse @ full_gram @ inverse, first, second)
            variances = _quadratic_forms(inverse, first, second)
        removed = np.where(remaining, squared_covariances / (1 + variances), -1)
        links_parts = variances > 1e-3 / _RIDGE
        if len(order) == min(len(cells), _CHOSEN_IN_TURN):
            break

        # The first of the cells that tie, up to round-off.
        best = int(np.argmax(removed >= removed.max() * (1 - 1e-6)))
        order.append(best)
        gains.append(np.inf if links_parts[best] else removed[best])
        remaining[best] = False
        weights[*cells[best]] += 1

        # Linking takes away a variance so large that an update would leave only round-off.
        needs_inverse = links_parts[best]
        if not needs_inverse:
            # By Sherman and Morrison's formula, G loses the outer square of this step.
            step = (inverse[first[best]] + inverse[second[best]]) / np.sqrt(1 + variances[best])
            step_at_cells = step[first] + step[second]
            gram_step = full_gram @ step
            cross = inverse @ gram_step
            cross_at_cells = cross[first] + cross[second]
            squared_covariances += step_at_cells * (
                step_at_cells * (step @ gram_step) - 2 * cross_at_cells
            )
            variances -= step_at_cells**2
            inverse = _minus_outer_square(inverse, step)

    rest = np.argsort(-removed, kind="stable")[: remaining.sum()]
    gains_of_rest = np.where(links_parts, np.inf, removed)[rest]
    return cells[np.r_[order, rest]], np.r_[gains, gains_of_rest]


def widest_gaps(space: ConceptSpace, codes: Integers, targets: Sequence[int]) -> Gaps | None:
    """Return the gaps of the pair with a target that lacks the most cells, if any lacks some.

    Nested concepts lack none.
    """
    sizes = space.sizes
    candidates = []
    for pair in combinations(range(len(sizes)), 2):
        pair_codes = codes[:, pair]
        pair_codes = pair_codes[(pair_codes != BLANK).all(axis=1)]
        first_size = sizes[pair[0]]
        second_size = sizes[pair[1]]
        has_target = bool(set(pair) & set(targets))
        if not has_target or not len(pair_codes) or first_size * second_size > MOST_CELLS:
            continue
        if first_size == second_size or not nested_pairs(pair_codes, [first_size, second_size]):
            candidates.append(Gaps.of(codes, sizes, pair))
    if not candidates:
        return None
    widest = max(candidates, key=lambda gaps: (gaps.missing.sum(), gaps.thin.sum()))
    return widest if (widest.shares < THIN).any() else None


def collection_plan(gaps: Gaps | None, budget: int | None = None) -> tuple[Integers, pd.DataFrame]:
    """Return the (K, 2) cells, and a table of their rank, share of the `budget` and worth."""
    if gaps:
        cells, removed = gaps.ranked()
    else:
        cells = np.zeros((0, 2), int)
        removed = np.zeros(0)
    return cells, _ranks_and_rows(len(cells), budget).assign(variance_removed=removed)


def next_batch_plan(
    space: ConceptSpace, codes: Integers, settings: DatasetSettings, budget: int | None = None
) -> tuple[Integers, pd.DataFrame]:
    """Return the targets' values to put in the next batch, those in the fewest batches first.

    Each is a row of codes, which is blank in all other concepts. The table has its rank, its share
    of the `budget`, and the number of `batches` that have it.
    """
    batch = space.concept_index(settings["batch"])
    wanted = []
    counts = []
    for target in space.targets(space.target_names(settings)):
        values = np.full((space.sizes[target], len(space.names)), BLANK)
        values[:, target] = np.arange(len(values))
        wanted.append(values)
        counts.append(cell_counts(codes, space.sizes, (target, batch)))

    batches = np.concatenate([np.count_nonzero(each, axis=1) for each in counts])
    rows = np.concatenate([each.sum(axis=1) for each in counts])
    order = np.lexsort((rows, batches))
    figures = _ranks_and_rows(len(order), budget)
    return np.vstack(wanted)[order], figures.assign(variance_removed=np.nan, batches=batches[order])


def _ranks_and_rows(count: int, budget: int | None) -> pd.DataFrame:
    """Spread the budget evenly over so many places. The first get the spare rows."""
    if budget is not None and not (isinstance(budget, Integral) and budget > 0):
        raise ValueError(
            f"The budget is a number of rows, so a whole number from 1, not {budget!r}."
        )
    places = np.arange(count)
    rows = np.full(count, ROWS_PER_CELL)
    if budget:
        rows_per_cell, spare_rows = divmod(budget, max(count, 1))
        rows = rows_per_cell + (places < spare_rows)
    return pd.DataFrame({"rank": places + 1, "rows": rows})
