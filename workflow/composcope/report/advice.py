"""What to expect in the gaps, which batch is worst, and what to do next."""

import shlex
from collections.abc import Iterator, Mapping

import pandas as pd

from composcope.analyses.twins import NOTABLE_GAP
from composcope.report.diagnosis import CARRIES_OVER, Diagnosis, Scores, rows_of
from composcope.report.repair_findings import Repair
from composcope.util.messages import slug

Tables = Mapping[str, pd.DataFrame]


def forecast_findings(tables: Tables, model: str) -> Iterator[str]:
    for gaps in rows_of(tables, "gaps"):
        if not gaps["missing"]:
            continue
        pair = gaps["concept"], gaps["other"]
        opening = (
            f"The data lack {gaps['missing']:,} of the {gaps['cells']:,} pairs of {pair[0]} with "
            f"{pair[1]}"
        )
        if unlinked := gaps["unlinked"]:
            which = "they" if unlinked == gaps["missing"] else f"{unlinked:,} of them"
            opening += (
                f", and {which} cannot be predicted at all, as no chain of seen pairs links their "
                "two values"
            )
        rows = [
            row
            for row in rows_of(tables, "forecast", model)
            if {row["concept"], row["other"]} == {*pair}
        ]
        known = [row for row in rows if pd.notna(row["value"])]
        if not known:
            spare = rows and gaps["unlinked"] < gaps["missing"]
            yield f"{opening}{'; too few seen pairs can be hidden for a forecast' * bool(spare)}."
            continue
        concept = min(known, key=lambda row: row["value"])["concept"]
        plain, ours = (
            f"{row['value']:.2f} ({row['low']:.2f} to {row['high']:.2f})"
            for row in known
            if row["concept"] == concept
        )
        yield (
            f"{opening}; if {'the rest' if gaps['unlinked'] else 'they'} are like the seen ones, "
            f"expect an accuracy on {concept} there of {plain} with a plain probe, and {ours} with "
            "the repaired readout."
        )


def worst_batch(tables: Tables, model: str, targets: list[str]) -> Iterator[str]:
    """The value of a nuisance in which a target is read worst when training lacks it."""
    rows = [row for row in rows_of(tables, "held_out_values", model) if row["other"] not in targets]
    if scored := [row for row in rows if row["n"]]:
        row = min(scored, key=lambda row: row["accuracy"])
        if row["accuracy"] == 1:
            yield "The targets are always right in a value of a nuisance that training lacks."
            return
        left_out = f" (leaving out {row['untrained']}, which only it has)" * bool(row["untrained"])
        yield (
            f"{row['other']} = {row['held_out']} transfers worst: with all of it held out, "
            f"{row['concept']} is read there with an accuracy of {row['accuracy']:.2f}, against "
            f"{row['accuracy_seen']:.2f} with it in training{left_out}."
        )


def next_step(tables: Tables, scores: Scores, best: Diagnosis) -> tuple[str, str]:
    """The steps that the evidence supports, in one sentence; and a command for one, or nothing."""
    steps, command = [*_other_encoder(tables, scores, best.model)], ""
    repair = Repair.of(tables, best.model)
    if repair and repair.helps and repair.is_repaired:
        steps.append(f"use the repaired readout, which gains {repair.gain['value']:.2f}")
        command = _readout_command(tables, best.model)
    if cells := rows_of(tables, "to_collect"):
        steps.append(
            f"collect {cells[0]['rows']} rows in each of the {len(cells):,} pairs of "
            f"tables/to_collect.csv, starting with {cells[0]['combination']}"
            if len(cells) > 1
            else f"collect {cells[0]['rows']} rows with {cells[0]['combination']}"
        )
    if (pair := best.breaks) and pair.closable >= NOTABLE_GAP:
        steps.append(
            f"add rows, which would close {pair.closable:.2f} of the gap of {pair.gap:.2f}"
        )
    if pair and pair.fails_to_compose and repair and not repair.is_repaired:
        steps.append(
            f"train on every pair of {pair.concept} with {pair.other} that you will meet, where "
            f"the score is {pair.seen:.2f}, or try another model or layer"
        )
    elif pair and pair.fails_to_compose and not steps:
        steps.append(
            f"train on every pair of {pair.concept} with {pair.other}, where the score "
            f"is {pair.seen:.2f}"
        )
    if pair and pd.isna(pair.gap) and pair.additive < CARRIES_OVER:
        steps.append(
            "add a second row to each pair of values, so that seen pairs can be tested too"
        )
    if not steps and best.not_encoded:
        steps.append("try another model or layer for what is not encoded")
    if not steps and pair and pair.is_hard:
        steps.append(f"try another model or layer, as {pair.concept} is hard to read in any pair")
    if not steps:
        return "These data show nothing to mend.", ""
    sentence = "; ".join(steps)
    return f"{sentence[0].upper()}{sentence[1:]}.", command


def _other_encoder(tables: Tables, scores: Scores, model: str) -> Iterator[str]:
    layers = rows_of(tables, "layers", model)
    others = [name for name in scores.ranking() if name != model and not scores.is_control(name)]
    if any(pd.isna(row["layer"]) and row["behind"] for row in layers):
        row = next(row for row in layers if row["best"])
        yield f"take layer {row['layer']:g} of {model}, which scores {row['value']:.2f}"
    elif others and scores.is_ahead(model, others[0], scores.ranked_by):
        lead = scores.value(model, scores.ranked_by) - scores.value(others[0], scores.ranked_by)
        yield f"take {model}, which leads {others[0]} by {lead:.2f}"


def _readout_command(tables: Tables, model: str) -> str:
    facts = {row["key"]: row["value"] for row in rows_of(tables, "provenance", model)}
    # Only the workflow records this setting, and it has saved a readout already.
    if "evaluation.repair" in facts:
        path = f"results/readouts/{slug(tables['datasets']['dataset'].iloc[0])}/{slug(model)}.h5"
        return shlex.join(["composcope", "predict", path, "new.npy"])
    return str(facts.get("fit_command", "ConceptModel().fit(embeddings, labels)"))
