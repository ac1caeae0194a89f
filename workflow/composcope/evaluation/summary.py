"""From scores for each split to values, intervals and chance levels."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from composcope.arrays import Floats
from composcope.concepts.splits import Split
from composcope.results import Results

Score = tuple[str, str, float]
"""A metric, a concept (empty for all of them) and a value."""

ESTIMATE = ["value", "low", "high", "chance"]


def mean_interval(values: Floats) -> tuple[float, float, float]:
    """The mean and 95% t-interval of the values that are not NaN. One value has no interval."""
    known = values[~np.isnan(values)]
    if len(known) < 2:
        return (float(known[0]) if len(known) else np.nan), np.nan, np.nan
    mean = float(known.mean())
    half = float(stdtrit(len(known) - 1, 0.975) * known.std(ddof=1) / np.sqrt(len(known)))
    return mean, mean - half, mean + half


def split_table(
    splits: Sequence[Split], rows: Iterable[Iterable[tuple[object, ...]]], keys: Sequence[str]
) -> pd.DataFrame:
    """One table of each split's rows of (*keys, value)."""
    records = [
        (index, split.shuffled, *row)
        for index, (split, own) in enumerate(zip(splits, rows, strict=True))
        for row in own
    ]
    return pd.DataFrame(records, columns=["split", "shuffled", *keys, "value"])


def summarise(table: pd.DataFrame, keys: Sequence[str]) -> pd.DataFrame:
    """Reduce a `split_table` to one row a key: mean and interval over folds, mean over shuffles."""
    values, shuffled = table["value"].to_numpy(float), table["shuffled"].to_numpy(bool)
    groups: dict[tuple[object, ...], list[int]] = {}
    for row, key in enumerate(table[list(keys)].itertuples(index=False, name=None)):
        groups.setdefault(key, []).append(row)
    records = [
        (
            *key,
            *mean_interval(values[rows][~shuffled[rows]]),
            mean_interval(values[rows][shuffled[rows]])[0],
        )
        for key, rows in groups.items()
    ]
    return pd.DataFrame(records, columns=[*keys, *ESTIMATE])


def metric_results(splits: Sequence[Split], scores: Iterable[Iterable[Score]]) -> Results:
    """The `metrics` table, and the `splits` table behind it."""
    table = split_table(splits, scores, ["metric", "concept"])
    return Results({"metrics": summarise(table, ["metric", "concept"]), "splits": table})
