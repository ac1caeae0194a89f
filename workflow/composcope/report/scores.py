"""One data set's metrics and differences, looked up by model."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from composcope.core.results import has_scenes
from composcope.report.wording import Tables, word_for_rows

Key = tuple[str, str, str]


class _Figures(NamedTuple):
    value: float = np.nan
    low: float = np.nan
    high: float = np.nan
    chance: float = np.nan


class Scores:
    """The figures under held-out scoring. `models` are the whole ones, without inner layers.

    `held_out` is the evaluation used: the main one if it is held-out, or else the first that is.
    """

    def __init__(self, tables: Tables) -> None:
        self._all_models = tables["models"]
        self.models = tables["models"][tables["models"]["layer"].isna()]
        self.items = word_for_rows(tables)
        self.concepts = tables["counts"]["concept"].nunique()

        evaluations = tables["evaluations"].sort_values("main", ascending=False, kind="stable")
        is_trained = evaluations["main"] | (evaluations["probe"] != "text")
        usable = evaluations[(evaluations["scoring"] == "held_out") & is_trained]
        self.held_out = usable.iloc[0] if len(usable) else None
        # Metrics that need no evaluation are listed under the main one.
        used = [evaluations.iloc[0]]
        if self.held_out is not None:
            used.append(self.held_out)
        self._metrics = _indexed(tables["metrics"], used, ["model", "metric", "concept"])
        self._differences = _indexed(tables["differences"], used, ["model", "other", "metric"])

        concepts = [key[2] for key in self._metrics if key[1] == "pair_transfer" and key[2]]
        self.targets = list(dict.fromkeys(concepts))
        self.ranked_by = "binding" if has_scenes(tables) else self._ranking_metric()

    def _ranking_metric(self) -> str:
        for metric in ("new_batch", "pair_transfer"):
            if any(np.isfinite(self.value(model, metric)) for model in self.models["model"]):
                return metric
        return "accuracy_balanced"

    def _figures(self, model: str, metric: str, concept: str = "") -> _Figures:
        return self._metrics.get((model, metric, concept), _Figures())

    def value(self, model: str, metric: str, concept: str = "") -> float:
        return self._figures(model, metric, concept).value

    def interval(self, model: str, metric: str, concept: str = "") -> tuple[float, float]:
        figures = self._figures(model, metric, concept)
        return figures.low, figures.high

    def chance(self, model: str, metric: str, concept: str = "") -> float:
        return self._figures(model, metric, concept).chance

    def shown(self, model: str, metric: str) -> str:
        """Return the value over all concepts as text, with its interval if it has one."""
        figures = self._figures(model, metric)
        if np.isnan(figures.low):
            return f"{figures.value:.2f}"
        return f"{figures.value:.2f} ({figures.low:.2f} to {figures.high:.2f})"

    def is_control(self, model: str) -> bool:
        return bool(self._all_models.loc[self._all_models["model"] == model, "control"].iloc[0])

    def is_ahead(self, model: str, other: str, metric: str) -> bool:
        """Say whether the paired difference is significant, given the number of comparisons."""
        return bool(self._differences.get((model, other, metric), _Figures()).low > 0)

    def ranking(self) -> list[str]:
        """Return the whole models, best first. Further metrics break exact ties."""

        def rank(model: str) -> list[float]:
            metrics = (self.ranked_by, "parallelism", "binding_text")
            values = [self.value(model, metric) for metric in metrics]
            return [-round(value, 6) if np.isfinite(value) else 1.0 for value in values]

        return sorted(self.models["model"], key=rank)

    def rivals(self, model: str) -> list[str]:
        """Return the other models that are no controls, best first."""
        return [name for name in self.ranking() if name != model and not self.is_control(name)]


def _indexed(
    table: pd.DataFrame, evaluations: list["pd.Series[str]"], keys: list[str]
) -> dict[Key, _Figures]:
    """Return the rows of some evaluations by their `keys`. A later evaluation's win."""
    figures = {}
    for evaluation in evaluations:
        same = (table["probe"] == evaluation["probe"]) & (table["scoring"] == evaluation["scoring"])
        numbers = table[same].reindex(columns=list(_Figures._fields)).to_numpy(float)
        for key, row in zip(table.loc[same, keys].to_numpy(), numbers, strict=True):
            figures[tuple(key)] = _Figures(*row)
    return figures
