"""An estimate with its uncertainty, in a form that can be averaged and compared between models.

An estimate's error is a sum of independent parts: one for each row, group or fold. An `Estimate`
keeps each part's *deviation*, and not only their sum of squares. Two estimates from the same parts
can so be averaged or subtracted part by part, which keeps their correlation.

Every interval comes from `half_width`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from composcope.core.arrays import Floats, Integers

Bounds = tuple[float | None, float | None]
"""The least and the greatest value that a metric can have. None is no limit."""

DEVIATION_COLUMNS = ["metric", "part", "deviation", "freedom"]
# Deviations are stored in so many parts. That gives a standard error to about 2%.
PARTS = 1024


def half_width(
    standard_error: Any, degrees_of_freedom: Any, resolution: Any = 0, comparisons: int = 1
) -> Any:
    """Return half the width of a 95% interval, or of one of several that together have 95%.

    `resolution` is what one trial is worth. Trials that all succeed have no standard error, though
    3 of them may fail next time (the rule of three). Several `comparisons` share the 5% equally
    (Bonferroni). It works on arrays too.
    """
    degrees_of_freedom = np.where(degrees_of_freedom < 1, np.nan, degrees_of_freedom)
    t_quantile = stdtrit(degrees_of_freedom, 1 - 0.025 / comparisons)
    least = resolution * np.log(comparisons / 0.05)
    return np.maximum(t_quantile * standard_error, least)


def training_inflation(leverage: float = 1, variance: float = 2) -> float:
    """Return by how much a cross-validated score's standard error exceeds that of its test rows.

    A row moves the score when it is tested, and again through the probes that it trains. Only the
    first is observed. In simulation the second about doubles the `variance`, and adds more where
    few cells predict the tested ones, which their `leverage` measures.
    """
    return float(np.sqrt(variance * max(leverage, 1)))


@dataclass(frozen=True)
class Estimate:
    """A `value`, and what each independent part adds to its error.

    The variance is the sum of the squared `deviations`. For `resolution`, see `half_width`.
    """

    value: float
    deviations: Floats
    degrees_of_freedom: int
    resolution: float = 0.0

    # Ways to make one.

    @classmethod
    def unknown(cls, value: float = np.nan) -> "Estimate":
        """Return a value without an interval."""
        return cls(value, np.zeros(0), 0)

    @classmethod
    def of_mean(
        cls, scores: Floats, units: Integers, strata: Integers, weights: Floats | None = None
    ) -> "Estimate":
        """Return the weighted mean of the rows' scores, leaving out those that are NaN.

        New data would have other `units` in the same `strata`, such as other images of the same
        cells. So a unit deviates from its stratum's mean, or from the overall mean if it is alone
        there. By default, all strata weigh alike.
        """
        unit_count = int(units.max()) + 1
        scored = ~np.isnan(scores)
        if not scored.any():
            return cls.unknown()
        scores = scores[scored]
        units = units[scored]
        strata = strata[scored]
        rows_each = np.maximum(np.bincount(strata), 1)
        weights = 1 / rows_each[strata] if weights is None else weights[scored]
        value = float(np.average(scores, weights=weights))
        shares = weights / weights.sum()

        stratum_means = np.bincount(strata, scores) / rows_each
        peers = units_in(strata, units)[strata]
        centres = np.where(peers > 1, stratum_means[strata], value)
        # Bessel's correction, since each centre was fitted to the rows themselves.
        correction = np.sqrt(peers / np.maximum(peers - 1, 1))
        errors = (scores - centres) * shares * correction
        deviations = np.asarray(np.bincount(units, errors, unit_count), float)
        # Rows of unequal weight are worth fewer trials (Kish's effective sample size).
        resolution = float(shares @ shares)
        return cls(value, deviations, satterthwaite(shares, units), resolution)

    @classmethod
    def over_folds(cls, values: Floats, folds: int) -> "Estimate":
        """Return the mean of the folds' values. With groups, each fold has two.

        Folds share training rows, so the variance is s²(1/k + 1/(k − 1)), and not s²/k. This is the
        correction of Nadeau and Bengio.
        """
        known = ~np.isnan(values)
        count = int(known.sum())
        mean = float(values[known].mean()) if count else np.nan
        if count < 2 or folds < 2:
            return cls.unknown(mean)
        scale = np.sqrt((1 / folds + 1 / (folds - 1)) / (count - 1))
        deviations = np.where(known, values - mean, 0) * scale
        return cls(mean, deviations, min(count, folds) - 1)

    @classmethod
    def of_resamples(
        cls, tasks: Sequence[Floats], degrees_of_freedom: int, resolution: float
    ) -> "Estimate":
        """Return the mean over the tasks that have a value. Each has that, then its resamples."""
        known = [values for values in tasks if not np.isnan(values[0])]
        if not known:
            return cls.unknown()
        means = np.mean(known, axis=0)
        resampled = means[1:]
        # A Bayesian bootstrap of n units understates the variance by (n − 1)/(n + 1).
        correction = (degrees_of_freedom + 2) / max(degrees_of_freedom, 1)
        deviations = (resampled - np.mean(resampled)) * np.sqrt(correction / len(resampled))
        return cls(float(means[0]), deviations, degrees_of_freedom, resolution)

    # Ways to change one.

    def widened(self, factor: float) -> "Estimate":
        """Return it with `factor` times the standard error."""
        return replace(self, deviations=self.deviations * factor)

    def rescaled(self, zero: float, one: float) -> "Estimate":
        """Return it on a scale on which these two values become 0 and 1."""
        unit = one - zero
        return replace(
            self,
            value=(self.value - zero) / unit,
            deviations=self.deviations / unit,
            resolution=self.resolution / abs(unit),
        )

    def with_draws(self, values: Sequence[float], places: int) -> "Estimate":
        """Add the error of a mean over a few random draws, such as shuffles, with these `values`.

        It always appends so many `places`, so that estimates with fewer draws still line up.
        """
        deviations = np.zeros(places)
        count = len(values)
        if count > 1 and self.degrees_of_freedom > 0:
            # So few values give the variance roughly, so they get their own quantile of t.
            widening = half_width(1, count - 1) / half_width(1, self.degrees_of_freedom)
            errors = np.subtract(values, np.mean(values)) / np.sqrt(count * (count - 1))
            deviations[:count] = max(widening, 1) * errors
        return replace(self, deviations=np.concatenate([self.deviations, deviations]))

    def minus(self, other: "Estimate") -> "Estimate":
        """Return the difference from an estimate that was made from the same parts."""
        return Estimate(
            self.value - other.value,
            self.deviations - other.deviations,
            min(self.degrees_of_freedom, other.degrees_of_freedom),
        )

    # Ways to report one.

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.deviations))

    def half_width(self, comparisons: int = 1) -> float:
        error = self.standard_error
        return float(half_width(error, self.degrees_of_freedom, self.resolution, comparisons))

    def row(self, bounds: Bounds, comparisons: int = 1) -> tuple[float, float, float]:
        """Return the value and the two ends of its interval, all within the metric's bounds."""
        half = self.half_width(comparisons)
        # Round-off can take the value past a bound too.
        value, low, high = np.clip(self.value + np.array([0, -half, half]), *bounds).tolist()
        return value, low, high

    def table(self, metric: str, unit_names: Integers | None = None) -> pd.DataFrame:
        """Return the deviations, pooled into at most `PARTS` parts, for comparing models later.

        Models may have left out different rows, so a unit's part follows from its name. Deviations
        beyond the `unit_names`, such as those of draws, are named by their order, before all units.
        """
        units = np.zeros(0, int) if unit_names is None else unit_names[: len(self.deviations)]
        others = len(self.deviations) - len(units)
        names = np.concatenate([units + others, np.arange(others)])
        parts, part_of = np.unique_inverse(_part_of_each_name(names))
        pooled = np.bincount(part_of, self.deviations)
        columns = metric, parts, pooled, min(self.degrees_of_freedom, PARTS - 1)
        return pd.DataFrame(dict(zip(DEVIATION_COLUMNS, columns, strict=True)))


def _part_of_each_name(names: Integers) -> Integers:
    """Deal numbers out to the parts in turn, starting each round at a random part.

    Without that, rows that a regular design puts `PARTS` apart would always share a part.
    """
    rounds, places = np.divmod(names, PARTS)
    starts = np.random.default_rng(0).integers(PARTS, size=rounds.max(initial=0) + 1)
    return np.asarray((places + starts[rounds]) % PARTS)


def satterthwaite(weights: Floats, units: Integers) -> int:
    """Return the degrees of freedom of a weighted mean, by Satterthwaite's formula.

    They are one less than the number of units if those weigh alike. Where small cells weigh as much
    as large ones, their few rows set the error.
    """
    variances = np.bincount(units, weights) ** 2
    effective_units = round(float(variances.sum() ** 2 / (variances**2).sum()))
    least = 1 if np.count_nonzero(variances) > 1 else 0
    return max(effective_units - 1, least)


def units_in(strata: Integers, units: Integers) -> Integers:
    """Return how many different units each stratum has."""
    each_row_is_a_unit = (np.diff(units) > 0).all()
    if each_row_is_a_unit:
        return np.bincount(strata)
    count = int(strata.max()) + 1
    unit_in_stratum = np.unique(units.astype(np.int64) * count + strata)
    return np.bincount(unit_in_stratum % count)


def lowest_of(estimates: Sequence[Estimate]) -> Estimate:
    """Return the first of one or two estimates, which must be the lower, with a minimum's error.

    Where they are close, new data could make either the lower one, and their minimum varies less
    than each does.
    """
    first = estimates[0]
    second = estimates[-1]
    error_of_difference = np.linalg.norm(first.deviations - second.deviations)
    if not error_of_difference:
        return first
    stays_lower = float(ndtr((second.value - first.value) / error_of_difference))
    deviations = stays_lower * first.deviations + (1 - stays_lower) * second.deviations
    return replace(first, deviations=deviations)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of estimates whose deviations belong to the same parts."""
    if not estimates:
        return Estimate.unknown()
    return Estimate(
        float(np.mean([estimate.value for estimate in estimates])),
        np.mean([estimate.deviations for estimate in estimates], axis=0),
        min(estimate.degrees_of_freedom for estimate in estimates),
        max(estimate.resolution for estimate in estimates),
    )
