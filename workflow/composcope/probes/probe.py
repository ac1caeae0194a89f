"""A fitted linear readout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.arrays import Floats, Integers
from composcope.concepts.design import concept_slices


@dataclass(frozen=True)
class Probe:
    """One softmax head a concept, stacked: (Σnᵢ, d) weights and (Σnᵢ,) biases, in float64."""

    weights: Floats
    bias: Floats
    sizes: tuple[int, ...]
    unconverged: tuple[int, ...] = ()

    @property
    def heads(self) -> list[Floats]:
        return [self.weights[rows] for rows in concept_slices(self.sizes)]

    def logits(self, points: Floats) -> Floats:
        return points @ self.weights.T + self.bias

    def predict(self, points: Floats) -> Integers:
        return decide(self.logits(points), self.sizes)

    def centred(self) -> "Probe":
        """Remove each head's mean row, which no prediction depends on."""
        return replace(self, weights=np.vstack([head - head.mean(axis=0) for head in self.heads]))

    def shifted(self, offset: Floats) -> "Probe":
        """The same readout for points to which `offset` has been added."""
        return replace(self, bias=self.bias - self.weights @ offset)


def decide(logits: Floats, sizes: Sequence[int]) -> Integers:
    """The (N, c) winning codes of (N, Σnᵢ) logits."""
    return np.column_stack([logits[:, head].argmax(axis=1) for head in concept_slices(sizes)])
