"""Run declared analyses and join their results. `audit()` and the workflow both do it here."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from math import nan
from typing import Any

import pandas as pd

from composcope import __version__
from composcope.analyses.comparison import compare_models
from composcope.analyses.geometry import View, view_trials
from composcope.core.probe import Protocol, Trial
from composcope.core.results import MAY_SAMPLE, Results, combine, note
from composcope.core.sample import Sample
from composcope.core.screening import screen
from composcope.registry.analyses import Analysis
from composcope.registry.settings import ModelFacts
from composcope.util.loading import load, versions


def measure(analysis: Analysis, sample: Sample, **settings: Any) -> Results:
    """An analysis that needs only the sample. Most can use only the rows that have every label."""
    usable: Sample | None = sample
    remarks = Results()
    if analysis.screened:
        screening = screen(sample, settings.get("objects"))
        usable = screening.evidence
        # The report has one verdict or one binding analysis, so these are said once.
        remarks = Results() if analysis.optional else Results({}, screening.warnings())
    if usable and not analysis.takes_blanks:
        usable = usable.complete
    if usable is None:
        return note(f"The analysis {analysis.name!r} is left out, as too few rows have every label")
    results: Results = load(analysis.run)(usable, **settings)
    for table in results.tables.values():
        if "row" in table:
            table["row"] = usable.places[table["row"].to_numpy(int)]
    return combine([results, remarks])


def sample_for(protocol: Protocol, sample: Sample) -> Sample | None:
    """The rows that a protocol's probes are fitted and scored on."""
    complete = sample.complete
    return complete.normalised() if complete and protocol.normalises else complete


class Evaluation:
    """The rows from `sample_for` with the probes of one protocol."""

    def __init__(self, sample: Sample | None, protocol: Protocol, trials: Sequence[Trial]) -> None:
        self.sample, self.protocol, self.trials = sample, protocol, trials

    @cached_property
    def views(self) -> list[View]:
        assert self.sample
        return view_trials(self.sample, self.trials, self.protocol.scoring)

    def measure(self, analysis: Analysis, **settings: Any) -> Results:
        # There are no trials without complete rows, nor for the text probe without a text tower.
        if not self.trials:
            return Results()
        splits = self.trials if analysis.needs == "trials" else self.views
        results: Results = load(analysis.run)(self.sample, splits, **settings)
        return results.labelled(probe=self.protocol.probe, scoring=self.protocol.scoring)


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
    sampled = results.tables.pop("rows_used", pd.DataFrame())
    for analysis, count in (dict.fromkeys(MAY_SAMPLE, nan) | dict(sampled.to_numpy())).items():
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
