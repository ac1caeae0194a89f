"""An estimate with its uncertainty, in a form that can be averaged and compared between models."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from composcope.arrays import Floats, Integers
from composcope.concepts.design import design_gram, gram_inverse

Bounds = tuple[float | None, float | None]
DEVIATION_COLUMNS = ["metric", "part", "deviation", "freedom"]
_MOST_VALUES_FOR_LEVERAGE = 400
_MOST_PARTS = 64


@dataclass(frozen=True)
class Estimate:
    """Each of the `deviations` is what one independent part (a fold, an image or a group) adds to
    the error. The variance is the sum of their squares, with `freedom` degrees of freedom.

    `resolution` is the least half-width: a share of n trials that all succeed may lack 3/n.
    """

    value: float
    deviations: Floats
    freedom: int
    resolution: float = 0.0

    @classmethod
    def over_folds(cls, values: Floats, folds: int) -> "Estimate":
        """Folds share training rows, so the variance is s²(1/k + 1/(k − 1)), not s²/k.

        This is the correction of Nadeau and Bengio. With groups, each fold has two values.
        """
        known = ~np.isnan(values)
        mean = float(values[known].mean()) if known.any() else np.nan
        if known.sum() < 2 or folds < 2:
            return cls(mean, np.zeros(0), 0)
        scale = np.sqrt((1 / folds + 1 / (folds - 1)) / (known.sum() - 1))
        return cls(
            mean, np.where(known, values - mean, 0) * scale, min(int(known.sum()), folds) - 1
        )

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from an estimate that was made from the same parts."""
        if len(self.deviations) != len(other.deviations):
            return Estimate(self.value - other.value, np.zeros(0), 0)
        freedom = min(self.freedom, other.freedom)
        return Estimate(self.value - other.value, self.deviations - other.deviations, freedom)

    def half_width(self, comparisons: int = 1) -> float:
        """Of a 95% interval, or of one among several that together have 95% (Bonferroni)."""
        if self.freedom < 1:
            return np.nan
        quantile = stdtrit(self.freedom, 1 - 0.025 / comparisons)
        return max(float(quantile * np.linalg.norm(self.deviations)), self.resolution)

    def row(self, bounds: Bounds, comparisons: int = 1) -> tuple[float, float, float]:
        """The value, and its interval within the metric's bounds."""
        half = self.half_width(comparisons)
        low, high = np.clip([self.value - half, self.value + half], *bounds).tolist()
        value = float(np.clip([self.value], *bounds)[0])  # Round-off can pass a bound too.
        return value, low, high

    def table(self, metric: str) -> pd.DataFrame:
        """For comparing models. Many parts are pooled at random, in the same way for each model."""
        pooled = self.deviations
        if len(pooled) > _MOST_PARTS:
            part_of = np.random.default_rng(0).permutation(len(pooled)) % _MOST_PARTS
            pooled = np.asarray(np.bincount(part_of, pooled), float)
        freedom = min(self.freedom, _MOST_PARTS - 1)
        records = [(metric, part, each, freedom) for part, each in enumerate(pooled.tolist())]
        return pd.DataFrame(records, columns=DEVIATION_COLUMNS)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Of estimates whose deviations belong to the same parts."""
    if not estimates:
        return Estimate(np.nan, np.zeros(0), 0)
    return Estimate(
        float(np.mean([each.value for each in estimates])),
        np.mean([each.deviations for each in estimates], axis=0),
        min(each.freedom for each in estimates),
        max(each.resolution for each in estimates),
    )


def leverage(trained: Integers, tested: Integers, sizes: Sequence[int]) -> float:
    """The variance of the additive model's prediction for a tested cell, on average, in units of
    that of a cell's own mean. It is 3 on a 2 × 2 table, and under 1 on a large one."""
    if sum(sizes) > _MOST_VALUES_FOR_LEVERAGE:
        return 1.0
    inverse = gram_inverse(design_gram(trained, sizes))[0]
    return float(np.vdot(inverse, design_gram(tested, sizes))) / len(tested)


def training_factor(leverages: Sequence[float]) -> float:
    """By how much a cross-validated score's standard error exceeds that of its test rows alone.

    A row moves the score when it is tested, and again through the probes that it trains. Only the
    first is observed. In simulation the variance was about twice that, and more where few cells
    predict the tested ones. Taking 2.5 times leaves a margin for the tails.
    """
    return float(np.sqrt(2.5 * max(1, float(np.mean(leverages)))))
