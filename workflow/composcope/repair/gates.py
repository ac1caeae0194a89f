"""The readout of models that releases 0.2 and 0.3 stored, which must predict as they did.

A row's *margin* is the score of its best seen cell minus that of its best unseen cell. A gate lets
the seen cell win only if the margin is a good share of that which its own training rows had.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from composcope.core.arrays import Floats, Integers, Mask, block_slices
from composcope.core.design import concept_slices
from composcope.core.probe import Probe, decide

_ROUNDS = 3


@dataclass(frozen=True)
class Gate:
    """For two heads, with (n₁, n₂) tables. `bias` is added to each cell's score. `margins` has each
    seen cell's usual margin, and 0 elsewhere. A seen cell needs the share `threshold` of that."""

    pair: tuple[int, int]
    margins: Floats
    threshold: float
    bias: Floats

    @property
    def seen(self) -> Mask:
        return self.margins > 0

    def best(self, heads: Sequence[Floats], allowed: Mask) -> tuple[Integers, Floats]:
        sums = heads[0][:, :, None] + heads[1][:, None] + self.bias
        scores = np.where(allowed, sums, -np.inf).reshape(len(sums), allowed.size)
        return scores.argmax(axis=1), scores.max(axis=1)


@dataclass(frozen=True)
class GatedReadout:
    probe: Probe
    gates: Sequence[Gate]

    def predict(self, points: Floats) -> Integers:
        width = max((gate.margins.size for gate in self.gates), default=1)
        return np.vstack([self._predict(points[rows]) for rows in block_slices(len(points), width)])

    def _predict(self, points: Floats) -> Integers:
        """Where gates share a concept, each pair in turn takes its best cell, given the rest."""
        logits = self.probe.logits(points)
        heads = [logits[:, head] for head in concept_slices(self.probe.sizes)]
        codes = decide(logits, self.probe.sizes)
        penalties = []
        for gate in self.gates:
            cells = gate.best([heads[concept] for concept in gate.pair], gate.seen)[0]
            penalties.append(gate.threshold * gate.margins.ravel()[cells])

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
                both = [given_the_rest(concept, gate) for concept in gate.pair]
                seen_cell, seen_score = gate.best(both, gate.seen)
                unseen_cell, unseen_score = gate.best(both, ~gate.seen)
                winner = np.where(seen_score - unseen_score >= penalty, seen_cell, unseen_cell)
                codes[:, gate.pair] = np.column_stack(np.divmod(winner, both[1].shape[1]))
        return codes
