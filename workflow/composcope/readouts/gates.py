"""Decide between a pair of values that training showed and one that it did not.

Linear heads order the unseen pairs well, but are too sure of the seen ones. A gate corrects that.
An image's *lead* is the score of its best seen cell minus that of its best unseen cell, as a share
of the lead that this seen cell's training images have. So a typical seen image has a lead of 1, and
an unseen image of exactly additive data has −1. The seen cell wins only if the lead passes a
threshold.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices
from composcope.probes.probe import Probe, decide

_TOP = 24
_BLOCK_ELEMENTS = 2**22
_ROUNDS = 3


def best_cells(first: Floats, second: Floats, allowed: Mask) -> tuple[Integers, Floats]:
    """For each row of two heads' logits, the allowed cell with the highest sum, and that sum.

    Cells are numbered row by row in the (n₁, n₂) table. With none allowed, the sum is −∞.
    """
    cells, scores = np.zeros(len(first), dtype=np.intp), np.full(len(first), -np.inf)
    left: Integers = np.arange(len(first))
    ones, others = np.nonzero(allowed)
    if len(ones) > 4 * _TOP**2 and min(allowed.shape) > _TOP:
        left = _among_the_top(first, second, allowed, cells, scores)
    if len(ones) and len(left):
        for rows in np.array_split(left, 1 + len(left) * len(ones) // _BLOCK_ELEMENTS):
            sums = first[rows][:, ones] + second[rows][:, others]
            best = sums.argmax(axis=1)
            cells[rows], scores[rows] = (
                ones[best] * allowed.shape[1] + others[best],
                sums.max(axis=1),
            )
    return cells, scores


def _among_the_top(
    first: Floats, second: Floats, allowed: Mask, cells: Integers, scores: Floats
) -> Integers:
    """Fill in the best of each head's top values. Returns the rows where another cell could win."""
    ones, others = (np.argsort(-each, axis=1)[:, : _TOP + 1] for each in (first, second))
    tops = [np.take_along_axis(*each, axis=1) for each in ((first, ones), (second, others))]
    rows = np.arange(len(first))
    for place in range(_TOP):
        sums = np.where(allowed[ones[:, [place]], others], tops[0][:, [place]] + tops[1], -np.inf)
        best = sums.argmax(axis=1)
        better = sums[rows, best] > scores
        cells[better] = (ones[:, place] * allowed.shape[1] + others[rows, best])[better]
        scores[better] = sums[rows, best][better]
    bound = np.maximum(tops[0][:, 0] + tops[1][:, _TOP], tops[0][:, _TOP] + tops[1][:, 0])
    return np.flatnonzero(scores < bound)


@dataclass(frozen=True)
class Contest:
    """Each row's best seen cell and best unseen cell, with their scores."""

    seen_cell: Integers
    seen_score: Floats
    unseen_cell: Integers
    unseen_score: Floats

    @classmethod
    def of_heads(cls, first: Floats, second: Floats, seen: Mask, unseen: Mask) -> "Contest":
        return cls(*best_cells(first, second, seen), *best_cells(first, second, unseen))

    @property
    def margin(self) -> Floats:
        return self.seen_score - self.unseen_score

    @property
    def winner(self) -> Integers:
        return np.where(self.margin >= 0, self.seen_cell, self.unseen_cell)


@dataclass(frozen=True)
class Gate:
    """For two heads. `leads` is an (n₁, n₂) table: each seen cell's usual lead, and 0 elsewhere."""

    pair: tuple[int, int]
    leads: Floats
    threshold: float

    @property
    def seen(self) -> Mask:
        return self.leads > 0

    def penalty(self, first: Floats, second: Floats) -> Floats:
        """What each row's seen cells lose, all alike, so that their own order stays."""
        return self.threshold * self.leads.ravel()[best_cells(first, second, self.seen)[0]]


@dataclass(frozen=True)
class Readout:
    probe: Probe
    gates: Sequence[Gate]

    def contest(self, points: Floats, seen: Mask, unseen: Mask) -> Contest:
        """For a readout of two concepts. Rare cells are `seen` here, though the gate favours
        them."""
        first, second = np.split(self.probe.logits(points), [self.probe.sizes[0]], axis=1)
        if not self.gates:
            return Contest.of_heads(first, second, seen, unseen)
        (gate,) = self.gates
        inner = Contest.of_heads(first, second, gate.seen, seen & ~gate.seen)
        inner = replace(inner, seen_score=inner.seen_score - gate.penalty(first, second))
        best = np.maximum(inner.seen_score, inner.unseen_score)
        return Contest(inner.winner, best, *best_cells(first, second, unseen))

    def predict(self, points: Floats) -> Integers:
        """The combination with the highest sum of logits, minus the gates' penalties.

        With one gate this is exact. With several, each pair in turn takes its best cell, given the
        rest.
        """
        logits = self.probe.logits(points)
        heads = [logits[:, own] for own in concept_slices(self.probe.sizes)]
        codes = decide(logits, self.probe.sizes)
        penalties = [gate.penalty(*(heads[each] for each in gate.pair)) for gate in self.gates]

        def given_the_rest(concept: int, own: Gate) -> Floats:
            scores = heads[concept]
            for gate, penalty in zip(self.gates, penalties, strict=True):
                if gate is not own and concept in gate.pair:
                    side = gate.pair.index(concept)
                    seen = gate.seen if side else gate.seen.T
                    scores = scores - penalty[:, None] * seen[codes[:, gate.pair[1 - side]]]
            return scores

        for _ in range(_ROUNDS if len(self.gates) > 1 else 1):
            for gate, penalty in zip(self.gates, penalties, strict=True):
                first, second = (given_the_rest(concept, gate) for concept in gate.pair)
                contest = Contest.of_heads(first, second, gate.seen, ~gate.seen)
                winner = np.where(contest.margin >= penalty, contest.seen_cell, contest.unseen_cell)
                codes[:, gate.pair[0]], codes[:, gate.pair[1]] = np.divmod(winner, second.shape[1])
        return codes
