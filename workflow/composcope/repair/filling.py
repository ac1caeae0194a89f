"""Fill in blank labels, so that a row that lacks a nuisance can still teach its target."""

import numpy as np

from composcope.core.arrays import Floats, Integers, block_slices
from composcope.core.design import distinct_combinations
from composcope.core.sample import Sample
from composcope.core.space import BLANK
from composcope.repair.readout import Joint, Readout

# A combination that no complete row has counts as this many rows.
_UNSEEN_ROWS = 0.5


def likeliest_codes(
    readout: Readout, complete: Sample, points: Floats, known: Integers
) -> Integers:
    """Return each point's likeliest combination among those that agree with its `known` codes.

    The `readout` was fitted to the `complete` rows, whose counts give each combination its prior.
    """
    result = np.empty_like(known)
    for joint in readout.joints:
        log_priors = np.log(_counts(joint, complete.codes[:, joint.concepts]) + _UNSEEN_ROWS)
        for rows in block_slices(len(points), joint.combinations.size):
            given = known[rows][:, None, joint.concepts]
            conflicts = ((given != BLANK) & (given != joint.combinations)).sum(axis=2)
            agrees = conflicts == conflicts.min(axis=1, keepdims=True)
            scores = np.where(agrees, joint.scores(points[rows]) + log_priors, -np.inf)
            result[rows, joint.concepts] = joint.combinations[scores.argmax(axis=1)]
    return result


def _counts(joint: Joint, codes: Integers) -> Integers:
    """Return how many of the rows have each of the joint's combinations."""
    count = len(joint.combinations)
    index = distinct_combinations(np.vstack([joint.combinations, codes]))[1]
    return np.bincount(index[count:], minlength=index.max() + 1)[index[:count]]
