"""Run declared analyses and join their results. `audit()` and the workflow both do it here."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from composcope import __version__
from composcope.common.libraries import versions
from composcope.common.results import Results, combine
from composcope.declarations.settings import ModelFacts
from composcope.evaluation.comparison import compare_models

_RECORDED_LIBRARIES = ("numpy", "scipy", "pandas")


def of_one_model(
    parts: Iterable[Results], main: Mapping[str, str], facts: Mapping[str, Any]
) -> Results:
    """Join a model's analyses. `main` has the probe and the scoring of the main evaluation.

    Metrics that depend on no evaluation are listed under that one.
    """

    def listed(part: Results) -> Results:
        scores = {
            name: table
            for name, table in part.tables.items()
            if name in ("metrics", "splits", "deviations")
        }
        if any("probe" in table for table in scores.values()):
            return part
        return Results(part.tables | Results(scores).labelled(**main).tables, part.warnings)

    results = combine(map(listed, parts))
    unevaluated = pd.DataFrame([{**main, "folds": 0, "rows": 0}])
    evaluations = results.tables.setdefault("evaluations", unevaluated)
    evaluations["main"] = (evaluations[list(main)] == pd.Series(main)).all(axis=1)
    if (sampled := results.tables.pop("rows_used", None)) is not None:
        for analysis, count in sampled.to_numpy():
            evaluations[f"rows_{analysis}"] = count
    known = {"composcope": __version__, **facts, "analysis_versions": versions(_RECORDED_LIBRARIES)}
    return combine([results, Results({"provenance": provenance_table(known)})])


def named(results: Results, dataset: str, model: ModelFacts) -> Results:
    """One model's results under its name and its data set's."""
    own = results.labelled(dataset=dataset, model=model["model"])
    return combine([own, Results({"models": pd.DataFrame([{"dataset": dataset, **model}])})])


def of_a_run(
    datasets: Mapping[str, Results], others: Sequence[Results], config: Mapping[str, Any]
) -> Results:
    """Join the data sets' descriptions with the named models and the synthetic experiments."""
    described = [results.labelled(dataset=name) for name, results in datasets.items()]
    settings = Results({"config": provenance_table(config)})
    return compare_models(combine([*described, *others, settings]))


def provenance_table(facts: Mapping[str, Any]) -> pd.DataFrame:
    """Nested facts as rows of a dotted key and its text."""

    def rows(prefix: str, mapping: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
        for key, value in mapping.items():
            if isinstance(value, Mapping):
                yield from rows(f"{prefix}{key}.", value)
            else:
                yield (
                    f"{prefix}{key}",
                    value if isinstance(value, str) else json.dumps(value, default=str),
                )

    return pd.DataFrame(rows("", facts), columns=["key", "value"])
