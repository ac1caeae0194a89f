"""Give a declared analysis what it needs."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from composcope.declarations.analyses import Analysis
from composcope.declarations.entries import load
from composcope.evaluation.sample import Sample
from composcope.evaluation.views import View, view_trials
from composcope.probes.trials import Protocol, Trial
from composcope.results import Results


class Evaluation:
    """A sample with the probes of one protocol."""

    def __init__(self, sample: Sample, protocol: Protocol, trials: Sequence[Trial]) -> None:
        self.sample, self.protocol, self.trials = sample, protocol, trials

    @cached_property
    def views(self) -> list[View]:
        return view_trials(self.sample, self.trials, self.protocol.scoring)

    def measure(self, analysis: Analysis, **settings: Any) -> Results:
        # A model without a text tower has no trials for the text probe, and so no rows.
        if not self.trials:
            return Results()
        splits = self.trials if analysis.needs == "trials" else self.views
        results: Results = load(analysis.run)(self.sample, splits, **settings)
        return results.labelled(probe=self.protocol.probe, scoring=self.protocol.scoring)
