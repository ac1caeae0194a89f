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
# A probe of shuffled labels has nothing to learn from more rows. It is still scored on all.
MOST_SHUFFLED = 20_000
DECISIONS_ONLY = 1e-3
"""A tolerance for logistic probes of which only the decisions are used."""


@dataclass(frozen=True)
class TrainingSet:
    """The rows that some concepts' heads are trained on.

    Probes that iterate may stop at the `tolerance`, if there is one.
    """

    sample: Sample
    rows: Mask
    concepts: list[int]
    rng: np.random.Generator
    tolerance: float | None

    def labels(self) -> tuple[list[Integers], Integers, list[int]]:
        """Return each concept's values that occur, the rows' codes among those, and how many."""
        present, codes = renumbered(self.sample.codes[self.rows][:, self.concepts])
        return present, codes, [len(values) for values in present]

    def completed(self, probe: Probe, present: list[Integers]) -> Probe:
        """Return the probe with rows for the values that training lacks."""
        sizes = self.sample.space.sizes
        return probe.with_unseen_values(present, tuple(sizes[index] for index in self.concepts))

    def from_compact(self, probe: Probe) -> Probe:
        """Turn a probe for the centred, compact rows into one for the embeddings as they are."""
        weights = self.sample.compact.span.inverse_transform(probe.weights)
        return replace(probe, weights=weights).shifted(self.sample.reader.mean)


def bytes_to_train(sample: Sample, probe: str) -> int:
    """Estimate a fit's working memory, and refuse a fit that would take hours and many GB."""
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
    """Fit some concepts' heads, by default all. They read embeddings as they are, not centred."""
    trained = {name: kind.fit for name, kind in PROBES.items() if kind.fit}
    if probe not in trained:
        raise unknown("trained probe", probe, trained)
    if concepts is None:
        concepts = range(len(sample.space.names))
    if rng is None:
        rng = np.random.default_rng(0)
    training = TrainingSet(sample, rows, list(concepts), rng, tolerance)
    fitted: Probe = load(trained[probe])(training)
    return fitted


def train_adam(training: TrainingSet) -> Probe:
    """Fit softmax heads by the first paper's recipe."""
    present, codes, sizes = training.labels()
    raw = training.sample.reader.take(np.flatnonzero(training.rows), np.float32)
    raw += training.sample.reader.mean
    return training.completed(fit_adam(raw, codes, sizes, training.rng), present)


def train_logistic(training: TrainingSet) -> Probe:
    """Fit logistic regression."""
    sample = training.sample.compact
    present, codes, sizes = training.labels()
    points = sample.reader.take(np.flatnonzero(training.rows), np.float32)
    shared_axes = None
    if training.tolerance and len(points) >= sample.dimension:
        # Rough fits come in dozens, so they share their axes.
        shared_axes = sample.principal_axes
    probe = fit_logistic(points, codes, sizes, sample.features, training.tolerance, shared_axes)
    return training.from_compact(training.completed(probe, present))


def train_lda(training: TrainingSet) -> Probe:
    """Fit shrinkage LDA."""
    sample = training.sample.compact
    present, _, sizes = training.labels()
    moments = sample.moments(training.rows)
    heads = concept_slices(sample.space.sizes)
    starts = [heads[concept].start for concept in training.concepts]
    values = np.concatenate([start + codes for start, codes in zip(starts, present, strict=True)])
    total = moments.count * moments.mean
    principal = PrincipalAxes.from_sums(moments.count, total, moments.scatter)
    counts = moments.gram.diagonal()[values]
    probe = fit_lda(principal, moments.sums[values], counts, sizes, sample.features)
    return training.from_compact(training.completed(probe, present))


def train_additive(training: TrainingSet) -> Probe:
    """Fit the additive probe."""
    fit = AdditiveFit(training.sample.compact.moments(training.rows))
    probe = additive_probe(fit, training.sample.features, training.concepts)
    return training.from_compact(probe)


def combinations_needed(space: ConceptSpace) -> int:
    """Return the fewest testable combinations that give two folds twice the design's rank each."""
    return 4 * full_rank(space.sizes)


def geometry_folds(space: ConceptSpace, combinations: Integers) -> int:
    """Return the most folds that hold out twice as many combinations as the design's rank."""
    return int(testable(combinations).sum()) // (2 * full_rank(space.sizes))


def plan_splits(sample: Sample, protocol: Protocol) -> list[Split]:
    """Return the real splits, then the shuffled ones."""
    real = _splits_of_combinations(sample.space, sample.combinations, protocol)
    if sample.groups_span_combinations:
        halves = (0,) if protocol.scoring == "paper" else (0, 1)
        real = [replace(split, half=half) for split in real for half in halves]
        real = [split for split in real if _has_both_sides(sample, split)]
        if not real:
            raise ValueError("The groups leave no combination to test. Use smaller groups.")
    shuffled = [
        _shuffled(sample, real[index % len(real)], index) for index in range(protocol.shuffles)
    ]
    return real + shuffled


def _splits_of_combinations(
    space: ConceptSpace, combinations: Integers, protocol: Protocol
) -> list[Split]:
    """Return the paper's one split, or a split for each fold."""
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
        held_out_share = round(1 - float(protocol.train_share), 12)
        splits = [single_split(combinations, held_out_share, rng)]
    else:
        most_folds = geometry_folds(space, combinations)
        if most_folds < 2:
            # With no geometry to measure, more folds only give the probes more to train on.
            most_folds = available
        splits = fold_splits(combinations, space.sizes, min(protocol.folds, most_folds), rng)
    return [replace(split, seed=protocol.seed) for split in splits]


def _has_both_sides(sample: Sample, split: Split) -> bool:
    _, fold = as_fold(sample, split)
    return bool(fold.train.any() and fold.test.any())


def _shuffled(sample: Sample, split: Split, index: int) -> Split:
    """Shuffle labels. Each keeps its number of images, so chance is what noise would score."""
    # Among a few combinations, a permutation often leaves a concept's values as they were.
    few = geometry_folds(sample.space, sample.combinations) < 2 and sample.has_repeats
    if split.half is None and np.ptp(sample.images_each) == 0 and not few:
        return split.shuffle(np.random.default_rng([split.seed, 1, index]))
    return replace(split, shuffled=True, image_shuffle=index)


def as_fold(sample: Sample, split: Split) -> tuple[Sample, Fold]:
    """Return the sample with the split's labels, which may be shuffled, and the split's rows."""
    donors = np.arange(sample.count)  # Row i gets the labels of row donors[i].
    if split.image_shuffle is not None:
        rng = np.random.default_rng([split.seed, 9, split.image_shuffle])
        donors[sample.order] = rng.permutation(sample.order)
    combination_of = sample.combination_of[donors]
    test = split.held_out[combination_of]
    train = ~test
    if split.half is not None:
        in_half = (sample.halves(split.seed) == split.half)[donors]
        train = train & ~in_half
        test = test & in_half
    labelled = sample.relabelled(split.labels[combination_of]) if split.shuffled else sample
    return labelled, Fold(train, test)


def run_trials(
    sample: Sample | None, protocol: Protocol, text_embeddings: Mapping[str, Any] | None = None
) -> list[Trial]:
    """Return each of the protocol's splits with its probe; or none, if there is no sample."""
    if (protocol.probe == "text") != (text_embeddings is not None):
        raise ValueError('probe="text" and text_embeddings={concept: array} go together.')
    if sample is None:
        return []
    if text_embeddings is not None:
        splits = plan_splits(sample, protocol)
        probe = text_probe(text_embeddings, sample.space, sample.dimension)
        return [Trial(split, probe) for split in splits]
    bytes_each = bytes_to_train(sample, protocol.probe)
    splits = plan_splits(sample, protocol)

    def trial(index: int) -> Trial:
        split = splits[index]
        rng = np.random.default_rng([protocol.seed, 2, index])
        labelled, fold = as_fold(sample, split)
        rows = fold.train
        if split.shuffled and rows.sum() > MOST_SHUFFLED:
            order = rng.permutation(sample.order)
            rows = np.zeros_like(rows)
            rows[order[fold.train[order]][:MOST_SHUFFLED]] = True
        return Trial(split, train(labelled, protocol.probe, rows, rng=rng))

    return list(in_parallel(trial, range(len(splits)), f"{protocol.probe} probes", bytes_each))
