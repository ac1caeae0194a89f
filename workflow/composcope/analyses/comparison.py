"""Statistics across models."""

from collections.abc import Iterator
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
_PROTOCOL = ["dataset", "probe", "scoring"]
_COLUMNS = [*_PROTOCOL, "over", "metric", "against", "points", "models"]
# Among three models, a rank correlation of 1 arises by luck once in six times.
_LEAST_MODELS = 4


def spearman_interval(x: Floats, y: Floats, families: Integers) -> tuple[float, float, float]:
    """Return Spearman's correlation, and the ends of its 95% interval.

    The points of one family are not independent, so whole families are left out in turn (a
    jackknife), on the scale of Fisher's z.
    """
    value = _spearman(x, y)
    names = np.unique(families)
    if len(names) < _LEAST_MODELS:
        return value, np.nan, np.nan
    # A perfect order has an infinite z. Half a swap of two neighbours is as near as ranks can tell.
    limit = 1 - 6 / (len(x) * (len(x) ** 2 - 1))
    left_out = [_spearman(x[families != name], y[families != name]) for name in names]
    z, *left_out_z = np.arctanh(np.clip([value, *left_out], -limit, limit))
    jackknife_variance = (len(names) - 1) * np.var(left_out_z)

    # With few families the jackknife is often too small. So its floor is the variance for as many
    # independent points as these are worth (Kish's design effect; Fieller, Hartley and Pearson).
    intraclass_correlation = _share_between(x, families) * _share_between(y, families)
    effective_count = len(x) / (1 + (len(x) / len(names) - 1) * intraclass_correlation)
    variance = np.maximum(jackknife_variance, 1.06 / (effective_count - 3))

    half_width = stdtrit(len(names) - 1, 0.975) * np.sqrt(variance)
    low = float(np.minimum(np.tanh(z - half_width), value))
    high = float(np.maximum(np.tanh(z + half_width), value))
    return value, low, high


def rank_correlations(metrics: pd.DataFrame, models: pd.DataFrame) -> pd.DataFrame:
    """Return each evaluation's rank correlations, over all models and without the controls."""
    overall = metrics[metrics["concept"] == ""]
    records = []
    for dataset, scores in overall.groupby("dataset", sort=False):
        model_facts = models[models["dataset"] == dataset].set_index("model")
        # These two are listed under one evaluation only, and hold for all.
        shared = _wide(scores[scores["metric"].isin(["parallelism", "pair_transfer"])])
        for evaluation, rows in scores.groupby(["probe", "scoring"], sort=False):
            table = _wide(rows).combine_first(shared.reindex(rows["model"].unique()))
            for record in _rank_correlation_records(table.join(model_facts)):
                records.append((dataset, *evaluation, *record))
    return pd.DataFrame(records, columns=[*_COLUMNS, "value", "low", "high"])


def _rank_correlation_records(table: pd.DataFrame) -> Iterator[tuple[object, ...]]:
    """Yield a record for each predictor and outcome, from a table with one row for each model."""
    subsets = {"all": table, "no controls": table[~table["control"].astype(bool)]}
    for subset, predictor, outcome in product(subsets, PREDICTORS, OUTCOMES):
        points = subsets[subset].dropna(subset=[predictor, outcome])
        if len(points) < _LEAST_MODELS:
            continue
        families, names = pd.factorize(points["series"])
        x, y = points[[predictor, outcome]].to_numpy(float).T
        value, low, high = spearman_interval(x, y, families)
        yield subset, predictor, outcome, len(points), len(names), value, low, high


def _wide(rows: pd.DataFrame) -> pd.DataFrame:
    table = rows.pivot(index="model", columns="metric", values="value")
    return table.reindex(columns=[*PREDICTORS, *OUTCOMES])


def _share_between(values: Floats, families: Integers) -> float:
    """Return the share of the ranks' variance that lies between families."""
    ranks = pd.Series(values).rank()
    return float(ranks.groupby(families).transform("mean").var() / (ranks.var() or 1))


def _spearman(x: Floats, y: Floats) -> float:
    # Scores that differ by round-off alone are ties.
    rounded = pd.DataFrame({"x": x, "y": y}).round(9)
    return float(rounded.corr("spearman").to_numpy()[0, 1])


def compare_models(results: Results) -> Results:
    """Add the tables that need all models at once."""
    metrics = results.tables["metrics"]
    models = results.tables["models"]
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
    """Return each model minus each other one, paired by fold, image or group.

    The intervals of one metric hold together, 95% of the time, over all pairs of models.
    """
    errors: dict[tuple[object, ...], tuple[Floats, int]] = {}
    for key, rows in deviations.groupby([*_PROTOCOL, "metric", "model"], sort=False):
        parts = rows["part"].astype(int)
        by_part = np.asarray(np.bincount(parts, rows["deviation"].astype(float), PARTS), float)
        errors[key] = (by_part, rows["freedom"].min())

    records = []
    for key, group in overall.groupby([*_PROTOCOL, "metric"], sort=False):
        estimates = {}
        for model, value in zip(group["model"], group["value"], strict=True):
            by_part, degrees_of_freedom = errors.get((*key, model), (np.zeros(PARTS), 0))
            estimates[model] = Estimate(value, by_part, degrees_of_freedom)
        comparisons = len(estimates) * (len(estimates) - 1) // 2
        bounds = _difference_bounds(metric=str(key[-1]))
        for model, other in permutations(estimates, 2):
            difference = estimates[model].minus(estimates[other])
            records.append((*key, model, other, *difference.row(bounds, comparisons)))
    return pd.DataFrame(
        records, columns=[*_PROTOCOL, "metric", "model", "other", "value", "low", "high"]
    )


def _difference_bounds(metric: str) -> tuple[float | None, float | None]:
    least, most = METRICS[metric].bounds
    if least is None or most is None:
        return None, None
    return least - most, most - least


def _layers(metrics: pd.DataFrame, models: pd.DataFrame, deviations: pd.DataFrame) -> pd.DataFrame:
    """Return each model's layers and its output, and whether each is clearly behind their best."""
    overall = metrics.query("concept == ''")
    has_batch = (overall["metric"] == "new_batch").groupby(overall["dataset"]).transform("any")
    of_pairs = overall["metric"].isin(["pair_transfer", "binding"])
    ranking = overall[(overall["metric"] == "new_batch") | (of_pairs & ~has_batch)]
    members = models.assign(whole=models["parent"].fillna(models["model"]))
    scored = ranking.dropna(subset="value").merge(members).sort_values("layer")
    columns = ["dataset", "whole", "layer", "metric", "value"]
    records = []
    for _, rows in scored.groupby(["dataset", "whole"], sort=False):
        if len(rows) < 2:
            continue
        best = rows["model"].iloc[int(rows["value"].round(6).argmax())]
        clear_leads = differences(rows, deviations).query("low > 0")
        behind = rows["model"].isin(clear_leads.loc[clear_leads["model"] == best, "other"])
        marked = rows[columns].assign(best=rows["model"] == best, behind=behind)
        records += marked.to_dict("records")
    table = pd.DataFrame(records, columns=[*columns, "best", "behind"])
    return table.rename(columns={"whole": "model"})


def _correlations(overall: pd.DataFrame) -> pd.DataFrame:
    """Return each model's R² and accuracy, with Pearson's r between them over the models."""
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
