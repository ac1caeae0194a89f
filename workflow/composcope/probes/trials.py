"""What is stored of an evaluation: its protocol, and each split with its probe."""

from dataclasses import dataclass
from numbers import Integral, Real

from composcope.common.messages import unknown
from composcope.concepts.splits import Split
from composcope.declarations.probes import PROBES, SCORINGS
from composcope.probes.probe import Probe


@dataclass(frozen=True)
class Protocol:
    probe: str = "logistic"
    scoring: str = "held_out"
    folds: int = 5
    shuffles: int = 5
    seed: int = 0
    train_share: float = 0.9

    def __post_init__(self) -> None:
        if self.probe not in PROBES:
            raise unknown("probe", self.probe, PROBES)
        if self.scoring not in SCORINGS:
            raise unknown("scoring", self.scoring, SCORINGS)
        for name, least in (("folds", 2), ("shuffles", 0), ("seed", 0)):
            value = getattr(self, name)
            if not isinstance(value, Integral) or int(value) < least:
                raise ValueError(f"{name} must be a whole number from {least}, not {value!r}.")
        if not (isinstance(self.train_share, Real) and 0 < self.train_share < 1):
            raise ValueError(f"train_share must lie between 0 and 1, unlike {self.train_share!r}.")

    @property
    def normalises(self) -> bool:
        """Whether the embeddings are scaled to unit length first, as zero-shot models expect."""
        return self.probe == "text"


@dataclass(frozen=True)
class Trial:
    """A split, and the probe that was fitted on its training combinations."""

    split: Split
    probe: Probe
