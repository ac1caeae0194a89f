"""Seen and unseen accuracy, the curve between them, and the worst group.

Every figure takes (B, N) weights of the test rows and gives B values, so that one call serves all
the resamples of an interval.
"""

from dataclasses import dataclass

import numpy as np

from composcope.common.arrays import Floats, Integers, Mask
from composcope.concepts.design import one_hot
from composcope.readouts.gates import TopCells

_SWEEP_POINTS = 20
_SWEEP_GAP = 1e-4


@dataclass(frozen=True)
class Outcome:
    """A method's top cells on test rows, with the true cells and whether training showed them."""

    top_cells: TopCells
    truth: Integers
    of_seen: Mask

    @property
    def could_be_right(self) -> Mask:
        """Whether the true cell wins its own side, so that some bias makes the row right."""
        top_cells = self.top_cells
        best = np.where(self.of_seen, top_cells.seen_cell, top_cells.unseen_cell)
        return np.asarray(best == self.truth)

    def accuracies(self, weights: Floats, biases: Floats) -> tuple[Floats, Floats]:
        """(B, biases) seen and unseen accuracy, with each rising bias added to the unseen cells."""
        first_lost = np.searchsorted(biases, self.top_cells.margin, side="right")
        steps = one_hot(first_lost[:, None], [len(biases) + 1])
        results = []
        for side in (self.of_seen, ~self.of_seen):
            right = weights * (side & self.could_be_right)
            lost = np.cumsum(right @ steps, axis=1)[:, :-1]
            totals = (weights @ side)[:, None]
            kept = right.sum(axis=1, keepdims=True) - lost if side is self.of_seen else lost
            results.append(kept / np.where(totals > 0, totals, np.nan))
        return results[0], results[1]

    def published_biases(self) -> Floats:
        """The sweep of published tables: about 20 biases, each just short of turning an unseen
        row."""
        turning = np.sort(self.top_cells.margin[~self.of_seen & self.could_be_right]) - _SWEEP_GAP
        return np.append(turning[:: max(len(turning) // _SWEEP_POINTS, 1)], np.inf)

    def exact_area(self, weights: Floats) -> Floats:
        """The area under seen over unseen accuracy as the bias takes every value.

        It is the chance that a seen and an unseen row are both right under some one bias.
        """
        margins = np.unique(self.top_cells.margin[self.could_be_right])
        seen, unseen = self.accuracies(weights, np.r_[margins, np.inf])
        return np.asarray(np.trapezoid(seen, unseen, axis=1))

    def figures(self, weights: Floats, training_counts: Integers) -> dict[str, Floats]:
        """`training_counts` has each cell's number of training images."""
        seen, unseen = (accuracy[:, 0] for accuracy in self.accuracies(weights, np.zeros(1)))
        swept_seen, swept_unseen = self.accuracies(weights, self.published_biases())
        both = np.where(np.isnan(seen + unseen), np.nan, 1)
        return {
            "seen": seen,
            "unseen": unseen,
            "harmonic_mean": _harmonic(seen, unseen),
            "best_seen": both * swept_seen.max(axis=1),
            "best_unseen": both * swept_unseen.max(axis=1),
            "best_harmonic_mean": _harmonic(swept_seen, swept_unseen).max(axis=1),
            "auc": both * np.trapezoid(swept_seen, swept_unseen, axis=1),
            "auc_exact": both * self.exact_area(weights),
            **group_figures(
                self.top_cells.winner == self.truth, self.truth, weights, training_counts
            ),
        }


def group_figures(
    right: Mask, cell_of: Integers, weights: Floats, training_counts: Integers
) -> dict[str, Floats]:
    """The lowest accuracy over the cells, their mean, and their mean by training share."""
    cells, index = np.unique(cell_of, return_inverse=True)
    members = one_hot(index[:, None], [len(cells)])
    each = ((weights * right) @ members) / (weights @ members)
    shares = training_counts[cells]
    return {
        "worst_group": each.min(axis=1),
        "mean_group": each.mean(axis=1),
        "mean_weighted": each @ shares / (shares.sum() or np.nan),
    }


def _harmonic(first: Floats, second: Floats) -> Floats:
    return np.asarray(2 * first * second / np.maximum(first + second, 1e-300))
