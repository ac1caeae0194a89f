"""Which points each scoring measures, and in which span."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import design_rank, full_rank
from composcope.concepts.splits import Split
from composcope.evaluation.protocol import geometry_folds
from composcope.evaluation.sample import Sample
from composcope.geometry.additive import AdditiveFit, fit_additive, probe_span
from composcope.probes.trials import Trial


@dataclass(frozen=True)
class View:
    """One trial as the geometry sees it. `fit` is None where the data are too few to measure."""

    sample: Sample
    split: Split
    heads: list[Floats]
    measured: Mask
    adjusted: bool
    fit: AdditiveFit | None

    @property
    def factors(self) -> list[Floats] | None:
        """Each concept's factors in the span, if the measured combinations identify them."""
        return self.fit.factors_in_span() if self.fit and self.fit.identified else None


def is_identified(sample: Sample) -> bool:
    return design_rank(sample.combinations, sample.space.sizes) == full_rank(sample.space.sizes)


def is_too_small(sample: Sample, scoring: str) -> bool:
    return scoring == "held_out" and geometry_folds(sample.space, sample.combinations) < 2


def fit_means(sample: Sample, labels: Integers, chosen: Mask, span: Floats) -> AdditiveFit:
    """The additive fit to the chosen combinations' mean embeddings."""
    blocks = ((block, labels[indices]) for block, indices in sample.mean_blocks(chosen))
    return fit_additive(blocks, sample.space.sizes, span)


def view_trials(sample: Sample, trials: Sequence[Trial], scoring: str) -> list[View]:
    measurable = is_identified(sample) and not is_too_small(sample, scoring)
    views = []
    for trial in trials:
        split, fit = trial.split, None
        if scoring == "paper":
            own = sample.seen_by(split, None)
            heads, measured = trial.probe.heads, np.ones_like(split.held_out)
            codes = split.labels[own.combination_of]
            if measurable:
                blocks = ((block, codes[rows]) for block, rows in own.blocks())
                fit = fit_additive(blocks, sample.space.sizes, probe_span(heads))
        else:
            own = sample.tested_in(split)
            heads, measured = trial.probe.centred().heads, split.held_out
            if measurable:
                fit = fit_means(own, split.labels, measured, probe_span(heads))
        views.append(View(own, split, heads, measured, scoring == "held_out", fit))
        if own is not sample:
            own.forget_means()
    return views
