"""Fit any probe on some of a sample's rows."""

from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import dataclass, replace

import numpy as np

from composcope.common.arrays import Integers, Mask
from composcope.common.messages import unknown
from composcope.concepts.design import concept_slices, renumbered
from composcope.declarations.entries import load
from composcope.declarations.probes import PROBES
from composcope.evaluation.folds import Fold
from composcope.evaluation.sample import Sample
from composcope.geometry.additive import AdditiveFit, Moments
from composcope.probes.adam import fit_adam
from composcope.probes.additive import additive_probe
from composcope.probes.lda import fit_lda
from composcope.probes.logistic import fit_logistic
from composcope.probes.probe import Probe
from composcope.probes.spread import Spread

MOST_LOGITS = 500_000_000
DECISIONS_ONLY = 1e-3
"""A tolerance for logistic probes of which only the decisions are used."""

# Adding one piece's sums to several folds' costs about as much as summing this many rows.
_ROWS_PER_PIECE = 50


@dataclass(frozen=True)
class TrainingSet:
    """The rows that some concepts' heads are trained on. Probes that iterate may stop at the
    `tolerance`, if there is one."""

    sample: Sample
    rows: Mask
    concepts: list[int]
    rng: np.random.Generator
    tolerance: float | None

    def labels(self) -> tuple[list[Integers], Integers, list[int]]:
        """Each concept's values that occur, the rows' codes among those, and their numbers."""
        present, codes = renumbered(self.sample.codes[self.rows][:, self.concepts])
        return present, codes, [*map(len, present)]

    def completed(self, probe: Probe, present: list[Integers]) -> Probe:
        """With rows for the values that training lacks."""
        sizes = self.sample.space.sizes
        return probe.with_unseen_values(present, tuple(sizes[index] for index in self.concepts))

    def from_compact(self, probe: Probe) -> Probe:
        weights = self.sample.from_compact(probe.weights)
        return replace(probe, weights=weights).shifted(self.sample.mean)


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
    rows: Mask,
    concepts: Sequence[int] | None = None,
    rng: np.random.Generator | None = None,
    tolerance: float | None = None,
) -> Probe:
    """Some concepts' heads, by default all. They read embeddings as they are, not centred."""
    trained = {name: kind.fit for name, kind in PROBES.items() if kind.fit}
    if probe not in trained:
        raise unknown("trained probe", probe, trained)
    concepts = range(len(sample.space.names)) if concepts is None else concepts
    given = TrainingSet(sample, rows, [*concepts], rng or np.random.default_rng(0), tolerance)
    fitted: Probe = load(trained[probe])(given)
    return fitted


def train_adam(given: TrainingSet) -> Probe:
    present, codes, sizes = given.labels()
    raw = given.sample.take(np.flatnonzero(given.rows), np.float32)
    raw += given.sample.mean
    return given.completed(fit_adam(raw, codes, sizes, given.rng), present)


def train_logistic(given: TrainingSet) -> Probe:
    sample, (present, codes, sizes) = given.sample.compact, given.labels()
    points = sample.take(np.flatnonzero(given.rows), np.float32)
    # Rough fits come in dozens, so they share their axes.
    spread = sample.spread if given.tolerance and len(points) >= sample.dimension else None
    probe = fit_logistic(points, codes, sizes, sample.features, given.tolerance, spread)
    return given.from_compact(given.completed(probe, present))


def train_lda(given: TrainingSet) -> Probe:
    sample, (present, _, sizes) = given.sample.compact, given.labels()
    moments, heads = sample.moments(given.rows), concept_slices(sample.space.sizes)
    starts = (heads[concept].start for concept in given.concepts)
    values = np.concatenate([start + codes for start, codes in zip(starts, present, strict=True)])
    spread = Spread.from_sums(moments.count, moments.count * moments.mean, moments.scatter)
    counts = moments.gram.diagonal()[values]
    probe = fit_lda(spread, moments.sums[values], counts, sizes, sample.features)
    return given.from_compact(given.completed(probe, present))


def train_additive(given: TrainingSet) -> Probe:
    fit = AdditiveFit(given.sample.compact.moments(given.rows))
    return given.from_compact(additive_probe(fit, given.sample.features, given.concepts))


def additive_predictions(
    sample: Sample, folds: Sequence[Fold], concepts: Sequence[int]
) -> list[Integers]:
    """For each fold, the codes that its additive probe gives its test rows."""
    sample = sample.compact
    probes = [
        additive_probe(AdditiveFit(moments), sample.features, concepts)
        for moments in training_moments(sample, folds)
    ]
    predicted = np.zeros((len(folds), sample.count, len(concepts)), dtype=np.int16)
    pieces, users = _pieces([fold.test for fold in folds]) or (
        [np.flatnonzero(fold.test) for fold in folds],
        [[index] for index in range(len(folds))],
    )
    for piece, block, rows in sample.blocks_of(pieces):
        together = Probe.stacked([probes[index] for index in users[piece]]).predict(block)
        for index, codes in zip(users[piece], np.hsplit(together, len(users[piece])), strict=True):
            predicted[index, rows] = codes
    return [codes[fold.test] for codes, fold in zip(predicted, folds, strict=True)]


def training_moments(sample: Sample, folds: Sequence[Fold]) -> Iterator[Moments]:
    """Each fold's. A row is left out of several folds, so where it can be it is summed only once.

    That holds all folds' sums at once, which is worth it only if the rows are larger still.
    """
    total = sample.total
    small = (
        len(folds) * (total.scatter.size + total.gram.size) <= 8 * sample.count * sample.dimension
    )
    if not (small and (found := _pieces([~fold.train for fold in folds]))):
        yield from (sample.moments(fold.train) for fold in folds)
        return
    (pieces, users), moments = found, [deepcopy(total) for _ in folds]
    for piece, block, rows in sample.blocks_of(pieces):
        left_out = sample.moments_of(iter([(block, rows)]))
        for index in users[piece]:
            moments[index] -= left_out
    yield from moments


def _pieces(masks: Sequence[Mask]) -> tuple[list[Integers], list[list[int]]] | None:
    """The sets of rows that lie in the same masks, each with those masks' indices; or None if the
    sets are too small to be worth a call each."""
    patterns = sum(mask * np.int64(1 << index) for index, mask in enumerate(masks))
    distinct, counts = np.unique_counts(patterns)
    if counts.mean() < _ROWS_PER_PIECE:
        return None
    order = np.argsort(patterns, kind="stable")
    pieces: list[Integers] = [*np.split(order, np.cumsum(counts)[:-1])]
    users = [[index for index in range(len(masks)) if bits >> index & 1] for bits in distinct]
    return pieces[int(distinct[0] == 0) :], users[int(distinct[0] == 0) :]
