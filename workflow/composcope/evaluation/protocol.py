"""A protocol decides the splits, and gives one fitted probe for each."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from composcope.common.arrays import Integers
from composcope.common.parallel import in_parallel
from composcope.concepts.design import full_rank
from composcope.concepts.space import ConceptSpace
from composcope.concepts.splits import Split, fold_splits, single_split, testable
from composcope.evaluation.folds import Fold
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import bytes_to_train, train
from composcope.probes.text import text_probe
from composcope.probes.trials import Protocol, Trial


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
