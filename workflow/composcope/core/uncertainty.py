"""An estimate with its uncertainty, in a form that can be averaged and compared between models.

Every interval comes from `half_width`. Estimates differ only in what their independent parts are.
"""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import ndtr, stdtrit

from composcope.core.arrays import Floats, Integers
from composcope.core.results import Results, combine
from composcope.core.splits import Split, count_folds
from composcope.registry.analyses import METRICS

Bounds = tuple[float | None, float | None]
DEVIATION_COLUMNS = ["metric", "part", "deviation", "freedom"]
# Deviations are stored in so many parts. That gives a standard error to about 2%.
PARTS = 1024


def half_width(error: Any, freedom: Any, resolution: Any = 0, comparisons: int = 1) -> Any:
    """Of a 95% interval, or of one among several that together have 95% (Bonferroni).

    `error` is the standard error, and `resolution` what one trial is worth. Trials that all succeed
    show no spread, though 3 of them may fail next time (the rule of three).
    """
    quantile = stdtrit(np.where(freedom < 1, np.nan, freedom), 1 - 0.025 / comparisons)
    return np.maximum(quantile * error, resolution * np.log(comparisons / 0.05))


def training_inflation(leverage: float = 1, variance: float = 2) -> float:
    """By how much a cross-validated score's standard error exceeds that of its test rows alone.

    A row moves the score when it is tested, and again through the probes that it trains. Only the
    first is observed. In simulation the second about doubles the `variance`, and adds more where
    few cells predict the tested ones.
    """
    return float(np.sqrt(variance * max(leverage, 1)))


@dataclass(frozen=True)
class Estimate:
    """Each of the `deviations` is what one independent part (a fold, an image or a group) adds to
    the error. The variance is the sum of their squares, with `freedom` degrees of freedom."""

    value: float
    deviations: Floats
    freedom: int
    resolution: float = 0.0

    @classmethod
    def unknown(cls, value: float = np.nan) -> "Estimate":
        return cls(value, np.zeros(0), 0)

    @classmethod
    def of_mean(
        cls, scores: Floats, units: Integers, strata: Integers, weights: Floats | None = None
    ) -> "Estimate":
        """The weighted mean of the rows' scores, leaving out those that are NaN.

        New data would have other `units` in the same `strata`, such as other images of the same
        cells. So a unit deviates from its stratum's mean, or from the overall mean if it is alone
        there. By default, all strata weigh alike.
        """
        unit_count, scored = int(units.max()) + 1, ~np.isnan(scores)
        if not scored.any():
            return cls.unknown()
        scores, units, strata = scores[scored], units[scored], strata[scored]
        counts = np.maximum(np.bincount(strata), 1)
        weights = 1 / counts[strata] if weights is None else weights[scored]
        value, weights = float(np.average(scores, weights=weights)), weights / weights.sum()
        peers = units_in(strata, units)[strata]
        centres = np.where(peers > 1, (np.bincount(strata, scores) / counts)[strata], value)
        errors = (scores - centres) * weights * np.sqrt(peers / np.maximum(peers - 1, 1))
        deviations = np.asarray(np.bincount(units, errors, unit_count), float)
        # Rows of unequal weight are worth fewer trials (Kish's effective sample size).
        return cls(value, deviations, freedom_of(weights, units), float(weights @ weights))

    @classmethod
    def over_folds(cls, values: Floats, folds: int) -> "Estimate":
        """Folds share training rows, so the variance is s²(1/k + 1/(k − 1)), not s²/k.

        This is the correction of Nadeau and Bengio. With groups, each fold has two values.
        """
        known = ~np.isnan(values)
        mean = float(values[known].mean()) if known.any() else np.nan
        if known.sum() < 2 or folds < 2:
            return cls.unknown(mean)
        scale = np.sqrt((1 / folds + 1 / (folds - 1)) / (known.sum() - 1))
        return cls(
            mean, np.where(known, values - mean, 0) * scale, min(int(known.sum()), folds) - 1
        )

    @classmethod
    def of_resamples(cls, tasks: Sequence[Floats], freedom: int, resolution: float) -> "Estimate":
        """The mean over the tasks that have a value, each given as that value and its resamples."""
        if not (known := [values for values in tasks if not np.isnan(values[0])]):
            return cls.unknown()
        value, *resampled = np.mean(known, axis=0)
        scale = np.sqrt((freedom + 2) / max(freedom, 1) / len(resampled))
        return cls(float(value), (resampled - np.mean(resampled)) * scale, freedom, resolution)

    def widened(self, factor: float) -> "Estimate":
        return replace(self, deviations=self.deviations * factor)

    def rescaled(self, zero: float, one: float) -> "Estimate":
        """On a scale with these two points."""
        unit = one - zero
        value, resolution = (self.value - zero) / unit, self.resolution / abs(unit)
        return Estimate(value, self.deviations / unit, self.freedom, resolution)

    def with_draws(self, values: Sequence[float], places: int) -> "Estimate":
        """Add the error of a mean over a few random draws, in the last `places` deviations."""
        deviations, count = np.zeros(places), len(values)
        if count > 1 and self.freedom > 0:
            # So few values give the variance roughly, so they get their own quantile of t.
            widening = half_width(1, count - 1) / half_width(1, self.freedom)
            spread = np.subtract(values, np.mean(values)) / np.sqrt(count * (count - 1))
            deviations[:count] = max(widening, 1) * spread
        return replace(self, deviations=np.r_[self.deviations, deviations])

    def minus(self, other: "Estimate") -> "Estimate":
        """The difference from an estimate that was made from the same parts."""
        freedom = min(self.freedom, other.freedom)
        return Estimate(self.value - other.value, self.deviations - other.deviations, freedom)

    @property
    def standard_error(self) -> float:
        return float(np.linalg.norm(self.deviations))

    def half_width(self, comparisons: int = 1) -> float:
        return float(half_width(self.standard_error, self.freedom, self.resolution, comparisons))

    def row(self, bounds: Bounds, comparisons: int = 1) -> tuple[float, float, float]:
        """The value, and its interval within the metric's bounds."""
        half = self.half_width(comparisons)
        # Round-off can take the value past a bound too.
        value, low, high = np.clip(self.value + np.array([0, -half, half]), *bounds).tolist()
        return value, low, high

    def table(self, metric: str, unit_names: Integers | None = None) -> pd.DataFrame:
        """For comparing models, which may have left out different rows. So each unit goes to one of
        `PARTS` parts by its name, at random, and further deviations come first."""
        units = (np.zeros(0, int) if unit_names is None else unit_names)[: len(self.deviations)]
        others = len(self.deviations) - len(units)
        laps, places = np.divmod(np.r_[units + others, :others], PARTS)
        shifts = np.random.default_rng(0).integers(PARTS, size=laps.max(initial=0) + 1)
        parts, part_of = np.unique_inverse((places + shifts[laps]) % PARTS)
        pooled = np.bincount(part_of, self.deviations)
        columns = metric, parts, pooled, min(self.freedom, PARTS - 1)
        return pd.DataFrame(dict(zip(DEVIATION_COLUMNS, columns, strict=True)))


def freedom_of(weights: Floats, units: Integers) -> int:
    """Satterthwaite's degrees of freedom for a weighted mean: one less than the number of units if
    they weigh alike. Where small cells weigh as much as large ones, their few rows set the error.
    """
    variances = np.bincount(units, weights) ** 2
    effective = round(float(variances.sum() ** 2 / (variances**2).sum()))
    return max(effective - 1, int(np.count_nonzero(variances) > 1))


def units_in(strata: Integers, units: Integers) -> Integers:
    """How many different units each stratum has."""
    if (np.diff(units) > 0).all():
        return np.bincount(strata)
    count = int(strata.max()) + 1
    return np.bincount(np.unique(units.astype(np.int64) * count + strata) % count)


def lowest_of(estimates: Sequence[Estimate]) -> Estimate:
    """Of one or two estimates, lowest first. Where they are close, new data could make either the
    lower one, and their minimum varies less than each does."""
    first, second = estimates[0], estimates[-1]
    if not (error := np.linalg.norm(first.deviations - second.deviations)):
        return first
    stays = float(ndtr((second.value - first.value) / error))
    return replace(first, deviations=stays * first.deviations + (1 - stays) * second.deviations)


def mean_of(estimates: Sequence[Estimate]) -> Estimate:
    """Of estimates whose deviations belong to the same parts."""
    if not estimates:
        return Estimate.unknown()
    return Estimate(
        float(np.mean([estimate.value for estimate in estimates])),
        np.mean([estimate.deviations for estimate in estimates], axis=0),
        min(estimate.freedom for estimate in estimates),
        max(estimate.resolution for estimate in estimates),
    )


Score = tuple[str, str, float]
"""A metric, a concept (empty for all of them) and a value."""

Key = tuple[object, ...]
ESTIMATE = ["value", "low", "high", "chance"]


def split_table(
    splits: Sequence[Split], rows: Iterable[Iterable[Key]], keys: Sequence[str]
) -> pd.DataFrame:
    """One table of each split's rows of (*keys, value)."""
    records = [
        (index, split.shuffled, *row)
        for index, (split, own) in enumerate(zip(splits, rows, strict=True))
        for row in own
    ]
    return pd.DataFrame(records, columns=["split", "shuffled", *keys, "value"])


def summarise(
    splits: Sequence[Split], rows: Iterable[Iterable[Key]], keys: Sequence[str], bounds: Bounds
) -> pd.DataFrame:
    """One row per key: the mean and interval over folds, and the mean over shuffles."""
    found = _estimates(splits, rows)
    records = [(*key, *estimate.row(bounds), chance) for key, (estimate, chance) in found.items()]
    return pd.DataFrame(records, columns=[*keys, *ESTIMATE])


def metric_results(
    splits: Sequence[Split],
    scores: Sequence[Sequence[Score]],
    resampled: Mapping[Key, Estimate] | None = None,
    unit_names: Integers | None = None,
) -> Results:
    """The `metrics` table, and those behind it. `resampled` replaces estimates over folds."""
    found = {
        key: ((resampled or {}).get(key, estimate), chance)
        for key, (estimate, chance) in _estimates(splits, scores).items()
    }
    table = split_table(splits, scores, ["metric", "concept"])
    return combine([estimate_results(found, unit_names), Results({"splits": table})])


def estimate_results(
    found: Mapping[Key, tuple[Estimate, float]], unit_names: Integers | None = None
) -> Results:
    """From an estimate and a chance level for each (metric, concept)."""
    records, deviations = [], [pd.DataFrame(columns=DEVIATION_COLUMNS)]
    for (metric, concept), (estimate, chance) in found.items():
        records.append((metric, concept, *estimate.row(METRICS[str(metric)].bounds), chance))
        if concept == "":
            deviations.append(estimate.table(str(metric), unit_names))
    metrics = pd.DataFrame(records, columns=["metric", "concept", *ESTIMATE])
    parts = [Results({"deviations": table}) for table in deviations]
    return combine([Results({"metrics": metrics}), *parts])


def _estimates(
    splits: Sequence[Split], rows: Iterable[Iterable[Key]]
) -> dict[Key, tuple[Estimate, float]]:
    values: dict[Key, list[object]] = {}
    for index, own in enumerate(rows):
        for *key, value in own:
            values.setdefault(tuple(key), [np.nan] * len(splits))[index] = value
    shuffled, folds = np.array([split.shuffled for split in splits]), count_folds(splits)
    arrays = {key: np.array(scores, dtype=float) for key, scores in values.items()}
    return {
        key: (
            Estimate.over_folds(scores[~shuffled], folds),
            Estimate.over_folds(scores[shuffled], 1).value,
        )
        for key, scores in arrays.items()
    }
