"""Which points each scoring measures, and in which span."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from composcope.common.arrays import Floats, Integers
from composcope.common.parallel import in_parallel
from composcope.concepts.design import design_rank, full_rank
from composcope.concepts.splits import Split
from composcope.evaluation.protocol import as_fold, geometry_folds
from composcope.evaluation.sample import Sample
from composcope.geometry.additive import AdditiveFit, probe_span
from composcope.probes.trials import Trial


@dataclass(frozen=True)
class View:
    """One trial as the geometry sees it. `fit` is None where the data are too few to measure."""

    split: Split
    heads: list[Floats]
    held_out: bool
    fit: AdditiveFit | None

    @property
    def factors(self) -> list[Floats] | None:
        """Each concept's factors in the span, if the measured combinations identify them."""
        return self.fit.factors_in_span() if self.fit and self.fit.identified else None


def is_identified(sample: Sample) -> bool:
    return design_rank(sample.combinations, sample.space.sizes) == full_rank(sample.space.sizes)


def measured_rows(sample: Sample, split: Split, held_out: bool) -> tuple[Sample, Integers]:
    """The sample under the split's labels, and the rows whose geometry is measured."""
    labelled, fold = as_fold(sample, split)
    return labelled, np.flatnonzero(fold.test) if held_out else np.arange(sample.count)


def view_trials(sample: Sample, trials: Sequence[Trial], scoring: str) -> list[View]:
    held_out = scoring == "held_out"
    too_small = held_out and geometry_folds(sample.space, sample.combinations) < 2
    measurable = is_identified(sample) and not too_small

    def view(trial: Trial) -> View:
        heads, fit = (trial.probe.centred() if held_out else trial.probe).heads, None
        if measurable:
            (labelled, rows), span = measured_rows(sample, trial.split, held_out), probe_span(heads)
            if held_out:
                fit = labelled.fit_means(rows, span)
            else:
                fit = AdditiveFit(labelled.moments_of(labelled.blocks(), span))
        return View(trial.split, heads, held_out, fit)

    return [*in_parallel(view, trials, "Geometry", 2 * sample.count * sample.dimension)]
