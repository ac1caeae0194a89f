"""The probes, analyses and metrics. docs/architecture.md shows how to add one."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ProbeKind:
    """`fit` is None for a probe that is not trained. One that `streams` holds no rows."""

    label: str
    fit: str | None
    streams: bool = False
    minutes_per_gb: int = 30


PROBES = {
    "logistic": ProbeKind("logistic probe", "core.training:train_logistic"),
    "additive": ProbeKind("additive probe", "core.training:train_additive", streams=True),
    "lda": ProbeKind("linear discriminant", "core.training:train_lda", streams=True),
    "adam": ProbeKind("the paper's probe", "core.training:train_adam", minutes_per_gb=600),
    "text": ProbeKind("zero-shot prompts", None),
}
_SCORING_LABELS = {"held_out": "held-out scoring", "paper": "in-sample scoring"}
SCORINGS = tuple(_SCORING_LABELS)

# The readouts that the benchmark compares, by their names in its table.
READOUT_LABELS = {
    "logistic": "logistic probe",
    "reweighted": "reweighted logistic probe",
    "additive": "additive probe",
    "ideal_words": "ideal words",
    "geodesic": "geodesic sum",
    "crm": "compositional risk minimization",
    "text": "zero-shot prompts",
    "composcope": "repaired readout",
}


def evaluation_label(probe: object, scoring: object) -> str:
    return f"{PROBES[str(probe)].label}, {_SCORING_LABELS[str(scoring)]}"


@dataclass(frozen=True)
class Metric:
    """A row of metrics.csv. `bounds` are the least and the greatest value that it can have.

    `label` is its plain name, and `meaning` its definition for the report. A `headline` is in the
    report's tables, and in the command line's. `published` is the first paper's own figure on
    dSprites (arXiv 2602.24264, read to about 0.02), shown only as a labelled reference.
    """

    name: str
    label: str
    better: Literal["higher", "lower", "neither"] = "higher"
    bounds: tuple[float | None, float | None] = (0, 1)
    headline: bool = True
    published: str | None = None
    meaning: str = ""


@dataclass(frozen=True)
class Analysis:
    """`run` returns `Results`. What it `needs` decides its first arguments:

    - "trials": the sample, and each split with its probe. It runs for each evaluation.
    - "views": the sample, and each split with its additive fit. It runs for each evaluation.
    - "sample": the embeddings with their labels. It runs once for each model.
    - "nothing": it makes its own data, and its first table gets a folder of its own.

    Its other arguments are settings: the `params` of its rule, or those of `audit()`.
    An `optional` analysis runs only if `experiments` names it, and one that `repairs` only
    if `repair` is on. Unless it `takes_blanks`, it gets only the rows that have every label.
    A `screened` one gets them as `screening.screen` leaves them, and not as they are.
    A data set of `scenes`, which has `objects`, gets the analyses for scenes and no others.
    One that `needs_batch` runs only if the user has named a batch.
    """

    name: str
    run: str
    needs: Literal["trials", "views", "sample", "nothing"]
    metrics: tuple[Metric, ...] = ()
    tables: tuple[str, ...] = ()
    charts: str | None = None
    optional: bool = False
    repairs: bool = False
    takes_blanks: bool = False
    screened: bool = False
    scenes: bool = False
    needs_batch: bool = False


# An adjusted R² can fall below 0.
_R2 = (None, 1)

ANALYSES = (
    Analysis(
        "pairs",
        "analyses.pairs:measure_pairs",
        "sample",
        metrics=(
            Metric(
                "pair_transfer",
                "pair transfer",
                meaning="How well concepts are read in pairs of values that the probe never saw "
                "together. 0 is chance, and 1 is always right.",
            ),
            Metric(
                "pair_transfer_seen",
                "score on seen pairs",
                meaning="The same probe's score on new rows of pairs that training did show. "
                "Noise alone makes it the higher of the two, so only a larger gap is a failure to "
                "compose.",
            ),
            Metric(
                "pair_transfer_logistic",
                "pair transfer, logistic probe",
                meaning="Pair transfer with an ordinary logistic probe, which learns which values "
                "tend to occur together.",
            ),
            Metric(
                "parallelism",
                "parallelism",
                meaning="The share of a concept's effect that stays the same whatever another "
                "concept's value. 1 is a perfect sum.",
            ),
        ),
        tables=("outcomes", "pairs", "cells", "weakest_pairs", "pair_examples"),
        charts="report.figures.verdict:verdict_charts",
        takes_blanks=True,
        screened=True,
    ),
    Analysis(
        "accuracy",
        "analyses.accuracy:measure_accuracy",
        "trials",
        metrics=(
            Metric(
                "accuracy",
                "accuracy",
                meaning="How often a concept is read rightly, in combinations of values that the "
                "probe never saw.",
            ),
            Metric("accuracy_joint", "accuracy on all concepts at once", headline=False),
            Metric(
                "accuracy_balanced",
                "balanced accuracy",
                headline=False,
                meaning="Accuracy with every held-out combination weighted equally.",
            ),
            Metric("error", "mean absolute error", "lower", (0, None), headline=False),
        ),
        tables=("evaluations",),
    ),
    Analysis(
        "factorization",
        "analyses.geometry:measure_factorization",
        "views",
        metrics=(
            Metric(
                "r2_whitened",
                "whitened R²",
                bounds=_R2,
                published="0.40 to 0.43",
                meaning="The share of the variance that a sum of one vector per concept explains, "
                "within the directions that the probes use, each weighted alike.",
            ),
            Metric(
                "r2_logit",
                "logit R²",
                bounds=_R2,
                meaning="The share of the variance of the probes' scores that such a sum explains.",
            ),
            Metric(
                "r2_raw",
                "raw R²",
                bounds=_R2,
                meaning="The share of the embeddings' whole variance that such a sum explains.",
            ),
            Metric("r2_projected", "projected R²", bounds=_R2, headline=False),
            Metric("variance_within", "variance within combinations", "lower", headline=False),
        ),
        charts="report.figures.scores:r2_charts",
    ),
    Analysis(
        "orthogonality",
        "analyses.geometry:measure_orthogonality",
        "views",
        metrics=(
            Metric(
                "cosine_within",
                "cosine within a concept",
                "neither",
                published="about 0.53",
                meaning="The mean absolute cosine between the vectors of one concept's values.",
            ),
            Metric(
                "cosine_across",
                "cosine across concepts",
                "lower",
                published="0.09 to 0.12",
                meaning="The mean absolute cosine between different concepts' vectors. 0 is "
                "orthogonal, but noise is nearly so too.",
            ),
            Metric("cosine_difference", "cosine of difference vectors", "lower", headline=False),
        ),
        tables=("cosines", "angles"),
        charts="report.figures.scores:cosine_charts",
    ),
    Analysis(
        "rank",
        "analyses.geometry:measure_rank",
        "views",
        metrics=(Metric("rank95", "dimensions used", "lower", (0, None), headline=False),),
        tables=("spectra", "components"),
        charts="report.figures.factors:factor_charts",
    ),
    Analysis(
        "held_out",
        "analyses.held_out:measure_held_out_values",
        "sample",
        tables=("held_out_values",),
        screened=True,
    ),
    Analysis(
        "new_batch",
        "repair.batches.study:measure_new_batch",
        "sample",
        metrics=(
            Metric(
                "new_batch",
                "accuracy in a new batch",
                meaning="The share of rows that are read rightly in a batch that training lacks, "
                "with every class weighing the same. The readout may adapt to the batch's rows, "
                "without their labels.",
            ),
        ),
        tables=("new_batch", "new_batch_cells", "new_batch_margins"),
        charts="report.figures.batches:batch_charts",
        takes_blanks=True,
        screened=True,
        needs_batch=True,
    ),
    Analysis(
        "benchmark",
        "repair.study:measure_repair",
        "sample",
        tables=(
            "benchmark",
            "benchmark_by_concept",
            "benchmark_cells",
            "benchmark_gains",
            "benchmark_tasks",
            "editing",
            "edit_examples",
            "erasure",
            "forecast",
            "untrained_values",
        ),
        charts="report.figures.verdict:repair_charts",
        repairs=True,
    ),
    Analysis(
        "desiderata",
        "analyses.desiderata:measure_desiderata",
        "sample",
        tables=("desiderata", "synthesis", "supports", "headroom"),
        charts="report.figures.generalization:desiderata_charts",
        optional=True,
    ),
    Analysis(
        "interactions",
        "analyses.interactions:measure_interactions",
        "sample",
        tables=("interactions", "worst_combinations"),
        charts="report.figures.generalization:interaction_charts",
        screened=True,
        optional=True,
    ),
    Analysis(
        "shapes",
        "analyses.shapes:measure_shapes",
        "sample",
        tables=("shapes", "shape_points"),
        charts="report.figures.factors:shape_charts",
        optional=True,
    ),
    Analysis(
        "retrieval",
        "analyses.retrieval:measure_retrieval",
        "sample",
        tables=("retrieval",),
        charts="report.figures.generalization:retrieval_charts",
        optional=True,
    ),
    Analysis(
        "binding",
        "analyses.binding:measure_binding",
        "sample",
        metrics=(
            Metric(
                "binding",
                "binding",
                bounds=(-1, 1),
                meaning="How well a scene is told from its swap, in which the two objects have "
                "exchanged a value. 0 is chance, and 1 is always right.",
            ),
            Metric(
                "binding_unseen",
                "binding of new objects",
                bounds=(-1, 1),
                meaning="The same for objects that training never showed, by a sum of one vector "
                "for each value in each slot. It misses codes that multiply.",
            ),
            Metric(
                "binding_text",
                "binding by captions",
                bounds=(-1, 1),
                meaning="How often a scene is nearer to its own caption than to its swap's, on "
                "the same scale.",
            ),
            Metric(
                "binding_text_mapped",
                "binding by mapped captions",
                bounds=(-1, 1),
                meaning="The same after a linear map of the captions, fitted on other scenes.",
            ),
            Metric(
                "r2_concepts",
                "R² of concepts",
                bounds=_R2,
                meaning="The share of the variance that one vector for each value explains.",
            ),
            Metric(
                "r2_objects",
                "R² of objects",
                bounds=_R2,
                meaning="The share of the variance that one vector for each object explains.",
            ),
        ),
        tables=("pairs", "swap_example"),
        charts="report.figures.verdict:binding_charts",
        screened=True,
        scenes=True,
    ),
    Analysis(
        "theory",
        "papers.theory:run",
        "nothing",
        tables=("theory/claims",),
        charts="report.figures.papers:theory_charts",
        optional=True,
    ),
    Analysis(
        "circles",
        "papers.circles:run",
        "nothing",
        tables=("signatures/circles",),
        charts="report.figures.papers:circle_charts",
        optional=True,
    ),
    Analysis(
        "table1",
        "papers.table1:run",
        "nothing",
        tables=("signatures/table1",),
        charts="report.figures.papers:table1_charts",
        optional=True,
    ),
    Analysis(
        "signature_claims",
        "papers.signature_claims:run",
        "nothing",
        tables=("signatures/claims",),
        charts="report.figures.papers:claim_charts",
        optional=True,
    ),
)

BY_NAME = {analysis.name: analysis for analysis in ANALYSES}
METRICS = {metric.name: metric for analysis in ANALYSES for metric in analysis.metrics}
# Where there is a batch, its figure is the one that the user asked for, so it comes first.
HEADLINES = tuple(
    dict.fromkeys(["new_batch", *(name for name, metric in METRICS.items() if metric.headline)])
)
EXPERIMENTS = tuple(analysis.name for analysis in ANALYSES if analysis.optional)
EXPERIMENTS_ON_DATA = tuple(name for name in EXPERIMENTS if BY_NAME[name].needs != "nothing")
# The workflow makes these with the repair, and `audit` only on request.
WITH_THE_REPAIR = {"editing": ("editing", "edit_examples"), "erasure": ("erasure",)}
ON_REQUEST = {name: BY_NAME[name].tables for name in EXPERIMENTS_ON_DATA} | WITH_THE_REPAIR
BY_DEFAULT = ("interactions",)


def chosen(
    needs: tuple[str, ...],
    experiments: tuple[str, ...] | list[str],
    repair: bool = False,
    scenes: bool = False,
    batch: bool = False,
) -> list[Analysis]:
    """Return the analyses with these needs that a run with these `experiments` makes."""
    return [
        analysis
        for analysis in ANALYSES
        if analysis.needs in needs
        and analysis.scenes == scenes
        and (not analysis.optional or analysis.name in experiments)
        and (repair or not analysis.repairs)
        and (batch or not analysis.needs_batch)
    ]
