"""Give a declared analysis what it needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from composcope.common.results import Results, combine, note
from composcope.declarations.analyses import Analysis
from composcope.declarations.entries import load
from composcope.evaluation.sample import Sample
from composcope.evaluation.screening.screen import screen
from composcope.evaluation.views import View, view_trials
from composcope.probes.trials import Protocol, Trial


def measure(analysis: Analysis, sample: Sample, **settings: Any) -> Results:
    """An analysis that needs only the sample. Most can use only the rows that have every label."""
    usable: Sample | None = sample
    remarks = Results()
    if analysis.screened:
        screening = screen(sample, settings.get("objects"))
        usable = screening.evidence
        # The report has one verdict or one binding analysis, so these are said once.
        remarks = Results() if analysis.optional else screening.remarks()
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
