"""The facts about each model that the findings put into words."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from composcope.analyses.twins import is_clear
from composcope.core.results import has_scenes, item_name

# These choose the words of the report, and change no figure. They are conventions.
CARRIES_OVER = 0.9
SIGNIFICANCE = 0.05
TRANSFER_GOAL = 0.95
_NOTABLE_SHARE = 0.001


def rows_of(
    tables: Mapping[str, pd.DataFrame], name: str, model: str | None = None
) -> list[dict[Any, Any]]:
    """None if the table was not made."""
    table = tables.get(name, pd.DataFrame({"model": []}))
    return (table if model is None else table[table["model"] == model]).to_dict("records")


class Scores:
    """One data set's metrics and differences, for whole models, under held-out scoring.

    `held_out` is the evaluation used: the main one if it is held-out, or else the first that is.
    """

    def __init__(self, tables: Mapping[str, pd.DataFrame]) -> None:
        self.models = tables["models"][tables["models"]["layer"].isna()]
        self.items, self.concepts = item_name(tables), tables["counts"]["concept"].nunique()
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
            for evaluation in (main, main if self.held_out is None else self.held_out):
                table = tables[name]
                rows = table[
                    (table["probe"] == evaluation["probe"])
                    & (table["scoring"] == evaluation["scoring"])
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
        self.targets = [
            *dict.fromkeys(key[2] for key in self._metrics if key[1] == "pair_transfer" and key[2])
        ]
        self.ranked_by = "pair_transfer" if measured else "accuracy_balanced"
        self.ranked_by = "binding" if has_scenes(tables) else self.ranked_by

    def value(self, model: str, metric: str, concept: str = "") -> float:
        return self._metrics.get((model, metric, concept), (np.nan,))[0]

    def is_control(self, model: str) -> bool:
        return bool(self.models.loc[self.models["model"] == model, "control"].iloc[0])

    def interval(self, model: str, metric: str) -> tuple[float, ...]:
        return self._metrics.get((model, metric, ""), (np.nan,) * 4)[1:3]

    def chance(self, model: str, metric: str, concept: str) -> float:
        return self._metrics[model, metric, concept][-1]

    def shown(self, model: str, metric: str) -> str:
        value, low, high, _ = self._metrics.get((model, metric, ""), (np.nan,) * 4)
        return f"{value:.2f}" + ("" if np.isnan(low) else f" ({low:.2f} to {high:.2f})")

    def is_ahead(self, model: str, other: str, metric: str) -> bool:
        """Whether the paired difference is significant, allowing for the number of comparisons."""
        return bool(self._differences.get((model, other, metric), (np.nan, np.nan))[1] > 0)

    def ranking(self) -> list[str]:
        def merit(model: str) -> list[float]:
            values = [
                self.value(model, metric)
                for metric in (self.ranked_by, "parallelism", "binding_text")
            ]
            return [-round(value, 6) if np.isfinite(value) else 1.0 for value in values]

        return sorted(self.models["model"], key=merit)


class Reading(NamedTuple):
    concept: str
    accuracy: float
    guessing: float
    commonest: float

    @property
    def above_chance(self) -> float:
        return (self.accuracy - self.commonest) / (1 - self.commonest)


class Entry(NamedTuple):
    """How well `concept` is read across `other`: in new pairs by each of the two probes, and in
    seen pairs. `gap` is the paired fall from seen to new pairs. `excess` is the part of it that
    additive twins do not show, with its lower bound."""

    concept: str
    other: str
    additive: float
    logistic: float
    seen: float
    gap: float
    excess: float
    excess_low: float

    @property
    def fails_to_compose(self) -> bool:
        return is_clear(self.excess, self.excess_low)

    @property
    def closable(self) -> float:
        """The part of the gap that the twins show too, and that more rows would close."""
        return round(self.gap, 2) - round(min(max(self.excess, 0), self.gap), 2)

    @property
    def is_hard(self) -> bool:
        """Even in seen pairs."""
        return self.seen < CARRIES_OVER


class Example(NamedTuple):
    """A cell of `n` images, with their recall when it is held out, and when it is not."""

    label: str
    other_label: str
    n: int
    recall: float
    recall_seen: float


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
    """`breaks` is the entry that the verdict names, and `example` its worst cell. Of the encoded
    concepts' entries, `shortcut` is the logistic probe's lowest."""

    model: str
    items: str
    control: bool
    hardest: Reading | None
    not_encoded: list[str]
    breaks: Entry | None
    shortcut: Entry | None
    example: Example | None
    interactions_tested: bool
    interaction: Interaction | None
    coverage: Coverage | None

    @property
    def fails_to_compose(self) -> bool:
        return bool(self.breaks and self.breaks.fails_to_compose)

    @property
    def example_in_words(self) -> str | None:
        if not ((pair := self.breaks) and pair.fails_to_compose and (cell := self.example)):
            return None

        def count(recall: float) -> str:
            # A recall is a mean over folds, so it need not be a whole number of items.
            right = recall * cell.n
            return f"{'about ' * (round(right, 2) % 1 > 0)}{round(right):,} of {cell.n:,}"

        return (
            f"if training never shows {pair.concept} = {cell.label} with {pair.other} = "
            f"{cell.other_label}, {count(cell.recall)} such {self.items} get the right "
            f"{pair.concept}, against {count(cell.recall_seen)} if it does"
        )


def diagnose(tables: Mapping[str, pd.DataFrame], scores: Scores, model: str) -> Diagnosis:
    def own(name: str) -> pd.DataFrame:
        table = tables.get(name, pd.DataFrame({"model": []}))
        return table[table["model"] == model]

    weakest = own("weakest_pairs")
    not_encoded = weakest.loc[~weakest["encoded"].astype(bool), "concept"].tolist()
    # Balanced accuracy counts each combination once, so the commonest value is in most of them.
    counts = tables["counts"].groupby("concept", sort=False)["combinations"]
    readings = [
        Reading(
            str(concept),
            scores.value(model, "accuracy_balanced", str(concept)),
            1 / counts.size()[str(concept)],
            share,
        )
        for concept, share in (counts.max() / counts.sum())[scores.targets].items()
        if concept not in not_encoded
    ]
    # Of concepts that are read equally well, the one that carries over worst is the weakest.
    hardest = min(
        (reading for reading in readings if np.isfinite(reading.accuracy)),
        default=None,
        key=lambda reading: (
            round(reading.above_chance, 6),
            scores.value(model, "pair_transfer", reading.concept),
        ),
    )
    entries = [entry for entry in _entries(own("pairs")) if entry.concept not in not_encoded]
    breaks, example = None, None
    for row in weakest[weakest["chosen"].astype(bool)].to_dict("records"):
        breaks = next(entry for entry in entries if entry[:2] == (row["concept"], row["other"]))
        example = Example(*(row[field] for field in Example._fields)) if row["named"] else None
    with_logistic = [entry for entry in entries if np.isfinite(entry.logistic)]
    if len(interactions := own("interactions")):
        interactions = interactions[
            interactions[["concept", "other"]].isin(scores.targets).any(axis=1)
        ]
    return Diagnosis(
        model,
        scores.items,
        scores.is_control(model),
        hardest,
        not_encoded,
        breaks,
        min(with_logistic, key=lambda entry: entry.logistic, default=None),
        example,
        len(interactions) > 0 and bool(interactions["p"].notna().any()),
        _interaction(interactions),
        _coverage(own("desiderata")),
    )


def _entries(pairs: pd.DataFrame) -> list[Entry]:
    """From the lowest pair transfer to the highest."""
    figures = pairs.set_index(["concept", "other", "metric"])[["value", "low"]].to_dict("index")

    def entry(concept: str, other: str) -> Entry:
        def figure(metric: str, column: str = "value") -> float:
            return float(figures.get((concept, other, metric), {}).get(column, np.nan))

        values = (
            figure(f"pair_transfer{kind}") for kind in ("", "_logistic", "_seen", "_gap", "_excess")
        )
        return Entry._make([concept, other, *values, figure("pair_transfer_excess", "low")])

    tested = pairs.loc[pairs["metric"] == "pair_transfer", ["concept", "other"]].to_numpy()
    return sorted((entry(*names) for names in tested), key=lambda entry: round(entry.additive, 6))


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
