"""Does the geometry predict generalization? Rank correlations over models and their layers."""

from itertools import product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from composcope.common.arrays import Floats, Integers

PREDICTORS = ("r2_whitened", "parallelism", "cosine_across")
OUTCOMES = ("accuracy", "pair_transfer")
_COLUMNS = ["dataset", "probe", "scoring", "over", "metric", "against", "points", "models"]
_LEAST_MODELS = 4


def spearman_interval(x: Floats, y: Floats, families: Integers) -> tuple[float, float, float]:
    """Spearman's correlation with a 95% interval. The points of one family are not independent.

    So whole families are left out in turn (a jackknife), on the scale of Fisher's z.
    """
    value, names = _spearman(x, y), np.unique(families)
    if len(names) < _LEAST_MODELS:
        return value, np.nan, np.nan
    # A perfect order has an infinite z. Half a swap of two neighbours is as near as ranks can tell.
    most = 1 - 6 / (len(x) * (len(x) ** 2 - 1))
    without = [_spearman(x[families != name], y[families != name]) for name in names]
    z, *left_out = np.arctanh(np.clip([value, *without], -most, most))
    # With few families the jackknife is often too small. So its floor is the variance for as many
    # independent points as these are worth (Kish's design effect; Fieller, Hartley and Pearson).
    alike = _share_between(x, families) * _share_between(y, families)
    worth = len(x) / (1 + (len(x) / len(names) - 1) * alike)
    variance = np.maximum((len(names) - 1) * np.var(left_out), 1.06 / (worth - 3))
    half = stdtrit(len(names) - 1, 0.975) * np.sqrt(variance)
    return (
        value,
        float(np.minimum(np.tanh(z - half), value)),
        float(np.maximum(np.tanh(z + half), value)),
    )


def rank_correlations(metrics: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    """For each evaluation, over all models and again without the controls."""
    overall = metrics[metrics["concept"] == ""]
    records = []
    for dataset, own in overall.groupby("dataset", sort=False):
        facts = models[models["dataset"] == dataset].set_index("model")
        # These two are listed under one evaluation only, and hold for all.
        shared = _wide(own[own["metric"].isin(["parallelism", "pair_transfer"])])
        for protocol, rows in own.groupby(["probe", "scoring"], sort=False):
            table = _wide(rows).combine_first(shared.reindex(rows["model"].unique())).join(facts)
            subsets = {"all": table, "no controls": table[~table["control"].astype(bool)]}
            for over, metric, against in product(subsets, PREDICTORS, OUTCOMES):
                points = subsets[over].dropna(subset=[metric, against])
                families, names = pd.factorize(points["series"])
                if len(points) >= _LEAST_MODELS:
                    x, y = points[[metric, against]].to_numpy(float).T
                    key = (dataset, *protocol, over, metric, against, len(points), len(names))
                    records.append((*key, *spearman_interval(x, y, families)))
    return pd.DataFrame(records, columns=[*_COLUMNS, "value", "low", "high"])


def _wide(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.pivot(index="model", columns="metric", values="value")
    return table.reindex(columns=[*PREDICTORS, *OUTCOMES])


def _share_between(values: Floats, families: Integers) -> float:
    """The share of the ranks' variance that lies between families."""
    ranks = pd.Series(values).rank()
    return float(ranks.groupby(families).transform("mean").var() / (ranks.var() or 1))


def _spearman(x: Floats, y: Floats) -> float:
    # Scores that differ by round-off alone are ties.
    return float(pd.DataFrame({"x": x, "y": y}).round(9).corr("spearman").to_numpy()[0, 1])
