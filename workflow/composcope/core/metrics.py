"""From scores on splits, or from estimates, to the rows of metrics.csv and the tables behind it."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from composcope.core.arrays import Integers
from composcope.core.results import Results, combine
from composcope.core.splits import Split, count_folds
from composcope.core.uncertainty import DEVIATION_COLUMNS, Bounds, Estimate
from composcope.registry.analyses import METRICS

Score = tuple[str, str, float]
"""A metric, a concept (empty for all of them) and a value."""

Key = tuple[object, ...]
"""The columns that name a figure, such as a metric and a concept. A record adds its value."""

_FIGURES = ["value", "low", "high", "chance"]


class Measured(NamedTuple):
    """An estimate, and what a useless embedding would get in its place."""

    estimate: Estimate
    chance: float


def summarise(
    splits: Sequence[Split], records: Iterable[Iterable[Key]], keys: Sequence[str], bounds: Bounds
) -> pd.DataFrame:
    """Return one row per key: the mean and interval over folds, and the mean over shuffles."""
    rows = [
        (*key, *estimate.row(bounds), chance)
        for key, (estimate, chance) in _over_splits(splits, records).items()
    ]
    return pd.DataFrame(rows, columns=[*keys, *_FIGURES])


def metric_results(
    splits: Sequence[Split],
    scores: Sequence[Sequence[Score]],
    resampled: Mapping[Key, Estimate] | None = None,
    unit_names: Integers | None = None,
) -> Results:
    """Return the tables for each split's `scores`. `resampled` replaces estimates over folds."""
    measured = _over_splits(splits, scores)
    for key, estimate in (resampled or {}).items():
        measured[key] = Measured(estimate, measured[key].chance)
    rows = [
        (index, split.shuffled, *score)
        for index, (split, of_split) in enumerate(zip(splits, scores, strict=True))
        for score in of_split
    ]
    by_split = pd.DataFrame(rows, columns=["split", "shuffled", "metric", "concept", "value"])
    return combine([estimate_results(measured, unit_names), Results({"splits": by_split})])


def estimate_results(
    measured: Mapping[Key, tuple[Estimate, float]], unit_names: Integers | None = None
) -> Results:
    """Return the tables for an estimate and a chance level for each (metric, concept)."""
    rows = []
    deviations = [pd.DataFrame(columns=DEVIATION_COLUMNS)]
    for (metric, concept), (estimate, chance) in measured.items():
        rows.append((metric, concept, *estimate.row(METRICS[str(metric)].bounds), chance))
        # Models are compared only on the figures over all concepts.
        if concept == "":
            deviations.append(estimate.table(str(metric), unit_names))
    metrics = pd.DataFrame(rows, columns=["metric", "concept", *_FIGURES])
    parts = [Results({"deviations": table}) for table in deviations]
    return combine([Results({"metrics": metrics}), *parts])


def _over_splits(splits: Sequence[Split], records: Iterable[Iterable[Key]]) -> dict[Key, Measured]:
    """Estimate each key's value from the real splits, and its chance from the shuffled ones."""
    values: dict[Key, list[object]] = {}
    for index, of_split in enumerate(records):
        for *key, value in of_split:
            values.setdefault(tuple(key), [np.nan] * len(splits))[index] = value

    shuffled = np.array([split.shuffled for split in splits])
    measured = {}
    for name, of_key in values.items():
        scores = np.array(of_key, dtype=float)
        estimate = Estimate.over_folds(scores[~shuffled], count_folds(splits))
        measured[name] = Measured(estimate, Estimate.over_folds(scores[shuffled], 1).value)
    return measured
