"""Statistics across models."""

from itertools import permutations, product

import numpy as np
import pandas as pd
from scipy.special import stdtrit

from composcope.core.arrays import Floats, Integers
from composcope.core.results import Results
from composcope.core.uncertainty import PARTS, Estimate
from composcope.registry.analyses import METRICS

PREDICTORS = ("r2_whitened", "parallelism", "cosine_across")
OUTCOMES = ("accuracy", "pair_transfer")
_COLUMNS = ["dataset", "probe", "scoring", "over", "metric", "against", "points", "models"]
# Among three models, a rank correlation of 1 arises by luck once in six times.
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


_PROTOCOL = ["dataset", "probe", "scoring"]


def compare_models(results: Results) -> Results:
    """Add the tables that need all models at once."""
    metrics, models = results.tables["metrics"], results.tables["models"]
    # A model's own layers are no further models: they would weigh it several times.
    whole = models.loc[models["layer"].isna(), ["dataset", "model"]]
    overall = metrics[metrics["concept"] == ""].merge(whole)
    tables = {
        "correlations": _correlations(overall),
        "rank_correlations": rank_correlations(metrics, models),
        "differences": differences(overall, results.tables["deviations"]),
    }
    if models["layer"].notna().any():
        tables["layers"] = _layers(metrics, models, results.tables["deviations"])
    return Results(results.tables | tables, results.warnings)


def differences(overall: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    """Each model minus each other one, paired by fold, image or group.

    The intervals of one metric hold together, 95% of the time, over all pairs of models.
    """
    parts = {
        key: (
            np.bincount(rows["part"].astype(int), rows["deviation"].astype(float), PARTS),
            rows["freedom"].min(),
        )
        for key, rows in deviations.groupby([*_PROTOCOL, "metric", "model"], sort=False)
    }
    records = []
    for key, group in overall.groupby([*_PROTOCOL, "metric"], sort=False):
        estimates = {
            model: Estimate(value, *parts.get((*key, model), (np.zeros(PARTS), 0)))
            for model, value in zip(group["model"], group["value"], strict=True)
        }
        comparisons = len(estimates) * (len(estimates) - 1) // 2
        least, most = METRICS[str(key[-1])].bounds
        bounds = (None, None) if least is None or most is None else (least - most, most - least)
        records += [
            (*key, model, other, *estimates[model].minus(estimates[other]).row(bounds, comparisons))
            for model, other in permutations(estimates, 2)
        ]
    return pd.DataFrame(
        records, columns=[*_PROTOCOL, "metric", "model", "other", "value", "low", "high"]
    )


def _layers(metrics: pd.DataFrame, models: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    """Each model's layers and its own output, and whether each is clearly behind their best."""
    ranking = metrics[metrics["metric"].isin(["pair_transfer", "binding"])].query("concept == ''")
    members = models.assign(whole=models["parent"].fillna(models["model"]))
    scored = ranking.dropna(subset="value").merge(members).sort_values("layer")
    columns, records = ["dataset", "whole", "layer", "metric", "value"], []
    for _, rows in scored.groupby(["dataset", "whole"], sort=False):
        if len(rows) > 1:
            best = rows["model"].iloc[int(rows["value"].round(6).argmax())]
            leads = differences(rows, deviations).query("low > 0")
            behind = rows["model"].isin(leads.loc[leads["model"] == best, "other"])
            records += (
                rows[columns].assign(best=rows["model"] == best, behind=behind).to_dict("records")
            )
    table = pd.DataFrame(records, columns=[*columns, "best", "behind"])
    return table.rename(columns={"whole": "model"})


def _correlations(overall: pd.DataFrame) -> pd.DataFrame:
    """Each model's R² and accuracy, with Pearson's r between them over the models."""
    records = []
    for key, group in overall.groupby(_PROTOCOL, sort=False):
        wide = group.pivot(index="model", columns="metric", values="value")
        wide = wide.reindex(group["model"].unique(), columns=["r2_whitened", "accuracy"]).dropna()
        # Two points always lie on a line.
        defined = len(wide) > 2 and bool((wide.std() > 0).all())
        pearson = wide["r2_whitened"].corr(wide["accuracy"]) if defined else np.nan
        records += [(*key, *row, pearson) for row in wide.itertuples()]
    return pd.DataFrame(
        records, columns=[*_PROTOCOL, "model", "r2_whitened", "accuracy", "pearson"]
    )
