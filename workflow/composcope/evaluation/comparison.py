"""Statistics across models."""

from itertools import permutations

import numpy as np
import pandas as pd

from composcope.common.results import Results
from composcope.declarations.analyses import METRICS
from composcope.evaluation.rank_correlation import rank_correlations
from composcope.evaluation.uncertainty import PARTS, Estimate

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
