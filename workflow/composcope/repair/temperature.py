"""A readout's temperature: the factor on its scores at which it is as sure as it is right."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import brentq
from scipy.special import softmax

from composcope.core.arrays import Floats, Integers, Mask, evenly_spaced
from composcope.repair.readout import Joint

# The scores of all combinations are held for so many rows: fewer, where there are many of those.
_MOST_SCORES = 2**20
_FEWEST_ROWS = 200
_MOST_ROWS = 4000
# Scores without noise can be larger than ordinary logits by the inverse of the ridge.
_LOWEST_EXPONENT = -12.0
_HIGHEST_EXPONENT = 4.0


@dataclass(frozen=True)
class HeldOut:
    """Centred points that a fit has not seen, with their codes of its concepts.

    `familiar` marks those whose combination the fit has seen plenty of.
    """

    points: Floats
    codes: Integers
    familiar: Mask

    def thinned(self, most: int) -> "HeldOut":
        """Return at most so many of the rows."""
        rows = evenly_spaced(np.arange(len(self.codes)), most)
        return HeldOut(self.points[rows], self.codes[rows], self.familiar[rows])


def _even_weights(held: Sequence[HeldOut]) -> Floats:
    """Return a weight for each row, so that the familiar ones weigh as much as the others."""
    familiar = np.concatenate([rows.familiar for rows in held]).astype(int)
    return np.asarray(1 / np.bincount(familiar)[familiar])


def calibrating_factor(
    joints: Sequence[Joint], held: Sequence[HeldOut], scored: Sequence[int]
) -> float:
    """Return the factor on the scores at which the mean confidence equals the accuracy.

    Each of the `joints` is judged on its own `held` rows, by the concepts at the places `scored`.
    """
    if not held:
        return 1.0
    combinations = joints[0].combinations
    most = max(min(_MOST_SCORES // len(combinations), _MOST_ROWS), _FEWEST_ROWS)
    held = [rows.thinned(most // len(held)) for rows in held]
    scores = np.vstack(
        [joint.scores(rows.points) for joint, rows in zip(joints, held, strict=True)]
    )
    truth = np.vstack([rows.codes for rows in held])
    weights = _even_weights(held)

    right = (combinations[scores.argmax(axis=1)] == truth)[:, scored].mean(axis=1)
    # Half a mistake is added, so that a perfect score does not give certainty.
    accuracy = np.average(right, weights=weights) * (1 - 0.5 / len(right))
    return factor_for_confidence(accuracy, scores, combinations[:, scored], weights)


def confidence(scores: Floats, values: Integers, weights: Floats | None = None) -> float:
    """Return the mean probability of the predicted values, given each combination's `values`."""
    probabilities = softmax(scores, axis=1)
    predicted = values[scores.argmax(axis=1)]
    by_concept = [
        (probabilities * (of_combinations == of_rows[:, None])).sum(axis=1)
        for of_combinations, of_rows in zip(values.T, predicted.T, strict=True)
    ]
    return float(np.average(np.mean(by_concept, axis=0), weights=weights))


def factor_for_confidence(
    wanted: float, scores: Floats, values: Integers, weights: Floats | None = None
) -> float:
    """Return the factor on the scores that gives this mean `confidence`, or comes nearest."""

    def excess(exponent: float) -> float:
        return confidence(scores * 10**exponent, values, weights) - wanted

    if excess(_LOWEST_EXPONENT) >= 0:
        return float(10**_LOWEST_EXPONENT)
    if excess(_HIGHEST_EXPONENT) <= 0:
        return float(10**_HIGHEST_EXPONENT)
    return float(10 ** brentq(excess, _LOWEST_EXPONENT, _HIGHEST_EXPONENT, xtol=0.02))
