"""The facts about one model that the findings put into words. All are read off the tables."""

from dataclasses import dataclass, fields
from typing import Any, NamedTuple

import numpy as np

from composcope.analyses.outcomes import Outcome
from composcope.report.scores import Scores
from composcope.report.wording import Row, Tables, rows_of

# These choose the words of the report, and change no figure. They are conventions.
SIGNIFICANCE = 0.05
TRANSFER_GOAL = 0.95
_NOTABLE_SHARE = 0.001
# A number is missed narrowly if a miss is under this share of the size of a guess's miss.
_NARROW = 0.5


class Cell(NamedTuple):
    """A pair of values with `n` rows, and their recall when it is held out and when it is not."""

    label: str
    other_label: str
    n: int
    recall: float
    recall_seen: float


@dataclass(frozen=True)
class Target:
    """A target's outcome, with its row of `weakest_pairs`: its figures across the `other` concept.

    The shares are those of the rows that are read rightly, with every pair of values weighing the
    same. `worst_cell` is given only if its fall is significant.
    """

    concept: str
    outcome: Outcome
    other: str = ""
    pair_transfer: float = np.nan
    share_new: float = np.nan
    share_seen: float = np.nan
    share_chance: float = np.nan
    fall: float = np.nan
    fall_by_noise: float = np.nan
    fall_by_embedding: float = np.nan
    error: float = np.nan
    error_chance: float = np.nan
    chosen: bool = False
    worst_cell: Cell | None = None

    @classmethod
    def of(cls, outcome: Row, weakest: Row | None) -> "Target":
        known: dict[str, Any] = {"concept": outcome["concept"]}
        if weakest is not None:
            known |= {each.name: weakest[each.name] for each in fields(cls) if each.name in weakest}
            if weakest["named"]:
                known["worst_cell"] = Cell(*(weakest[name] for name in Cell._fields))
        return cls(outcome=Outcome(outcome["outcome"]), **known)

    @property
    def is_missed_narrowly(self) -> bool:
        """Whether it is a number that is often read wrongly, but seldom far off."""
        if self.outcome in (Outcome.CARRIES_OVER, Outcome.UNKNOWN) or not self.share_new < 1:
            return False
        size_of_a_miss = self.error / (1 - self.share_new)
        return bool(size_of_a_miss * (1 - self.share_chance) < _NARROW * self.error_chance)


class Accuracy(NamedTuple):
    """A concept's balanced accuracy, beside that of guessing and of its commonest value."""

    concept: str
    accuracy: float
    guessing: float
    commonest: float

    @property
    def above_chance(self) -> float:
        return (self.accuracy - self.commonest) / (1 - self.commonest)


class Interaction(NamedTuple):
    concept: str
    other: str
    share: float
    p: float


class Coverage(NamedTuple):
    """The least `share` of the combinations that reached the goal, or the most that was tried."""

    reached: bool
    share: float
    worst: float


@dataclass(frozen=True)
class Diagnosis:
    """Its `targets` are in order, from the worst to the best."""

    model: str
    items: str
    control: bool
    targets: list[Target]
    hardest: Accuracy | None
    interactions_tested: bool
    interaction: Interaction | None
    coverage: Coverage | None

    def with_outcome(self, *outcomes: Outcome) -> list[Target]:
        return [target for target in self.targets if target.outcome in outcomes]

    @property
    def unreadable(self) -> list[str]:
        return [target.concept for target in self.with_outcome(Outcome.UNREADABLE)]

    @property
    def named(self) -> Target | None:
        """The target whose pair the verdict names, and which the pictures and the repair follow."""
        return next((target for target in self.targets if target.chosen), None)


def diagnose(tables: Tables, scores: Scores, model: str) -> Diagnosis:
    weakest = {row["concept"]: row for row in rows_of(tables, "weakest_pairs", model)}
    targets = [
        Target.of(row, weakest.get(row["concept"])) for row in rows_of(tables, "outcomes", model)
    ]
    targets.sort(
        key=lambda each: (each.outcome.rank, not each.chosen, round(each.pair_transfer, 6))
    )
    readable = [each.concept for each in targets if each.outcome != Outcome.UNREADABLE]
    interactions = [
        row
        for row in rows_of(tables, "interactions", model)
        if row["concept"] in scores.targets or row["other"] in scores.targets
    ]
    return Diagnosis(
        model=model,
        items=scores.items,
        control=scores.is_control(model),
        targets=targets,
        hardest=_hardest(tables, scores, model, readable),
        interactions_tested=any(np.isfinite(row["p"]) for row in interactions),
        interaction=_largest_interaction(interactions),
        coverage=_coverage(rows_of(tables, "desiderata", model)),
    )


def _hardest(tables: Tables, scores: Scores, model: str, concepts: list[str]) -> Accuracy | None:
    """Return the concept whose accuracy in held-out combinations is least above chance."""
    accuracies = []
    for concept in scores.targets:
        # Balanced accuracy counts each combination once, so the commonest value is in most of them.
        counts = tables["counts"].loc[tables["counts"]["concept"] == concept, "combinations"]
        accuracy = scores.value(model, "accuracy_balanced", concept)
        if concept in concepts and np.isfinite(accuracy):
            commonest = counts.max() / counts.sum()
            accuracies.append(Accuracy(concept, accuracy, 1 / len(counts), commonest))

    def weakness(each: Accuracy) -> tuple[float, float]:
        """Of concepts that are read equally well, the one that carries over worst is weakest."""
        return round(each.above_chance, 6), scores.value(model, "pair_transfer", each.concept)

    return min(accuracies, key=weakness, default=None)


def _largest_interaction(rows: list[Row]) -> Interaction | None:
    clear = [row for row in rows if row["p"] < SIGNIFICANCE and row["share"] >= _NOTABLE_SHARE]
    if not clear:
        return None
    largest = max(clear, key=lambda row: row["share"])
    return Interaction(*(largest[name] for name in Interaction._fields))


def _coverage(rows: list[Row]) -> Coverage | None:
    drawn = [row for row in rows if row["metric"] == "transfer_worst" and row["random"]]
    if not drawn:
        return None
    drawn.sort(key=lambda row: -row["coverage"])
    # The goal must hold at every greater coverage too.
    least = None
    for row in drawn:
        if row["value"] < TRANSFER_GOAL:
            break
        if row["value"] >= TRANSFER_GOAL:
            least = row
    row = least or drawn[0]
    return Coverage(least is not None, row["coverage"], row["value"])
