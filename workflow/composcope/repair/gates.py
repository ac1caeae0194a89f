"""Decide between a pair of values that training showed and one that it did not.

Linear heads order the unseen pairs well, but are too sure of the seen ones. A gate corrects that.
An image's *margin* is the score of its best seen cell minus that of its best unseen cell. The seen
cell wins only if the margin is a good share of that which its own training images have.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices
from composcope.core.probe import Probe, decide

_BLOCK_ELEMENTS = 2**17
_ROUNDS = 3

Adjustment = Callable[[Floats, slice, int, Integers], Floats]
"""From the sums of two heads to scores, for some rows, a first value and some second values."""


def best_cells(
    first: Floats, second: Floats, allowed: Mask, adjust: Floats | Adjustment | None = None
) -> tuple[Integers, Floats]:
    """For each row of two heads' logits, the allowed cell with the highest sum, and that sum.

    `adjust` may be a table of biases. Cells are numbered row by row in the (n₁, n₂) table. With
    none allowed, the sum is −∞.
    """
    cells, scores = np.zeros(len(first), dtype=np.intp), np.full(len(first), -np.inf)
    step = 1 + _BLOCK_ELEMENTS // allowed.shape[1]
    # One value of the first concept at a time, in blocks that fit the processor's cache.
    for rows in (slice(start, start + step) for start in range(0, len(first), step)):
        for value in np.flatnonzero(allowed.any(axis=1)).tolist():
            others = np.flatnonzero(allowed[value])
            sums = second[rows].take(others, axis=1)
            sums += first[rows, value, None]
            if callable(adjust):
                sums = adjust(sums, rows, value, others)
            elif adjust is not None:
                sums += adjust[value, others]
            best = sums.argmax(axis=1)
            highest = sums[np.arange(len(sums)), best]
            better = highest > scores[rows]
            cells[rows][better] = value * allowed.shape[1] + others[best[better]]
            scores[rows][better] = highest[better]
    return cells, scores


@dataclass(frozen=True)
class TopCells:
    """Each row's best seen cell and best unseen cell, with their scores."""

    seen_cell: Integers
    seen_score: Floats
    unseen_cell: Integers
    unseen_score: Floats

    @classmethod
    def of_heads(
        cls,
        first: Floats,
        second: Floats,
        seen: Mask,
        unseen: Mask,
        adjust: Floats | Adjustment | None = None,
    ) -> "TopCells":
        return cls(
            *best_cells(first, second, seen, adjust), *best_cells(first, second, unseen, adjust)
        )

    @property
    def margin(self) -> Floats:
        return self.seen_score - self.unseen_score

    @property
    def winner(self) -> Integers:
        return np.where(self.margin >= 0, self.seen_cell, self.unseen_cell)


@dataclass(frozen=True)
class Gate:
    """For two heads, with (n₁, n₂) tables. `bias` is added to each cell's score. `margins` has each
    seen cell's usual margin, and 0 elsewhere. A seen cell needs the share `threshold` of that."""

    pair: tuple[int, int]
    margins: Floats
    threshold: float
    bias: Floats | None = None

    @property
    def seen(self) -> Mask:
        return self.margins > 0

    def penalty(self, first: Floats, second: Floats) -> Floats:
        """What each row's seen cells lose, all alike, so that their own order stays."""
        best = best_cells(first, second, self.seen, self.bias)[0]
        return self.threshold * self.margins.ravel()[best]

    def top_cells(self, first: Floats, second: Floats, seen: Mask, unseen: Mask) -> TopCells:
        """Rare cells are `seen` here, though the gate favours them."""
        inner = TopCells.of_heads(first, second, self.seen, seen & ~self.seen, self.bias)
        penalty = self.threshold * self.margins.ravel()[inner.seen_cell]
        inner = replace(inner, seen_score=inner.seen_score - penalty)
        best = np.maximum(inner.seen_score, inner.unseen_score)
        return TopCells(inner.winner, best, *best_cells(first, second, unseen, self.bias))


@dataclass(frozen=True)
class Readout:
    probe: Probe
    gates: Sequence[Gate]

    def _heads(self, points: Floats) -> list[Floats]:
        logits = self.probe.logits(points)
        return [logits[:, head] for head in concept_slices(self.probe.sizes)]

    def top_cells(
        self, points: Floats, pair: tuple[int, int], seen: Mask, unseen: Mask
    ) -> TopCells:
        """For two of its concepts. In the open world, the winner is what `predict` says."""
        heads = self._heads(points)
        for gate in self.gates:
            if gate.pair == pair:
                return gate.top_cells(heads[pair[0]], heads[pair[1]], seen, unseen)
        # Either may be decided with a third concept. Lifting that choice keeps the others' order.
        codes, rows = self.predict(points), np.arange(len(points))
        for concept in pair:
            highest = heads[concept].max(axis=1)
            heads[concept][rows, codes[:, concept]] = highest + 1e-9 * (1 + np.abs(highest))
        return TopCells.of_heads(heads[pair[0]], heads[pair[1]], seen, unseen)

    def predict(self, points: Floats) -> Integers:
        """The combination with the highest sum of logits, minus the gates' penalties.

        In a model of release 0.2, gates may share a concept. Then each pair in turn takes its best
        cell, given the rest.
        """
        heads = self._heads(points)
        codes = decide(np.hstack(heads), self.probe.sizes)
        penalties = [
            gate.penalty(*(heads[concept] for concept in gate.pair)) for gate in self.gates
        ]

        def given_the_rest(concept: int, deciding: Gate) -> Floats:
            scores = heads[concept]
            for gate, penalty in zip(self.gates, penalties, strict=True):
                if gate is not deciding and concept in gate.pair:
                    side = gate.pair.index(concept)
                    seen = gate.seen if side else gate.seen.T
                    scores = scores - penalty[:, None] * seen[codes[:, gate.pair[1 - side]]]
            return scores

        gated = [concept for gate in self.gates for concept in gate.pair]
        for _ in range(_ROUNDS if len(set(gated)) < len(gated) else 1):
            for gate, penalty in zip(self.gates, penalties, strict=True):
                first, second = (given_the_rest(concept, gate) for concept in gate.pair)
                top_cells = TopCells.of_heads(first, second, gate.seen, ~gate.seen, gate.bias)
                winner = np.where(
                    top_cells.margin >= penalty, top_cells.seen_cell, top_cells.unseen_cell
                )
                codes[:, gate.pair[0]], codes[:, gate.pair[1]] = np.divmod(winner, second.shape[1])
        return codes
