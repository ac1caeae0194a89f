"""How much of the embeddings is a sum of concept factors."""

from collections.abc import Sequence

import numpy as np

from composcope.concepts.splits import testable
from composcope.evaluation.protocol import combinations_needed
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import Score, metric_results
from composcope.evaluation.views import View, fit_means, is_identified
from composcope.results import Results


def measure_factorization(sample: Sample, views: Sequence[View]) -> Results:
    too_small = views[0].fit is None and is_identified(sample)
    scores = []
    for index, view in enumerate(views):
        own = _r2_scores(sample, view)
        # Over all combinations every fold would give the same figure, and a false interval.
        if too_small and (index == 0 or view.split.shuffled):
            everything, no_span = np.ones_like(view.measured), np.empty((sample.dimension, 0))
            fit = fit_means(
                sample.seen_by(view.split, None), view.split.labels, everything, no_span
            )
            own["r2_raw", ""] = fit.adjust(fit.r2_raw())
        if sample.has_repeats:
            own["variance_within", ""] = _variance_within(view.sample, view)
            if view.sample is not sample:
                view.sample.forget_means()
        rows: list[Score] = [(metric, concept, value) for (metric, concept), value in own.items()]
        scores.append(rows)
    tables = metric_results([view.split for view in views], scores).tables
    return Results(tables, [_too_small_warning(sample)] if too_small else [])


def _r2_scores(sample: Sample, view: View) -> dict[tuple[str, str], float]:
    keys = [(metric, "") for metric in ("r2_whitened", "r2_projected", "r2_raw", "r2_logit")]
    keys += [("r2_logit", name) for name in sample.space.names]
    fit = view.fit
    if fit is None:
        return dict.fromkeys(keys, np.nan)
    logits = [fit.r2_logit(head) for head in view.heads]
    values = [fit.r2_whitened(), fit.r2_projected(), fit.r2_raw(), float(np.mean(logits)), *logits]
    return dict(zip(keys, map(fit.adjust, values) if view.adjusted else values, strict=True))


def _variance_within(sample: Sample, view: View) -> float:
    if view.fit is None:
        return np.nan
    span, rows = view.fit.span, sample.rows_of(view.measured)
    total, squares = np.zeros(span.shape[1]), 0.0
    for block, _ in sample.blocks(rows):
        projected = block @ span
        total += projected.sum(axis=0)
        squares += float((projected**2).sum())
    of_means = sum(
        float(sample.images_each[indices] @ ((means @ span) ** 2).sum(axis=1))
        for means, indices in sample.mean_blocks(view.measured)
    )
    variance = squares - float(total @ total) / len(rows)
    return max(squares - of_means, 0) / variance if variance > 0 else np.nan


def _too_small_warning(sample: Sample) -> str:
    needed = combinations_needed(sample.space)
    remedy = (
        f"{needed} would do"
        if needed <= sample.space.grid_size
        else "so is this whole grid, unless it gets more concepts or values"
    )
    return (
        f"{testable(sample.combinations).sum()} combinations are too few for the paper's held-out "
        f"geometry; {remedy}. Of its figures, only r2_raw (over all combinations) is given. "
        "Accuracy, pair transfer and parallelism do not need a large grid."
    )
