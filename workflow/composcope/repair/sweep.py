"""The field's figures for one method: seen and unseen accuracy, their curve, and the worst group.

Every figure takes (B, N) weights of the test rows and gives B values, so that one call serves all
the resamples of an interval.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask, block_slices
from composcope.core.design import one_hot
from composcope.repair.readout import CellScores

# The field's own protocol: 20 biases, each just below a margin.
_SWEEP_POINTS = 20
_SWEEP_GAP = 1e-4


@dataclass(frozen=True)
class TopCells:
    """Each row's best seen cell and best unseen cell, with their scores."""

    seen_cell: Integers
    seen_score: Floats
    unseen_cell: Integers
    unseen_score: Floats

    @classmethod
    def of(
        cls, scores_of: CellScores, points: Floats, seen: Mask, unseen: Sequence[Mask]
    ) -> list["TopCells"]:
        """Return one for each set of `unseen` cells that may compete. The masks are flat."""
        sides = [np.flatnonzero(allowed) for allowed in (seen, *unseen)]
        best_cells = np.zeros((len(sides), len(points)), dtype=np.intp)
        best_scores = np.full((len(sides), len(points)), -np.inf)
        for rows in block_slices(len(points), len(seen)):
            scores = scores_of(points[rows])
            for side, cells in enumerate(sides):
                if len(cells):
                    winners = cells[scores.take(cells, axis=1).argmax(axis=1)]
                    best_cells[side, rows] = winners
                    best_scores[side, rows] = scores[np.arange(len(scores)), winners]
        return [
            cls(best_cells[0], best_scores[0], best_cells[side], best_scores[side])
            for side in range(1, len(sides))
        ]

    @property
    def margin(self) -> Floats:
        return self.seen_score - self.unseen_score

    @property
    def winner(self) -> Integers:
        return np.where(self.margin >= 0, self.seen_cell, self.unseen_cell)


@dataclass(frozen=True)
class Outcome:
    """A method's top cells on test rows, with the true cells and whether training showed them."""

    top_cells: TopCells
    truth: Integers
    of_seen: Mask

    @property
    def could_be_right(self) -> Mask:
        """Whether the true cell wins its own side, so that some bias makes the row right."""
        best = np.where(self.of_seen, self.top_cells.seen_cell, self.top_cells.unseen_cell)
        return np.asarray(best == self.truth)

    def accuracies(self, weights: Floats, biases: Floats) -> tuple[Floats, Floats]:
        """Return (B, biases) seen and unseen accuracy, with each bias added to the unseen cells.

        The biases must rise. A row turns from its seen cell to its unseen one at one of them.
        """
        turning_point = np.searchsorted(biases, self.top_cells.margin, side="right")
        turns_at = one_hot(turning_point[:, None], [len(biases) + 1])

        def turned(rows: Mask) -> Floats:
            return np.cumsum((weights * rows) @ turns_at, axis=1)[:, :-1]

        def share(right: Floats, side: Mask) -> Floats:
            totals = (weights @ side)[:, None]
            return np.asarray(right / np.where(totals > 0, totals, np.nan))

        right_if_seen = self.of_seen & self.could_be_right
        right_if_unseen = ~self.of_seen & self.could_be_right
        still_seen = (weights * right_if_seen).sum(axis=1, keepdims=True) - turned(right_if_seen)
        return share(still_seen, self.of_seen), share(turned(right_if_unseen), ~self.of_seen)

    def published_biases(self) -> Floats:
        """Return the sweep of published tables: about 20 biases, each just below a margin."""
        turning = np.sort(self.top_cells.margin[~self.of_seen & self.could_be_right]) - _SWEEP_GAP
        step = max(len(turning) // _SWEEP_POINTS, 1)
        return np.append(turning[::step], np.inf)

    def exact_area(self, weights: Floats) -> Floats:
        """Return the area under seen over unseen accuracy, as the bias takes every value.

        It is the chance that a seen and an unseen row are both right under some one bias.
        """
        margins = np.unique(self.top_cells.margin[self.could_be_right])
        seen, unseen = self.accuracies(weights, np.append(margins, np.inf))
        return np.asarray(np.trapezoid(seen, unseen, axis=1))

    def figures(self, weights: Floats, training_counts: Integers) -> dict[str, Floats]:
        """Return every figure by its name. `training_counts` has each cell's training rows."""
        seen, unseen = (accuracy[:, 0] for accuracy in self.accuracies(weights, np.zeros(1)))
        swept_seen, swept_unseen = self.accuracies(weights, self.published_biases())
        # A sweep means nothing without rows on both sides.
        if_both = np.where(np.isnan(seen + unseen), np.nan, 1)
        right = self.top_cells.winner == self.truth
        return {
            "seen": seen,
            "unseen": unseen,
            "harmonic_mean": _harmonic_mean(seen, unseen),
            "best_seen": if_both * swept_seen.max(axis=1),
            "best_unseen": if_both * swept_unseen.max(axis=1),
            "best_harmonic_mean": _harmonic_mean(swept_seen, swept_unseen).max(axis=1),
            "auc": if_both * np.trapezoid(swept_seen, swept_unseen, axis=1),
            "auc_exact": if_both * self.exact_area(weights),
            **group_figures(right, self.truth, weights, training_counts),
        }


def group_figures(
    right: Mask, cell_of: Integers, weights: Floats, training_counts: Integers
) -> dict[str, Floats]:
    """Return the lowest accuracy over the cells, their mean, and their mean by training share."""
    cells, index = np.unique_inverse(cell_of)
    members = one_hot(index[:, None], [len(cells)])
    by_cell = ((weights * right) @ members) / (weights @ members)
    shares = training_counts[cells]
    return {
        "worst_group": by_cell.min(axis=1),
        "mean_group": by_cell.mean(axis=1),
        "mean_weighted": by_cell @ shares / (shares.sum() or np.nan),
    }


def side_figures(right: Mask, of_seen: Mask, weights: Floats) -> dict[str, Floats]:
    """Return the accuracy in seen cells, that in unseen ones, and their harmonic mean."""

    def accuracy(side: Mask) -> Floats:
        return np.asarray(weights @ (right & side) / (weights @ side if side.any() else np.nan))

    seen = accuracy(of_seen)
    unseen = accuracy(~of_seen)
    return {"seen": seen, "unseen": unseen, "harmonic_mean": _harmonic_mean(seen, unseen)}


def _harmonic_mean(first: Floats, second: Floats) -> Floats:
    return np.asarray(2 * first * second / np.maximum(first + second, 1e-300))
