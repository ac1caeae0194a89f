"""Statistics across models."""

from itertools import permutations

import numpy as np
import pandas as pd

from composcope.evaluation.summary import mean_interval
from composcope.results import Results

_PROTOCOL = ["dataset", "probe", "scoring"]


def compare_models(results: Results) -> Results:
    """Add the tables that need all models at once."""
    metrics, models = results.tables["metrics"], results.tables["models"]
    # A model's own layers are no further models: they would weigh it several times.
    whole = models.loc[models["layer"].isna(), ["dataset", "model"]]
    overall = metrics[metrics["concept"] == ""].merge(whole)
    splits = results.tables["splits"].merge(whole)
    folds = splits[(splits["concept"] == "") & ~splits["shuffled"]]
    tables = {"correlations": _correlations(overall), "differences": _differences(folds)}
    return Results(results.tables | tables, results.warnings)


def _differences(folds: pd.DataFrame) -> pd.DataFrame:
    """Each model less each other one, fold by fold: the splits depend on the labels alone."""
    records = []
    for key, group in folds.groupby([*_PROTOCOL, "metric"], sort=False):
        scores = {
            model: rows["value"].to_numpy(float)
            for model, rows in group.groupby("model", sort=False)
        }
        records += [
            (*key, model, other, *mean_interval(scores[model] - scores[other]))
            for model, other in permutations(scores, 2)
        ]
    return pd.DataFrame(
        records, columns=[*_PROTOCOL, "metric", "model", "other", "value", "low", "high"]
    )


def _correlations(overall: pd.DataFrame) -> pd.DataFrame:
    """Each model's R² and accuracy, with Pearson's r between them over the models."""
    records = []
    for key, group in overall.groupby(_PROTOCOL, sort=False):
        wide = group.pivot(index="model", columns="metric", values="value")
        wide = wide.reindex(group["model"].unique())[["r2_whitened", "accuracy"]].dropna()
        # Two points always lie on a line.
        defined = len(wide) > 2 and bool((wide.std() > 0).all())
        pearson = wide["r2_whitened"].corr(wide["accuracy"]) if defined else np.nan
        records += [(*key, *row, pearson) for row in wide.itertuples()]
    return pd.DataFrame(
        records, columns=[*_PROTOCOL, "model", "r2_whitened", "accuracy", "pearson"]
    )
