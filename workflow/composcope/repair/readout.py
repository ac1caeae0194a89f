"""A fitted readout: linear heads, a bias for each combination of values, and a softmax."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.special import softmax

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices, one_hot
from composcope.core.probe import Probe

# Scores are computed in blocks that fit the processor's cache.
_BLOCK_ELEMENTS = 2**17


def blocks_for(points: Floats, width: int) -> Iterator[Floats]:
    """The points in blocks, for work that gives each of them `width` numbers."""
    step = max(_BLOCK_ELEMENTS // width, 16)
    return (points[start : start + step] for start in range(0, max(len(points), 1), step))


@dataclass(frozen=True)
class Joint:
    """Some `concepts`, read together. Each of their (K, c) `combinations` is scored by its `bias`
    plus the logits of the (K, m) rows of `weights` that it `uses`: one for each of its values."""

    concepts: tuple[int, ...]
    combinations: Integers
    uses: Integers
    weights: Floats
    bias: Floats

    @classmethod
    def of(cls, concepts: Sequence[int], combinations: Integers, heads: Probe) -> "Joint":
        uses = combinations + np.cumsum([0, *heads.sizes[:-1]])
        return cls(tuple(concepts), combinations, uses, heads.weights, heads.bias[uses].sum(axis=1))

    @property
    def sizes(self) -> list[int]:
        return [*(self.combinations.max(axis=0) + 1).tolist()]

    def scores(self, points: Floats) -> Floats:
        logits = points @ self.weights.T
        scores = logits.take(self.uses[:, 0], axis=1)
        for column in self.uses.T[1:]:
            scores += logits.take(column, axis=1)
        scores += self.bias
        return scores

    def each_block(self, points: Floats, reduce: Callable[[Floats], np.ndarray]) -> np.ndarray:
        blocks = blocks_for(points, len(self.bias))
        return np.concatenate([reduce(self.scores(block)) for block in blocks])

    def predict(self, points: Floats) -> Integers:
        return np.asarray(self.combinations[self.each_block(points, lambda each: each.argmax(1))])

    def probabilities(self, points: Floats) -> list[Floats]:
        """For each concept: its values' probabilities, summed over the other concepts."""
        members = one_hot(self.combinations, self.sizes)
        summed = self.each_block(points, lambda scores: softmax(scores, axis=1) @ members)
        return [summed[:, head] for head in concept_slices(self.sizes)]

    def maxima(self, concepts: Sequence[int]) -> Callable[[Floats], Floats]:
        """From points to the best score in each cell of some of the concepts' table."""
        places = [*map(self.concepts.index, concepts)]
        if places == [*range(len(self.concepts))] and len(self.bias) == np.prod(self.sizes):
            return self.scores
        sizes = np.take(self.sizes, places)
        cell_of = np.ravel_multi_index(tuple(self.combinations.T[places]), sizes)
        order = np.argsort(cell_of)
        cells, starts = np.unique(cell_of[order], return_index=True)

        def of(points: Floats) -> Floats:
            result = np.full((len(points), sizes.prod()), -np.inf)
            result[:, cells] = np.maximum.reduceat(self.scores(points)[:, order], starts, axis=1)
            return result

        return of

    def scaled(self, factor: float) -> "Joint":
        return replace(self, weights=self.weights * factor, bias=self.bias * factor)

    def heads(self) -> Probe:
        """A value's head is the mean of the scores of the combinations that have it."""
        members = one_hot(self.combinations, self.sizes)
        means = (members / members.sum(axis=0)).T
        weights = sum(
            means @ one_hot(column[:, None], [len(self.weights)]) for column in self.uses.T
        )
        return Probe(weights @ self.weights, np.asarray(means @ self.bias), tuple(self.sizes))


@dataclass(frozen=True)
class Readout:
    """Each concept is in one of the `joints`, which are independent of each other."""

    joints: Sequence[Joint]

    def _by_concept(self, of_joint: Callable[[Joint], Sequence[np.ndarray]]) -> list[np.ndarray]:
        found = {
            concept: part
            for joint in self.joints
            for concept, part in zip(joint.concepts, of_joint(joint), strict=True)
        }
        return [found[concept] for concept in sorted(found)]

    def predict(self, points: Floats) -> Integers:
        """The combination with the highest score."""
        return np.column_stack(self._by_concept(lambda joint: [*joint.predict(points).T]))

    def probabilities(self, points: Floats) -> Floats:
        """(N, Σnᵢ)."""
        return np.hstack(self._by_concept(lambda joint: joint.probabilities(points)))

    @property
    def probe(self) -> Probe:
        """As much of it as one linear head for each concept can hold."""

        def with_biases(joint: Joint) -> list[Floats]:
            heads = joint.heads()
            return [np.c_[heads.weights, heads.bias][own] for own in concept_slices(heads.sizes)]

        heads = self._by_concept(with_biases)
        stacked = np.vstack(heads)
        return Probe(stacked[:, :-1], stacked[:, -1], tuple(map(len, heads)))

    def cell_scores(self, pair: tuple[int, int]) -> Callable[[Floats], Floats]:
        """From points to a score for each cell of two concepts. The best is what `predict` says."""
        first, second = (next(j for j in self.joints if i in j.concepts) for i in pair)
        if first is second:
            return first.maxima(pair)
        rows, columns = first.maxima(pair[:1]), second.maxima(pair[1:])
        return lambda x: (rows(x)[:, :, None] + columns(x)[:, None]).reshape(len(x), -1)
