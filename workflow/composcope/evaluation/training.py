"""Fit any probe on some of a sample's combinations."""

from collections.abc import Sequence

import numpy as np

from composcope.arrays import Integers, Mask
from composcope.concepts.design import one_hot
from composcope.evaluation.sample import Sample
from composcope.probes.adam import fit_adam
from composcope.probes.lda import fit_lda
from composcope.probes.logistic import fit_logistic
from composcope.probes.probe import Probe

# The bias of a value that training never showed: it is never predicted.
NEVER = -1e30


def train(
    sample: Sample, probe: str, labels: Integers, chosen: Mask, rng: np.random.Generator
) -> Probe:
    """Fit on the images of the `chosen` combinations, under the (K, c) `labels`.

    The result reads embeddings as they are, not centred.
    """
    rows = sample.rows_of(chosen)
    seen = [np.unique(column) for column in labels[chosen].T]
    sizes = [len(values) for values in seen]
    renumbered = np.column_stack([*map(np.searchsorted, seen, labels.T)])
    codes = renumbered[sample.combination_of[rows]]
    if probe == "adam":
        raw = sample.matrix(rows)
        raw += sample.mean
        fitted = fit_adam(raw, codes, sizes, rng)
    elif probe == "logistic":
        fitted = fit_logistic(sample.matrix(rows), codes, sizes).shifted(sample.mean)
    else:
        sums, counts = np.zeros((sum(sizes), sample.dimension)), np.zeros(sum(sizes))
        for block, numbers in sample.blocks(rows):
            design = one_hot(renumbered[sample.combination_of[numbers]], sizes)
            sums += design.T @ block
            counts += design.sum(axis=0)
        fitted = fit_lda(sample.spread(rows), sums, counts, sizes).shifted(sample.mean)
    return _with_unseen_values(fitted, seen, sample.space.sizes)


def _with_unseen_values(probe: Probe, seen: Sequence[Integers], sizes: tuple[int, ...]) -> Probe:
    starts = np.cumsum([0, *sizes[:-1]])
    rows = np.concatenate([start + values for start, values in zip(starts, seen, strict=True)])
    weights, bias = np.zeros((sum(sizes), probe.weights.shape[1])), np.full(sum(sizes), NEVER)
    weights[rows], bias[rows] = probe.weights, probe.bias
    return Probe(weights, bias, sizes, probe.unconverged)
