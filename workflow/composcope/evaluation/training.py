"""Fit any probe on some of a sample's combinations."""

from dataclasses import dataclass, replace

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import design_gram, one_hot, renumbered, sums_by_value
from composcope.declarations.entries import load
from composcope.declarations.probes import PROBES
from composcope.evaluation.sample import Sample
from composcope.messages import unknown
from composcope.probes.adam import fit_adam
from composcope.probes.additive import additive_probe, fit_gaussian
from composcope.probes.lda import fit_lda
from composcope.probes.logistic import TOLERANCE, fit_logistic
from composcope.probes.probe import Probe

MOST_LOGITS = 500_000_000


@dataclass(frozen=True)
class Lesson:
    """What a probe is trained on: sorted rows, and their codes, in which every value occurs.

    A `rough` probe is one of many, of which only the predictions are used.
    """

    sample: Sample
    rows: Integers
    codes: Integers
    sizes: list[int]
    rng: np.random.Generator
    rough: bool = False

    def value_sums(self) -> Floats:
        """The (Σnᵢ, d) sum of each value's centred rows."""
        sums, start = np.zeros((sum(self.sizes), self.sample.dimension)), 0
        for block, _ in self.sample.blocks(self.rows):
            sums += sums_by_value(block, self.codes[start : start + len(block)], self.sizes)
            start += len(block)
        return sums


def bytes_to_train(sample: Sample, probe: str) -> int:
    """Roughly, a fit's working memory. A fit that would take hours and many GB is refused."""
    logits = sample.count * sum(sample.space.sizes)
    if logits > MOST_LOGITS and not PROBES[probe].streams:
        raise ValueError(
            f"{sample.count:,} images × {sum(sample.space.sizes):,} values is too much for the "
            f"{probe} probe, whose limit is {MOST_LOGITS:,}. Use the additive probe, which has "
            "none, or a sample of the images."
        )
    return 4 * sample.count * sample.dimension + 24 * logits


def train(
    sample: Sample,
    probe: str,
    labels: Integers,
    chosen: Mask,
    rng: np.random.Generator,
    rough: bool = False,
) -> Probe:
    """Fit on the images of the `chosen` combinations, under the (K, c) `labels`.

    The result reads embeddings as they are, not centred.
    """
    trained = {name: kind.fit for name, kind in PROBES.items() if kind.fit}
    if probe not in trained:
        raise unknown("trained probe", probe, trained)
    rows = sample.rows_of(chosen)
    seen, codes = renumbered(labels[sample.combination_of[rows]])
    fitted: Probe = load(trained[probe])(Lesson(sample, rows, codes, [*map(len, seen)], rng, rough))
    return fitted.with_unseen_values(seen, sample.space.sizes)


def train_adam(lesson: Lesson) -> Probe:
    raw = lesson.sample.matrix(lesson.rows)
    raw += lesson.sample.mean
    return fit_adam(raw, lesson.codes, lesson.sizes, lesson.rng)


def train_logistic(lesson: Lesson) -> Probe:
    sample = lesson.sample
    tolerance = 10 * TOLERANCE if lesson.rough else None
    shared = sample.axes if lesson.rough and len(lesson.rows) >= sample.dimension else None
    probe = fit_logistic(
        sample.matrix(lesson.rows), lesson.codes, lesson.sizes, None, tolerance, shared
    )
    return probe.shifted(sample.mean)


def train_lda(lesson: Lesson) -> Probe:
    counts = one_hot(lesson.codes, lesson.sizes).sum(axis=0)
    spread = lesson.sample.spread(lesson.rows)
    return fit_lda(spread, lesson.value_sums(), counts, lesson.sizes).shifted(lesson.sample.mean)


def train_additive(lesson: Lesson) -> Probe:
    sample, gram, sums = lesson.sample, design_gram(lesson.codes, lesson.sizes), lesson.value_sums()
    if len(lesson.rows) >= sample.dimension:
        model = fit_gaussian(
            gram, sums, sample.sums(lesson.rows)[1], lesson.sizes, sample.dimension
        )
        return additive_probe(model).shifted(sample.mean)
    # With few rows, work in their span.
    points = np.vstack([block for block, _ in sample.blocks(lesson.rows)])
    basis, reduced = np.linalg.qr(points.T)
    model = fit_gaussian(gram, sums @ basis, reduced @ reduced.T, lesson.sizes, sample.dimension)
    probe = additive_probe(model)
    return replace(probe, weights=probe.weights @ basis.T).shifted(sample.mean)
