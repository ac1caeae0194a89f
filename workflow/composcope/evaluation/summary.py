"""From one score per split to values, intervals and chance levels."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np
import pandas as pd

from composcope.common.arrays import Integers
from composcope.common.results import Results, combine
from composcope.concepts.splits import Split, count_folds
from composcope.declarations.analyses import METRICS
from composcope.evaluation.uncertainty import DEVIATION_COLUMNS, Bounds, Estimate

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
) -> Results:
    """The `metrics` table, and those behind it. `resampled` replaces estimates over folds."""
    found = {
        key: ((resampled or {}).get(key, estimate), chance)
        for key, (estimate, chance) in _estimates(splits, scores).items()
    }
    table = split_table(splits, scores, ["metric", "concept"])
    return combine([estimate_results(found), Results({"splits": table})])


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
