"""Fit any probe on some of a sample's rows, or one for each split of a protocol."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from composcope.core.adam import fit_adam
from composcope.core.additive import AdditiveFit
from composcope.core.arrays import Integers, Mask, in_parallel
from composcope.core.design import concept_slices, full_rank, renumbered
from composcope.core.discriminants import additive_probe, fit_lda
from composcope.core.folds import Fold
from composcope.core.logistic import fit_logistic
from composcope.core.probe import PrincipalAxes, Probe, Protocol, Trial, text_probe
from composcope.core.sample import Sample
from composcope.core.space import ConceptSpace
from composcope.core.splits import Split, fold_splits, single_split, testable
from composcope.registry.analyses import PROBES
from composcope.util.loading import load
from composcope.util.messages import unknown

# Beyond this many rows × values, an iterative fit takes hours and many GB.
MOST_LOGITS = 500_000_000
DECISIONS_ONLY = 1e-3
"""A tolerance for logistic probes of which only the decisions are used."""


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
        weights = self.sample.compact.span.inverse_transform(probe.weights)
        return replace(probe, weights=weights).shifted(self.sample.reader.mean)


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
    raw = given.sample.reader.take(np.flatnonzero(given.rows), np.float32)
    raw += given.sample.reader.mean
    return given.completed(fit_adam(raw, codes, sizes, given.rng), present)


def train_logistic(given: TrainingSet) -> Probe:
    sample, (present, codes, sizes) = given.sample.compact, given.labels()
    points = sample.reader.take(np.flatnonzero(given.rows), np.float32)
    # Rough fits come in dozens, so they share their axes.
    spread = sample.principal_axes if given.tolerance and len(points) >= sample.dimension else None
    probe = fit_logistic(points, codes, sizes, sample.features, given.tolerance, spread)
    return given.from_compact(given.completed(probe, present))


def train_lda(given: TrainingSet) -> Probe:
    sample, (present, _, sizes) = given.sample.compact, given.labels()
    moments, heads = sample.moments(given.rows), concept_slices(sample.space.sizes)
    starts = (heads[concept].start for concept in given.concepts)
    values = np.concatenate([start + codes for start, codes in zip(starts, present, strict=True)])
    spread = PrincipalAxes.from_sums(moments.count, moments.count * moments.mean, moments.scatter)
    counts = moments.gram.diagonal()[values]
    probe = fit_lda(spread, moments.sums[values], counts, sizes, sample.features)
    return given.from_compact(given.completed(probe, present))


def train_additive(given: TrainingSet) -> Probe:
    fit = AdditiveFit(given.sample.compact.moments(given.rows))
    return given.from_compact(additive_probe(fit, given.sample.features, given.concepts))


def combinations_needed(space: ConceptSpace) -> int:
    """The fewest testable combinations that leave two folds twice the design's rank each."""
    return 4 * full_rank(space.sizes)


def geometry_folds(space: ConceptSpace, combinations: Integers) -> int:
    """The most folds that hold out twice as many combinations as the design's rank."""
    return int(testable(combinations).sum()) // (2 * full_rank(space.sizes))


def plan_splits(sample: Sample, protocol: Protocol) -> list[Split]:
    """The real splits, then the shuffled ones."""
    space, combinations = sample.space, sample.combinations
    available = int(testable(combinations).sum())
    if available < 2:
        finest = int(np.argmax(space.sizes))
        raise ValueError(
            f"Too few images: of {len(combinations)} combinations, {available} can be held out "
            f"without losing a value from training. {space.names[finest]!r} has "
            f"{space.sizes[finest]} values: give each two combinations or more."
        )
    rng = np.random.default_rng([protocol.seed, 0])
    if protocol.scoring == "paper":
        real = [single_split(combinations, round(1 - float(protocol.train_share), 12), rng)]
    else:
        most = geometry_folds(space, combinations)
        # With no geometry to measure, more folds only give the probes more to train on.
        folds = min(protocol.folds, most if most >= 2 else available)
        real = fold_splits(combinations, space.sizes, folds, rng)
    real = [replace(split, seed=protocol.seed) for split in real]
    if sample.groups_span_combinations:
        halves = (0,) if protocol.scoring == "paper" else (0, 1)
        real = [replace(split, half=half) for split in real for half in halves]
        real = [split for split in real if _has_both_sides(sample, split)]
        if not real:
            raise ValueError("The groups leave no combination to test. Use smaller groups.")
    return real + [
        _shuffled(sample, real[index % len(real)], index) for index in range(protocol.shuffles)
    ]


def _has_both_sides(sample: Sample, split: Split) -> bool:
    fold = as_fold(sample, split)[1]
    return bool(fold.train.any() and fold.test.any())


def _shuffled(sample: Sample, split: Split, index: int) -> Split:
    """Each label keeps its number of images, so that chance is what noise would score."""
    # Among a few combinations, a permutation often leaves a concept's values as they were.
    few = geometry_folds(sample.space, sample.combinations) < 2 and sample.has_repeats
    if split.half is None and np.ptp(sample.images_each) == 0 and not few:
        return split.shuffle(np.random.default_rng([split.seed, 1, index]))
    return replace(split, shuffled=True, image_shuffle=index)


def as_fold(sample: Sample, split: Split) -> tuple[Sample, Fold]:
    """The sample with the split's labels, which may be shuffled, and the split's rows."""
    donors = np.arange(sample.count)  # Row i gets the labels of row donors[i].
    if split.image_shuffle is not None:
        rng = np.random.default_rng([split.seed, 9, split.image_shuffle])
        donors[sample.order] = rng.permutation(sample.order)
    combination_of = sample.combination_of[donors]
    test = split.held_out[combination_of]
    train = ~test
    if split.half is not None:
        in_half = (sample.halves(split.seed) == split.half)[donors]
        train, test = train & ~in_half, test & in_half
    labelled = sample.relabelled(split.labels[combination_of]) if split.shuffled else sample
    return labelled, Fold(train, test)


def run_trials(
    sample: Sample | None, protocol: Protocol, text_embeddings: Mapping[str, Any] | None = None
) -> list[Trial]:
    if (protocol.probe == "text") != (text_embeddings is not None):
        raise ValueError('probe="text" and text_embeddings={concept: array} go together.')
    if sample is None:
        return []
    size = bytes_to_train(sample, protocol.probe) if text_embeddings is None else 0
    splits = plan_splits(sample, protocol)
    if text_embeddings is not None:
        probe = text_probe(text_embeddings, sample.space, sample.dimension)
        return [Trial(split, probe) for split in splits]

    def trial(index: int) -> Trial:
        split, rng = splits[index], np.random.default_rng([protocol.seed, 2, index])
        labelled, fold = as_fold(sample, split)
        return Trial(split, train(labelled, protocol.probe, fold.train, rng=rng))

    return [*in_parallel(trial, range(len(splits)), f"{protocol.probe} probes", size)]
