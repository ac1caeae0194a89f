"""What a fitted model keeps of one target, in order to adapt to a new batch."""

from dataclasses import dataclass

import numpy as np
from scipy.special import softmax

from composcope.core.arrays import Floats
from composcope.core.probe import Probe
from composcope.core.sample import ScreenedSample
from composcope.core.transforms import ColumnScales, Span
from composcope.repair.batches.adapting import METHODS, NewBatch, linear_heads
from composcope.repair.batches.model import BatchModel
from composcope.repair.batches.trials import BatchTable, Trials, try_methods
from composcope.repair.readout import Joint
from composcope.repair.temperature import factor_for_confidence


@dataclass(frozen=True)
class Adapter:
    """The `method` that adapts, and the `factor` on its scores that sets their temperature.

    Its `model` reads points after the `scales`, about the `centre`, and in the `span`.
    """

    method: str
    factor: float
    model: BatchModel
    scales: ColumnScales
    centre: Floats
    span: Span

    def probabilities(self, points: Floats) -> Floats:
        """Return each class's probability for the rows of one whole batch, in the user's units."""
        centred = self.scales.transform(points) - self.centre
        inside = self.span.transform(centred)
        outside = None if self.span.basis is None else centred - self.span.inverse_transform(inside)
        scores = NewBatch(self.model, inside, outside).scores(self.method)
        return np.asarray(softmax(self.factor * scores, axis=1))


@dataclass(frozen=True)
class FittedTarget:
    """`joint` is the method `rows`, for compact points. If another was chosen, it is the `adapter`.

    In held-out batches, `rows` had the balanced `accuracy_of_rows`. The other `accuracy` is that of
    reading each by the method that the other batches choose.
    """

    joint: Joint
    adapter: Adapter | None
    accuracy: float
    accuracy_of_rows: float

    @property
    def method(self) -> str:
        return "rows" if self.adapter is None else self.adapter.method


def fit_target(screened: ScreenedSample, target: int, batch: int, seed: int) -> FittedTarget:
    """Choose a method and its temperature on held-out batches, and fit it to all of them."""
    sample = screened.compact
    table = BatchTable(sample, target, batch, seed)
    trials = try_methods(table)
    winner = trials.contest.winner()
    model = BatchModel.fit(table.sums(sample.is_original), sample.features)

    heads = Probe(*linear_heads(model), sizes=(table.class_count,))
    joint = Joint.of((target,), model.classes[:, None], heads).scaled(
        _calibrating_factor(trials, 0)
    )
    adapter = None
    if METHODS[winner] != "rows":
        factor = _calibrating_factor(trials, winner)
        centre = screened.reader.mean
        adapter = Adapter(METHODS[winner], factor, model, screened.scales, centre, sample.span)
    rights = (trials.contest.right_by_the_others_choice(), trials.contest.right[0])
    accuracies = (table.balanced_accuracy(right).value for right in rights)
    return FittedTarget(joint, adapter, *accuracies)


def _calibrating_factor(trials: Trials, method: int) -> float:
    """Return the factor at which a method is as sure as it is right, in held-out batches."""
    scores = trials.scores[method]
    if not len(scores):
        return 1.0
    # Half a mistake is added, so that a perfect score does not give certainty.
    accuracy = np.mean(scores.argmax(axis=1) == trials.truth) * (1 - 0.5 / len(scores))
    return factor_for_confidence(accuracy, scores, np.arange(scores.shape[1])[:, None])
