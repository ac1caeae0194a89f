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
    first, second = (rare_codes(codes[:, concept], sizes[concept]) for concept in pair)
    return first[:, None] | second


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
    lowest_p_value, cells = 1.0, 0
    for pair in pairs:
        counts = cell_counts(codes, sizes, pair)
        expected = _expected_counts(counts)
        scarce = counts < SCARCE * expected
        lowest_p_value = pdtr(counts[scarce], expected[scarce]).min(initial=lowest_p_value)
        cells += counts.size
    return bool(pairs) and bool(lowest_p_value * cells < _SIGNIFICANCE)


@dataclass(frozen=True)
class Gaps:
    """Of a `pair` of concepts. `shares` has each cell's rows, as a share of its due."""

    pair: Pair
    shares: Floats

    @classmethod
    def of(cls, codes: Integers, sizes: Sequence[int], pair: Pair) -> "Gaps":
        """A cell is due the larger of the median seen cell's rows, and what independence gives.

        The first misses tables in which most cells are rare, and the second misses rare classes.
        """
        counts = cell_counts(codes, sizes, pair)
        median = np.median(counts[counts > 0]) if counts.any() else 1
        shares = counts / np.maximum(median, _expected_counts(counts))
        return cls(pair, np.where(_cells_of_rare_values(codes, sizes, pair), 1, shares))

    @property
    def missing(self) -> Mask:
        return np.asarray(self.shares == 0)

    @property
    def thin(self) -> Mask:
        return (self.shares < THIN) & ~self.missing

    @property
    def unlinked(self) -> Mask:
        """No chain of seen cells joins their two values, so nothing says how those add up."""
        part = connected_components(csr_array(_gram(1.0 * ~self.missing)), directed=False)[1]
        return np.asarray(part[: len(self.shares), None] != part[len(self.shares) :])

    def ranked(self) -> tuple[Integers, Floats]:
        """The (K, 2) missing and then thin cells, each with what it removes from the summed
        variance of all cells' additive predictions. That is infinite if it links two parts."""
        weights = np.where(self.shares < THIN, self.shares, 1.0)
        order, removed = [], []
        for wanted in (self.missing, self.thin):
            cells, gains = _in_turn(weights, wanted)
            order.append(cells)
            removed.append(gains)
            weights = np.where(wanted, 1.0, weights)
        return np.vstack(order), np.concatenate(removed)


def _gram(weights: Floats) -> Floats:
    """DᵀWD, for the one-hot design D of all cells."""
    return np.block([[np.diag(weights.sum(1)), weights], [weights.T, np.diag(weights.sum(0))]])


def _in_turn(weights: Floats, wanted: Mask) -> tuple[Integers, Floats]:
    """With G the inverse of the seen cells' Gram matrix, and M the Gram matrix of all, a cell d
    removes dᵀGMGd / (1 + dᵀGd). Both terms are updated as each cell is added."""
    cells, weights = np.argwhere(wanted), weights.copy()
    if not len(cells):
        return cells, np.zeros(0)
    a, b, every = cells[:, 0], len(weights) + cells[:, 1], _gram(np.ones_like(weights))
    # Moving a vector from one concept's factors to the other's changes no prediction.
    shift = np.repeat([1.0, -1.0], weights.shape)
    prior = np.outer(shift, shift) + _RIDGE * np.eye(len(shift))
    order: list[int] = []
    gains, left, stale = [], np.ones(len(cells), dtype=bool), True
    while True:
        if stale:
            inverse = np.linalg.inv(_gram(weights) + prior)
            squares, own = (
                each[a, a] + each[b, b] + 2 * each[a, b]
                for each in (inverse @ every @ inverse, inverse)
            )
        removed, links = np.where(left, squares / (1 + own), -1), own > 1e-3 / _RIDGE
        if len(order) == min(len(cells), _CHOSEN_IN_TURN):
            break
        best = int(np.argmax(removed >= removed.max() * (1 - 1e-6)))
        order.append(best)
        gains.append(np.inf if links[best] else removed[best])
        left[best], weights[*cells[best]] = False, weights[*cells[best]] + 1
        # Linking takes away a variance so large that an update would leave only round-off.
        if not (stale := links[best]):
            step = (inverse[a[best]] + inverse[b[best]]) / np.sqrt(1 + own[best])
            moved, summed = step[a] + step[b], every @ step
            other = inverse @ summed
            squares += moved * (moved * (step @ summed) - 2 * (other[a] + other[b]))
            own -= moved**2
            inverse = dger(-1, step, step, a=inverse, overwrite_a=True)
    rest = np.argsort(-removed, kind="stable")[: left.sum()]
    return cells[np.r_[order, rest]], np.r_[gains, np.where(links, np.inf, removed)[rest]]


def widest_gaps(space: ConceptSpace, codes: Integers, targets: Sequence[int]) -> Gaps | None:
    """Of the pair with a target that lacks the most cells. Nested concepts lack none."""
    sizes, found = space.sizes, []
    for pair in combinations(range(len(sizes)), 2):
        both = codes[:, pair][(codes[:, pair] != BLANK).all(axis=1)]
        own = [sizes[concept] for concept in pair]
        wanted = {*pair} & {*targets} and len(both) and own[0] * own[1] <= MOST_CELLS
        if wanted and (own[0] == own[1] or not nested_pairs(both, own)):
            found.append(Gaps.of(codes, sizes, pair))
    gaps = max(found, key=lambda gaps: (gaps.missing.sum(), gaps.thin.sum()), default=None)
    return gaps if gaps and (gaps.shares < THIN).any() else None


def collection_plan(gaps: Gaps | None, budget: int | None = None) -> tuple[Integers, pd.DataFrame]:
    """The (K, 2) cells; and their rank, their even share of the `budget`, and their worth."""
    if budget is not None and not (isinstance(budget, Integral) and budget > 0):
        raise ValueError(
            f"The budget is a number of rows, so a whole number from 1, not {budget!r}."
        )
    cells, removed = gaps.ranked() if gaps else (np.zeros((0, 2), int), np.zeros(0))
    places = np.arange(len(cells))
    each, spare = divmod(budget, max(len(cells), 1)) if budget else (ROWS_PER_CELL, 0)
    columns = {"rank": places + 1, "rows": each + (places < spare), "variance_removed": removed}
    return cells, pd.DataFrame(columns)
