"""A run's headline figures, and the published survey that they may be set beside."""

from collections.abc import Mapping
from pathlib import Path

import pandas as pd

from composcope.common.results import main_rows

PUBLISHED = Path(__file__).with_name("survey.csv")
COLUMNS = {
    "pair_transfer": "pair transfer",
    "parallelism": "parallelism",
    "r2_whitened": "whitened R²",
    "cosine_across": "cosine across concepts",
    "zero_shot": "zero-shot accuracy",
    "repaired": "repaired harmonic mean",
}


def headline_rows(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """One data set's `COLUMNS` for each model and layer, as model, metric, value, low, high."""
    metrics = tables["metrics"]
    zero_shot = metrics.query("probe == 'text' and metric == 'accuracy'").drop_duplicates(
        ["model", "concept"]
    )
    overall = pd.concat([main_rows(tables, "metrics"), zero_shot.assign(metric="zero_shot")])
    parts = [overall[(overall["concept"] == "") & overall["metric"].isin(list(COLUMNS))]]
    if len(benchmark := tables.get("benchmark", pd.DataFrame())):
        ours = "method == 'composcope' and world == 'open' and metric == 'harmonic_mean'"
        parts.append(benchmark.query(ours).assign(metric="repaired"))
    figures = pd.concat(parts)[["model", "metric", "value", "low", "high"]]
    return tables["models"][["model", "layer"]].merge(figures).dropna(subset="value")


def conditions(tables: Mapping[str, pd.DataFrame]) -> str:
    """What two runs must share for their figures to be comparable: the data and the protocol."""
    main = tables["evaluations"][tables["evaluations"]["main"]].iloc[0]
    seeds = tables["provenance"].query("key == 'evaluation.seed'")["value"]
    digest = tables["datasets"].iloc[0].get("digest")
    return f"{digest} {main['probe']} {main['scoring']} {main['folds']} {' '.join(seeds[:1])}"


def published_rows(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """The survey's whole models, if this run is comparable with it. Otherwise no rows."""
    survey = pd.read_csv(PUBLISHED)
    return survey[(survey["conditions"] == conditions(tables)) & survey["layer"].isna()]
