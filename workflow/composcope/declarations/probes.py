"""The probes, which read concepts from embeddings, and the ways to score them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProbeKind:
    """`fit` is None for a probe that is not trained. One that `streams` holds no rows."""

    label: str
    fit: str | None
    streams: bool = False
    minutes_per_gb: int = 30


PROBES = {
    "logistic": ProbeKind("logistic probe", "evaluation.training:train_logistic"),
    "additive": ProbeKind("additive probe", "evaluation.training:train_additive", streams=True),
    "lda": ProbeKind("linear discriminant", "evaluation.training:train_lda", streams=True),
    "adam": ProbeKind("the paper's probe", "evaluation.training:train_adam", minutes_per_gb=600),
    "text": ProbeKind("zero-shot prompts", None),
}
_SCORING_LABELS = {"held_out": "held-out scoring", "paper": "in-sample scoring"}
SCORINGS = tuple(_SCORING_LABELS)

# The readouts that the benchmark compares, by their names in its table.
READOUT_LABELS = {
    "logistic": "logistic probe",
    "additive": "additive probe",
    "ideal_words": "ideal words",
    "geodesic": "geodesic sum",
    "crm": "compositional risk minimization",
    "text": "zero-shot prompts",
    "composcope": "repaired readout",
}


def evaluation_label(probe: object, scoring: object) -> str:
    return f"{PROBES[str(probe)].label}, {_SCORING_LABELS[str(scoring)]}"
