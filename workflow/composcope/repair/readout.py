"""A fitted readout: linear heads, a bias for each combination of values, and a softmax."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from composcope.core.arrays import Floats, Integers, block_slices
from composcope.core.design import Pair, concept_slices, one_hot
from composcope.core.probe import Probe

# Scores are computed in blocks that fit the processor's cache.

CellScores = Callable[[Floats], Floats]
"""From points to a score for each cell of some concepts' table, row by row."""


@dataclass(frozen=True)
class Joint:
    """Some `concepts`, read together.

    Each of their (K, c) `combinations` is scored by its `bias`, plus the logits of those rows of
    `weights` that it `uses`. Usually it uses one row for each of its values.
    """

    concepts: tuple[int, ...]
    combinations: Integers
    uses: Integers
    weights: Floats
    bias: Floats

    @classmethod
    def of(cls, concepts: Sequence[int], combinations: Integers, heads: Probe) -> "Joint":
        """Score each combination by the sum of its values' `heads`."""
        uses = combinations + np.cumsum([0, *heads.sizes[:-1]])
        return cls(tuple(concepts), combinations, uses, heads.weights, heads.bias[uses].sum(axis=1))

    @property
    def sizes(self) -> list[int]:
        return [int(highest) + 1 for highest in self.combinations.max(axis=0)]

    def scaled(self, factor: float) -> "Joint":
        """Return the joint with every score multiplied by the `factor`."""
        return replace(self, weights=self.weights * factor, bias=self.bias * factor)

    def scores(self, points: Floats) -> Floats:
        """Return the (N, K) scores of the combinations."""
        logits = points @ self.weights.T
        scores = logits.take(self.uses[:, 0], axis=1)
        for column in self.uses.T[1:]:
            scores += logits.take(column, axis=1)
        scores += self.bias
        return scores

    def predict(self, points: Floats) -> Integers:
        """Return the codes of each point's best combination."""
        best = self._by_blocks(points, lambda scores: scores.argmax(axis=1))
        return np.asarray(self.combinations[best])

    def margins(self, points: Floats) -> Floats:
        """Return by how much each point's best combination leads its second best."""

        def margins(scores: Floats) -> Floats:
            second, best = np.partition(scores, -2, axis=1)[:, -2:].T
            return np.asarray(best - second)

        return self._by_blocks(points, margins)

    def probabilities(self, points: Floats) -> list[Floats]:
        """Return, for each concept, its values' probabilities, summed over the other concepts."""
        members = one_hot(self.combinations, self.sizes)
        summed = self._by_blocks(points, lambda scores: softmax(scores, axis=1) @ members)
        return [summed[:, head] for head in concept_slices(self.sizes)]

    def cell_scores(self, concepts: Sequence[int]) -> CellScores:
        """Score each cell of some of the concepts' table by the best combination in it."""
        places = [self.concepts.index(concept) for concept in concepts]
        is_own_table = places == list(range(len(self.concepts)))
        if is_own_table and len(self.bias) == np.prod(self.sizes):
            return self.scores
        sizes = np.take(self.sizes, places)
        cell_of = np.ravel_multi_index(tuple(self.combinations.T[places]), sizes)
        order = np.argsort(cell_of)
        cells, starts = np.unique(cell_of[order], return_index=True)

        def best_in_each_cell(points: Floats) -> Floats:
            result = np.full((len(points), sizes.prod()), -np.inf)
            result[:, cells] = np.maximum.reduceat(self.scores(points)[:, order], starts, axis=1)
            return result

        return best_in_each_cell

    def _by_blocks(self, points: Floats, reduce: Callable[[Floats], np.ndarray]) -> np.ndarray:
        blocks = block_slices(len(points), len(self.bias))
        return np.concatenate([reduce(self.scores(points[rows])) for rows in blocks])


@dataclass(frozen=True)
class Readout:
    """Each concept is in one of the `joints`, which are independent of each other."""

    joints: Sequence[Joint]

    def predict(self, points: Floats) -> Integers:
        """Return the (N, c) codes of the combinations with the highest score."""
        return np.column_stack(self._by_concept(lambda joint: list(joint.predict(points).T)))

    def probabilities(self, points: Floats) -> Floats:
        """Return the (N, Σnᵢ) probabilities of all values."""
        return np.hstack(self._by_concept(lambda joint: joint.probabilities(points)))

    def cell_scores(self, pair: Pair) -> CellScores:
        """Score each cell of two concepts' table. The best one is what `predict` says."""
        first, second = (self._joint_with(concept) for concept in pair)
        if first is second:
            return first.cell_scores(pair)
        of_rows = first.cell_scores(pair[:1])
        of_columns = second.cell_scores(pair[1:])

        def summed(points: Floats) -> Floats:
            table = of_rows(points)[:, :, None] + of_columns(points)[:, None]
            return table.reshape(len(points), -1)

        return summed

    def _joint_with(self, concept: int) -> Joint:
        return next(joint for joint in self.joints if concept in joint.concepts)

    def _by_concept(self, of_joint: Callable[[Joint], Sequence[np.ndarray]]) -> list[np.ndarray]:
        """Collect one array for each concept of each joint, in the order of the concepts."""
        found: dict[int, np.ndarray] = {}
        for joint in self.joints:
            found.update(zip(joint.concepts, of_joint(joint), strict=True))
        return [found[concept] for concept in sorted(found)]
