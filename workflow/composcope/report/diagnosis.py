"""The facts about each model that the findings put into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

SIGNIFICANCE = 0.05
TRANSFER_GOAL = 0.95
_NOTABLE_SHARE = 0.001


class Scores:
    """One data set's metrics and differences, for whole models, under held-out scoring.

    `held_out` is the evaluation used: the main one if it is held-out, or else the first that is.
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self.models = tables["models"][tables["models"]["layer"].isna()]
        evaluations = tables["evaluations"].sort_values("main", ascending=False, kind="stable")
        main = evaluations.iloc[0]
        usable = evaluations[
            (evaluations["scoring"] == "held_out")
            & (evaluations["main"] | (evaluations["probe"] != "text"))
        ]
        self.held_out = usable.iloc[0] if len(usable) else None

        def indexed(name: str, keys: list[str]) -> dict[tuple[str, ...], tuple[float, ...]]:
            found: dict[tuple[str, ...], tuple[float, ...]] = {}
            # Metrics that need no evaluation are listed under the main one, and stay.
            for each in (main, main if self.held_out is None else self.held_out):
                table = tables[name]
                rows = table[
                    (table["probe"] == each["probe"]) & (table["scoring"] == each["scoring"])
                ]
                figures = rows.reindex(columns=["value", "low", "high", "chance"]).to_numpy(float)
                found |= dict(
                    zip(map(tuple, rows[keys].to_numpy()), map(tuple, figures), strict=True)
                )
            return found

        self._metrics = indexed("metrics", ["model", "metric", "concept"])
        self._differences = indexed("differences", ["model", "other", "metric"])
        measured = any(
            np.isfinite(self.value(model, "pair_transfer")) for model in self.models["model"]
        )
        self.ranked_by = "pair_transfer" if measured else "accuracy_balanced"

    def value(self, model: str, metric: str, concept: str = "") -> float:
        return self._metrics.get((model, metric, concept), (np.nan,))[0]

    def chance(self, model: str, metric: str, concept: str) -> float:
        return self._metrics[model, metric, concept][-1]

    def shown(self, model: str, metric: str) -> str:
        value, low, high, _ = self._metrics[model, metric, ""]
        return f"{value:.2f}" + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})")

    def is_ahead(self, model: str, other: str, metric: str) -> bool:
        """Whether the paired difference is significant, allowing for the number of comparisons."""
        return bool(self._differences.get((model, other, metric), (np.nan, np.nan))[1] > 0)

    def ranking(self) -> list[str]:
        def merit(model: str) -> list[float]:
            values = [self.value(model, metric) for metric in (self.ranked_by, "parallelism")]
            return [-round(value, 6) if np.isfinite(value) else 1.0 for value in values]

        return sorted(self.models["model"], key=merit)


class Reading(NamedTuple):
    concept: str
    accuracy: float
    guessing: float

    @property
    def above_chance(self) -> float:
        return (self.accuracy - self.guessing) / (1 - self.guessing)


class Entry(NamedTuple):
    """How well `concept` is read in new pairs with `other`, by each of the two probes."""

    concept: str
    other: str
    additive: float
    logistic: float


class Example(NamedTuple):
    label: str
    other_label: str
    recall: float


class Interaction(NamedTuple):
    concept: str
    other: str
    share: float
    p: float


class Coverage(NamedTuple):
    """The least share of the combinations that reached the goal; or else the most that was
    tried."""

    reached: bool
    share: float
    worst: float


@dataclass(frozen=True)
class Diagnosis:
    """`breaks` is the additive probe's lowest entry, and `shortcut` the logistic probe's."""

    model: str
    control: bool
    hardest: Reading
    not_encoded: list[str]
    breaks: Entry | None
    shortcut: Entry | None
    example: Example | None
    interactions_tested: bool
    interaction: Interaction | None
    coverage: Coverage | None


def diagnose(tables: Mapping[str, pd.DataFrame], scores: Scores, model: str) -> Diagnosis:
    def own(name: str) -> pd.DataFrame:
        table = tables.get(name, pd.DataFrame({"model": []}))
        return table[table["model"] == model]

    sizes = tables["counts"].groupby("concept", sort=False).size()
    readings = [
        Reading(str(concept), scores.value(model, "accuracy_balanced", str(concept)), 1 / size)
        for concept, size in sizes.items()
    ]
    # Of concepts that are read equally well, the one that carries over worst is the weakest.
    hardest = min(
        readings,
        key=lambda each: (
            round(each.above_chance, 6),
            scores.value(model, "pair_transfer", each.concept),
        ),
    )
    entries, weakest = _entries(own("pairs")), own("weakest_pairs")
    breaks = min(entries, key=lambda each: each.additive, default=None)
    examples = (
        [
            Example(*row)
            for row in weakest.loc[
                (weakest["concept"] == breaks.concept) & (weakest["other"] == breaks.other),
                ["label", "other_label", "recall"],
            ].to_numpy()
        ]
        if breaks
        else []
    )
    interactions = own("interactions")
    return Diagnosis(
        model,
        bool(own("models")["control"].iloc[0]),
        hardest,
        weakest.loc[~weakest["encoded"].astype(bool), "concept"].tolist(),
        breaks,
        min(entries, key=lambda each: each.logistic, default=None),
        examples[0] if examples else None,
        len(interactions) > 0 and bool(interactions["p"].notna().any()),
        _interaction(interactions),
        _coverage(own("desiderata")),
    )


def _entries(pairs: pd.DataFrame) -> list[Entry]:
    additive, logistic = (
        pairs[pairs["metric"] == metric] for metric in ("pair_transfer", "pair_transfer_logistic")
    )
    both = additive.merge(logistic, on=["concept", "other"])
    return [Entry(*row) for row in both[["concept", "other", "value_x", "value_y"]].to_numpy()]


def _interaction(table: pd.DataFrame) -> Interaction | None:
    if table.empty:
        return None
    named = table[(table["p"] < SIGNIFICANCE) & (table["share"] >= _NOTABLE_SHARE)]
    rows = named.sort_values("share")[list(Interaction._fields)].to_numpy()
    return Interaction(*rows[-1]) if len(rows) else None


def _coverage(table: pd.DataFrame) -> Coverage | None:
    if (
        table.empty
        or (drawn := table[(table["metric"] == "transfer_worst") & table["random"]]).empty
    ):
        return None
    drawn = drawn.sort_values("coverage", ascending=False)
    # The goal must hold at every greater coverage too.
    enough = drawn[drawn["value"].cummin() >= TRANSFER_GOAL]
    row = enough.iloc[-1] if len(enough) else drawn.iloc[0]
    return Coverage(len(enough) > 0, row["coverage"], row["value"])
