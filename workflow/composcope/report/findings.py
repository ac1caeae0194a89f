"""One data set's results in plain words. All of it is read off the tables."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from composcope.results import main_rows

TRANSFER_GOAL = 0.95
NOTABLE_SHARE = 0.001
_NAMED = 4


@dataclass(frozen=True)
class Findings:
    """`models` has one row a model, best first: its weakest concept, top pair and coverage."""

    sentences: list[str]
    models: list[dict[str, Any]]


def findings(tables: Mapping[str, pd.DataFrame]) -> Findings:
    whole = tables["models"][tables["models"]["layer"].isna()]
    metrics = main_rows(tables, "metrics").merge(whole[["model", "control"]])
    overall = metrics[metrics["concept"] == ""]
    additive = overall[overall["metric"] == "r2_whitened"].dropna(subset="value")
    ranked = (additive if len(additive) else overall[overall["metric"] == "accuracy"]).sort_values(
        "value", ascending=False, kind="stable"
    )
    differences = main_rows(tables, "differences")
    differences = differences[differences["metric"] == ranked["metric"].iloc[0]]
    models = [_diagnosis(tables, metrics, model) for model in ranked["model"]]
    best = next(
        (row for row, control in zip(models, ranked["control"], strict=True) if not control),
        models[0],
    )
    accuracy = overall[
        (overall["metric"] == "accuracy") & (overall["model"] == best["model"])
    ].iloc[0]
    sentences = [
        _ranking(ranked, differences),
        _controls(ranked, differences),
        *_advice(best, accuracy),
    ]
    return Findings(sentences, models)


def _joined(names: list[str]) -> str:
    shown = (
        names if len(names) <= _NAMED + 1 else [*names[:_NAMED], f"{len(names) - _NAMED} others"]
    )
    return " and ".join(filter(None, [", ".join(shown[:-1]), shown[-1]]))


def _is_ahead(differences: pd.DataFrame, model: str, other: str) -> bool:
    """By the paired interval over folds, or by the value where there is one split."""
    row = differences[(differences["model"] == model) & (differences["other"] == other)].iloc[0]
    return bool((row["value"] if pd.isna(row["low"]) else row["low"]) > 0)


def _ranking(ranked: pd.DataFrame, differences: pd.DataFrame) -> str:
    top = ranked.iloc[0]
    measure = "whitened R²" if top["metric"] == "r2_whitened" else "accuracy"
    chance = "" if pd.isna(top["chance"]) else f" (chance is {round(top['chance'], 2) + 0.0:.2f})"
    if len(ranked) == 1:
        scale = ", where 1 is an exact sum of concept factors" if measure != "accuracy" else ""
        return f"The {measure} of {top['model']} is {top['value']:.2f}{chance}{scale}."
    rest = _joined(
        [f"{model} ({value:.2f})" for model, value in ranked[["model", "value"]].to_numpy()[1:]]
    )
    clear = _is_ahead(differences, top["model"], ranked["model"].iloc[1])
    doubt = "" if clear else " The gap between the first two is within the spread over folds."
    return (
        f"By {measure}, {top['model']} ranks first with {top['value']:.2f}{chance}, then "
        f"{rest}.{doubt}"
    )


def _controls(ranked: pd.DataFrame, differences: pd.DataFrame) -> str:
    controls, models = ([*ranked.loc[ranked["control"] == flag, "model"]] for flag in (True, False))
    if not controls:
        return (
            "No control was measured. Raw pixels can score well, so compare with one before you "
            "conclude."
        )
    if not models:
        return "Only controls were measured."
    ahead = [
        model
        for model in models
        if all(_is_ahead(differences, model, control) for control in controls)
    ]
    behind = [model for model in models if model not in ahead]
    which = {1: "the control", 2: "both controls"}.get(
        len(controls), "all controls"
    ) + f" ({_joined(controls)})"
    parts = [f"{_joined(ahead)} {'beats' if len(ahead) == 1 else 'beat'} {which}."] if ahead else []
    if behind:
        parts.append(
            f"{_joined(behind)} {'does' if len(behind) == 1 else 'do'} not clearly beat {which}."
        )
    return " ".join(parts)


def _own(tables: Mapping[str, pd.DataFrame], name: str, model: str) -> pd.DataFrame:
    table = tables.get(name, pd.DataFrame({"model": []}))
    return table[table["model"] == model]


def _diagnosis(
    tables: Mapping[str, pd.DataFrame], metrics: pd.DataFrame, model: str
) -> dict[str, Any]:
    each = metrics[(metrics["model"] == model) & (metrics["concept"] != "")]
    wide = each.pivot(index="concept", columns="metric", values="value")
    # Where several concepts are read without error, the least additive is the weakest.
    weakest = wide.sort_values(["accuracy", "r2_logit"]).iloc[0]
    row: dict[str, Any] = {
        "model": model,
        "concept": weakest.name,
        "accuracy": weakest["accuracy"],
        "r2_logit": weakest["r2_logit"],
    }
    row |= dict.fromkeys(["pair", "share", "coverage", "best_transfer"])
    if len(pairs := _own(tables, "interactions", model)):
        top = pairs.sort_values("share").iloc[-1]
        row |= {"pair": f"{top['concept']} and {top['other']}", "share": top["share"]}
    if len(transfer := _own(tables, "desiderata", model)):
        drawn = transfer[(transfer["metric"] == "transfer_worst") & transfer["random"]]
        if len(drawn):
            drawn = drawn.sort_values("coverage", ascending=False)
            # The goal must hold at every greater coverage too.
            enough = drawn.loc[drawn["value"].cummin() >= TRANSFER_GOAL, "coverage"]
            row |= {
                "coverage": enough.min() if len(enough) else None,
                "best_transfer": tuple(drawn.iloc[0][["coverage", "value"]]),
            }
    return row


def _advice(row: Mapping[str, Any], accuracy: "pd.Series[Any]") -> Iterator[str]:
    model = row["model"]
    logit = "" if pd.isna(row["r2_logit"]) else f", logit R² {row['r2_logit']:.2f}"
    yield (
        f"On unseen combinations {model} is {accuracy['value']:.1%} right. Its weakest concept is "
        f"{row['concept']} ({row['accuracy']:.1%}{logit})."
    )
    if row["pair"] and row["share"] < NOTABLE_SHARE:
        yield (
            f"In {model}, no pair of concepts interacts by as much as {NOTABLE_SHARE:.1%} of the "
            "variance."
        )
    elif row["pair"]:
        yield f"In {model}, {row['pair']} interact most: {row['share']:.1%} of the variance."
    goal = f"{TRANSFER_GOAL:.0%} accuracy on the rest"
    if row["coverage"] is not None:
        yield (
            f"Training on a random {100 * row['coverage']:.2g}% of the combinations gave {model} "
            f"{goal}, in every draw."
        )
    elif row["best_transfer"]:
        coverage, worst = row["best_transfer"]
        yield (
            f"Even {coverage:.0%} of the combinations did not reliably give {model} {goal}: the "
            f"worst draw had {worst:.1%}."
        )
