"""Run declared analyses on one sample. `audit()` and the workflow both do it with a `Runner`."""

import inspect
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from composcope.analyses.geometry import View, view_trials
from composcope.core.probe import Protocol, Trial
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample
from composcope.core.screening import Screening, screen
from composcope.core.training import run_trials
from composcope.registry.analyses import Analysis
from composcope.util.loading import load


class Probes:
    """The `trials` of one protocol, and the rows that they were fitted and are scored on."""

    def __init__(self, sample: Sample | None, protocol: Protocol, trials: Sequence[Trial]) -> None:
        self.sample = sample
        self.protocol = protocol
        self.trials = trials

    @cached_property
    def views(self) -> list[View]:
        assert self.sample
        return view_trials(self.sample, self.trials, self.protocol.scoring)


class Runner:
    """Gives each analysis the rows that it is declared to need, and the settings that it names.

    The `settings` may hold more than an analysis takes. What several analyses need is made once.
    """

    def __init__(self, sample: Sample, settings: Mapping[str, Any]) -> None:
        self._sample = sample
        self._settings = dict(settings)
        if settings.get("batch"):
            self._settings["targets"] = sample.space.target_names(settings)

    def fit_probes(self, protocol: Protocol) -> Probes:
        """Fit a protocol's probes. There are none for the text probe without a text tower."""
        rows = self._rows_for(protocol)
        text_embeddings = self._settings.get("text_embeddings")
        if text_embeddings == {}:
            return Probes(rows, protocol, [])
        return Probes(rows, protocol, run_trials(rows, protocol, text_embeddings))

    def stored_probes(self, protocol: Protocol, trials: Sequence[Trial]) -> Probes:
        """Take the trials of an earlier `fit_probes`."""
        return Probes(self._rows_for(protocol), protocol, trials)

    def run(self, analysis: Analysis, probes: Probes | None = None, **inputs: Any) -> Results:
        """Run one analysis. Further `inputs`, such as the verdict, count as settings."""
        if analysis.needs == "sample":
            return self._on_rows(analysis, inputs)
        assert probes is not None
        if not probes.trials:
            return Results()
        splits = probes.trials if analysis.needs == "trials" else probes.views
        results: Results = load(analysis.run)(
            probes.sample, splits, **self._named(analysis, inputs)
        )
        return results.labelled(probe=probes.protocol.probe, scoring=probes.protocol.scoring)

    def _on_rows(self, analysis: Analysis, inputs: Mapping[str, Any]) -> Results:
        rows: Sample | None = self._screening.evidence if analysis.screened else self._sample
        if rows is not None and not analysis.takes_blanks:
            rows = rows.complete
        if rows is None:
            return note(
                f"The analysis {analysis.name!r} is left out, as too few rows have every label"
            )
        arguments = self._named(analysis, inputs)
        if "screening" in _parameters(analysis):
            has_all_rows = analysis.takes_blanks or not self._sample.has_blanks
            arguments["screening"] = self._screening if has_all_rows else screen(rows)
        results: Results = load(analysis.run)(rows, **arguments)

        # Examples are numbered among the rows that the analysis got, and must be among all.
        for table in results.tables.values():
            if "row" in table:
                table["row"] = rows.places[table["row"].to_numpy(int)]
        # A report has one verdict or one binding analysis, so these warnings are given once.
        if analysis.screened and not analysis.optional:
            return combine([results, Results({}, self._screening.warnings())])
        return results

    @cached_property
    def _screening(self) -> Screening:
        return screen(self._sample, self._settings.get("objects"))

    def _rows_for(self, protocol: Protocol) -> Sample | None:
        complete = self._sample.complete
        if complete is not None and protocol.normalises:
            return complete.normalised()
        return complete

    def _named(self, analysis: Analysis, inputs: Mapping[str, Any]) -> dict[str, Any]:
        available = {**self._settings, **inputs}
        return {name: available[name] for name in _parameters(analysis) if name in available}


def _parameters(analysis: Analysis) -> list[str]:
    return list(inspect.signature(load(analysis.run)).parameters)
