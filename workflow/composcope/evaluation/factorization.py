"""How much of the embeddings is a sum of concept factors."""

from collections.abc import Sequence

import numpy as np

from composcope.common.results import Results
from composcope.concepts.design import means_by
from composcope.concepts.splits import testable
from composcope.evaluation.protocol import as_fold, combinations_needed
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Score, metric_results
from composcope.evaluation.views import View, is_identified, measured_rows


def measure_factorization(
    sample: Sample, views: Sequence[View], targets: Sequence[str] | None = None
) -> Results:
    too_small = views[0].fit is None and is_identified(sample)
    scores: list[list[Score]] = []
    for index, view in enumerate(views):
        found = _r2_scores(sample, view, sample.space.targets(targets))
        # Over all combinations every fold would give the same figure, and a false interval.
        if too_small and (index == 0 or view.split.shuffled):
            fit = as_fold(sample, view.split)[0].fit_means()
            found["r2_raw", ""] = fit.adjust(fit.r2_raw())
        if sample.has_repeats:
            found["variance_within", ""] = _variance_within(sample, view)
        scores.append([(metric, concept, value) for (metric, concept), value in found.items()])
    tables = metric_results([view.split for view in views], scores).tables
    return Results(tables, [_too_small_warning(sample)] if too_small else [])


def _r2_scores(sample: Sample, view: View, concepts: list[int]) -> dict[tuple[str, str], float]:
    keys = [(metric, "") for metric in ("r2_whitened", "r2_projected", "r2_raw", "r2_logit")]
    keys += [("r2_logit", sample.space.names[concept]) for concept in concepts]
    fit = view.fit
    if fit is None:
        return dict.fromkeys(keys, np.nan)
    logits = [fit.r2_logit(view.heads[concept]) for concept in concepts]
    values = [fit.r2_whitened(), fit.r2_projected(), fit.r2_raw(), float(np.mean(logits)), *logits]
    return dict(zip(keys, map(fit.adjust, values) if view.held_out else values, strict=True))


def _variance_within(sample: Sample, view: View) -> float:
    if view.fit is None:
        return np.nan
    labelled, rows = measured_rows(sample, view.split, view.held_out)
    points = np.vstack([view.fit.in_span(block) for block, _ in labelled.blocks(rows)])
    index = np.unique_inverse(labelled.combination_of[rows])[1]
    within, variance = points - means_by(points, index)[index], points.var(axis=0).sum()
    return float((within**2).sum() / len(rows) / variance) if variance > 0 else np.nan


def _too_small_warning(sample: Sample) -> str:
    needed = combinations_needed(sample.space)
    remedy = "" if needed <= sample.space.grid_size else ": more than these values can form"
    return (
        f"{testable(sample.combinations).sum()} combinations are too few for the paper's R² and "
        f"cosines, which need {needed}{remedy}. Held-out scoring gives only r2_raw, over all "
        "combinations. Accuracy, pair transfer and parallelism do not need a large grid."
    ) + ("" if sample.has_repeats else " With so few rows, the chance levels are rough.")
