"""The probes, which read concepts from embeddings, and the ways to score them."""

from dataclasses import dataclass


@dataclass(frozen=True)
class ProbeKind:
    """`fit` is None for a probe that is not trained. One that `streams` holds no rows."""

    fit: str | None
    streams: bool = False
    minutes_per_gb: int = 30


PROBES = {
    "logistic": ProbeKind("evaluation.training:train_logistic"),
    "additive": ProbeKind("evaluation.training:train_additive", streams=True),
    "lda": ProbeKind("evaluation.training:train_lda", streams=True),
    "adam": ProbeKind("evaluation.training:train_adam", minutes_per_gb=600),
    "text": ProbeKind(None),
}
SCORINGS = ("held_out", "paper")
