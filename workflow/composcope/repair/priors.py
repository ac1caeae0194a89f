"""How likely a readout takes each value to be, before it has seen a row."""

from dataclasses import replace
from itertools import combinations

import numpy as np

from composcope.core.design import nested_pairs
from composcope.core.labels import LabelTable
from composcope.core.rare import rare_codes
from composcope.core.space import BLANK
from composcope.data.gaps import has_scarce_cells
from composcope.repair.readout import Joint, Readout


def chosen_priors(labels: LabelTable, priors: str) -> str:
    """Resolve "auto" to "data" if the training rows look like a fair sample, or else to "equal".

    Missing and rare pairs distort the values' shares, against the very pairs that the readout is
    meant for.
    """
    if priors != "auto":
        return priors
    sizes = labels.space.sizes
    nested = [set(pair) for pair in _nested_pairs(labels)]
    pairs = [pair for pair in combinations(range(len(sizes)), 2) if set(pair) not in nested]
    return "equal" if has_scarce_cells(labels.codes, sizes, pairs) else "data"


def with_priors(readout: Readout, labels: LabelTable, priors: str) -> Readout:
    """Give a calibrated readout, which takes all values to be equally likely, its `priors`."""
    return Readout([_with_log_shares(joint, labels, priors) for joint in readout.joints])


def _with_log_shares(joint: Joint, labels: LabelTable, priors: str) -> Joint:
    determined = {coarse for fine, coarse in _nested_pairs(labels) if fine in joint.concepts}
    bias = joint.bias.copy()
    for concept, values in zip(joint.concepts, joint.combinations.T, strict=True):
        column = labels.codes[:, concept]
        size = labels.space.sizes[concept]
        counts = np.bincount(column[column != BLANK], minlength=size)
        log_shares = np.log(counts / np.median(counts))
        if priors == "equal":
            # Even so, a slip with a handful of rows must not win the rows of other values.
            bias += (rare_codes(column, size) * log_shares)[values]
        elif concept not in determined:
            bias += log_shares[values]
    return replace(joint, bias=bias)


def _nested_pairs(labels: LabelTable) -> list[tuple[int, int]]:
    complete = labels.combinations[(labels.combinations != BLANK).all(axis=1)]
    return nested_pairs(complete, labels.space.sizes)
