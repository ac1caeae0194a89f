"""A fitted linear readout."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from composcope.common.arrays import Floats, Integers
from composcope.concepts.design import concept_slices

NEVER = -1e30
"""The bias of a value that training never showed: it is never predicted."""

_MOST_LOGITS = 2**22


@dataclass(frozen=True)
class Probe:
    """One softmax head a concept, stacked: (Σnᵢ, d) weights and (Σnᵢ,) biases, in float64."""

    weights: Floats
    bias: Floats
    sizes: tuple[int, ...]
    unconverged: tuple[int, ...] = ()

    @classmethod
    def stacked(cls, probes: Sequence["Probe"]) -> "Probe":
        """All their heads as one probe."""
        sizes = tuple(size for probe in probes for size in probe.sizes)
        weights = np.vstack([probe.weights for probe in probes])
        return cls(weights, np.concatenate([probe.bias for probe in probes]), sizes)

    @property
    def heads(self) -> list[Floats]:
        return [self.weights[rows] for rows in concept_slices(self.sizes)]

    def logits(self, points: Floats) -> Floats:
        return points @ self.weights.T + self.bias

    def predict(self, points: Floats) -> Integers:
        blocks = np.array_split(points, 1 + len(points) * len(self.bias) // _MOST_LOGITS)
        return np.vstack([decide(self.logits(block), self.sizes) for block in blocks])

    def centred(self) -> "Probe":
        """Remove each head's mean row, which no prediction depends on."""
        return replace(self, weights=np.vstack([head - head.mean(axis=0) for head in self.heads]))

    def shifted(self, offset: Floats) -> "Probe":
        """The same readout for points to which `offset` has been added."""
        return replace(self, bias=self.bias - self.weights @ offset)

    def with_unseen_values(self, seen: Sequence[Integers], sizes: tuple[int, ...]) -> "Probe":
        """From heads for only the `seen` values of each concept to heads of the full `sizes`."""
        starts = np.cumsum([0, *sizes[:-1]])
        rows = np.concatenate([start + values for start, values in zip(starts, seen, strict=True)])
        weights, bias = np.zeros((sum(sizes), self.weights.shape[1])), np.full(sum(sizes), NEVER)
        weights[rows], bias[rows] = self.weights, self.bias
        return Probe(weights, bias, sizes, self.unconverged)


def decide(logits: Floats, sizes: Sequence[int]) -> Integers:
    """The (N, c) winning codes of (N, Σnᵢ) logits."""
    return np.column_stack([logits[:, head].argmax(axis=1) for head in concept_slices(sizes)])


def softmax(logits: Floats) -> Floats:
    """Of (values, N) logits, in place."""
    logits -= logits.max(axis=0)
    # Smaller probabilities change nothing, and their products are denormal, which is very slow.
    np.maximum(logits, -30, out=logits)
    np.exp(logits, out=logits)
    logits /= logits.sum(axis=0)
    return logits
