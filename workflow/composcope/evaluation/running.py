"""Give a declared analysis what it needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np

from composcope.common.results import Results, note
from composcope.concepts.space import BLANK
from composcope.declarations.analyses import Analysis
from composcope.declarations.entries import load
from composcope.evaluation.sample import Sample
from composcope.evaluation.views import View, view_trials
from composcope.probes.trials import Protocol, Trial


def measure(analysis: Analysis, sample: Sample, **settings: Any) -> Results:
    """An analysis that needs only the sample. Most can use only the rows that have every label."""
    usable = sample if analysis.takes_blanks else sample.complete
    if usable is None:
        return note(f"The analysis {analysis.name!r} is left out, as too few rows have every label")
    results: Results = load(analysis.run)(usable, **settings)
    if usable is not sample:
        complete = np.flatnonzero((sample.codes != BLANK).all(axis=1))
        for table in results.tables.values():
            if "row" in table:
                table["row"] = complete[table["row"].to_numpy(int)]
    return results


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
