"""Fit any probe on some of a sample's combinations."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import one_hot
from composcope.declarations.entries import load
from composcope.declarations.probes import PROBES
from composcope.evaluation.sample import Sample
from composcope.messages import unknown
from composcope.probes.adam import fit_adam
from composcope.probes.lda import fit_lda
from composcope.probes.logistic import fit_logistic
from composcope.probes.probe import Probe

# The bias of a value that training never showed: it is never predicted.
NEVER = -1e30


@dataclass(frozen=True)
class Lesson:
    """What a probe is trained on: sorted rows, and their codes, in which every value occurs."""

    sample: Sample
    rows: Integers
    codes: Integers
    sizes: list[int]
    rng: np.random.Generator

    def value_sums(self) -> Floats:
        """The (Σnᵢ, d) sum of each value's centred rows."""
        sums, start = np.zeros((sum(self.sizes), self.sample.dimension)), 0
        for block, _ in self.sample.blocks(self.rows):
            sums += one_hot(self.codes[start : start + len(block)], self.sizes).T @ block
            start += len(block)
        return sums


def train(
    sample: Sample, probe: str, labels: Integers, chosen: Mask, rng: np.random.Generator
) -> Probe:
    """Fit on the images of the `chosen` combinations, under the (K, c) `labels`.

    The result reads embeddings as they are, not centred.
    """
    trained = {name: kind.fit for name, kind in PROBES.items() if kind.fit}
    if probe not in trained:
        raise unknown("trained probe", probe, trained)
    rows = sample.rows_of(chosen)
    seen = [np.unique(column) for column in labels[chosen].T]
    renumbered = np.column_stack([*map(np.searchsorted, seen, labels.T)])
    lesson = Lesson(sample, rows, renumbered[sample.combination_of[rows]], [*map(len, seen)], rng)
    return _with_unseen_values(load(trained[probe])(lesson), seen, sample.space.sizes)


def train_adam(lesson: Lesson) -> Probe:
    raw = lesson.sample.matrix(lesson.rows)
    raw += lesson.sample.mean
    return fit_adam(raw, lesson.codes, lesson.sizes, lesson.rng)


def train_logistic(lesson: Lesson) -> Probe:
    centred = lesson.sample.matrix(lesson.rows)
    return fit_logistic(centred, lesson.codes, lesson.sizes).shifted(lesson.sample.mean)


def train_lda(lesson: Lesson) -> Probe:
    counts = one_hot(lesson.codes, lesson.sizes).sum(axis=0)
    spread = lesson.sample.spread(lesson.rows)
    return fit_lda(spread, lesson.value_sums(), counts, lesson.sizes).shifted(lesson.sample.mean)


def _with_unseen_values(probe: Probe, seen: Sequence[Integers], sizes: tuple[int, ...]) -> Probe:
    starts = np.cumsum([0, *sizes[:-1]])
    rows = np.concatenate([start + values for start, values in zip(starts, seen, strict=True)])
    weights, bias = np.zeros((sum(sizes), probe.weights.shape[1])), np.full(sum(sizes), NEVER)
    weights[rows], bias[rows] = probe.weights, probe.bias
    return Probe(weights, bias, sizes, probe.unconverged)
