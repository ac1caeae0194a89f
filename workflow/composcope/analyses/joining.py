"""Join the results of a model's analyses, and then those of a run's models."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from math import nan
from typing import Any

import pandas as pd

from composcope import __version__
from composcope.analyses.comparison import compare_models
from composcope.core.results import MAY_SAMPLE, Results, combine
from composcope.registry.settings import ModelFacts
from composcope.util.loading import versions

_RECORDED_LIBRARIES = ("numpy", "scipy", "pandas")
_TABLES_OF_SCORES = ("metrics", "splits", "deviations")


def of_one_model(
    parts: Iterable[Results], main: Mapping[str, str], facts: Mapping[str, Any]
) -> Results:
    """Join a model's analyses. `main` has the probe and the scoring of the main evaluation."""
    results = combine(_under_an_evaluation(part, main) for part in parts)

    unevaluated = pd.DataFrame([{**main, "folds": 0, "rows": 0, "rows_shuffles": nan}])
    evaluations = results.tables.setdefault("evaluations", unevaluated)
    results.tables.setdefault("notes", pd.DataFrame({"note": pd.Series(dtype=str)}))
    evaluations["main"] = (evaluations[list(main)] == pd.Series(main)).all(axis=1)
    rows_used = dict.fromkeys(MAY_SAMPLE, nan)
    rows_used.update(results.tables.pop("rows_used", pd.DataFrame()).to_numpy())
    for analysis, count in rows_used.items():
        evaluations[f"rows_{analysis}"] = count

    known = {"composcope": __version__, **facts, "analysis_versions": versions(_RECORDED_LIBRARIES)}
    return combine([results, Results({"provenance": provenance_table(known)})])


def _under_an_evaluation(part: Results, main: Mapping[str, str]) -> Results:
    """List metrics that depend on no evaluation under the `main` one."""
    scores = {name: table for name, table in part.tables.items() if name in _TABLES_OF_SCORES}
    if any("probe" in table for table in scores.values()):
        return part
    return Results(part.tables | Results(scores).labelled(**main).tables, part.warnings)


def named(results: Results, dataset: str, model: ModelFacts) -> Results:
    """Put one model's results under its name and its data set's."""
    labelled = results.labelled(dataset=dataset, model=model["model"])
    return combine([labelled, Results({"models": pd.DataFrame([{"dataset": dataset, **model}])})])


def of_a_run(
    datasets: Mapping[str, Results], others: Sequence[Results], config: Mapping[str, Any]
) -> Results:
    """Join the data sets' descriptions with the named models and the synthetic experiments."""
    described = [results.labelled(dataset=name) for name, results in datasets.items()]
    settings = Results({"config": provenance_table(config)})
    return compare_models(combine([*described, *others, settings]))


def provenance_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    """Turn nested facts into rows of a dotted key and its text."""

    def rows(prefix: str, mapping: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        for key, value in mapping.items():
            if isinstance(value, Mapping):
                yield from rows(f"{prefix}{key}.", value)
            elif isinstance(value, str):
                yield f"{prefix}{key}", value
            else:
                yield f"{prefix}{key}", json.dumps(value, default=str)

    return pd.DataFrame(rows("", facts), columns=["key", "value"])
