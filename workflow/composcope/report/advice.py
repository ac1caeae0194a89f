"""What to expect in the gaps, which batch is worst, and what to do next."""

import shlex
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import pandas as pd

from composcope.analyses.outcomes import NOTABLE_GAP, Outcome
from composcope.report.diagnosis import Diagnosis, diagnose
from composcope.report.repair_findings import Repair
from composcope.report.scores import Scores
from composcope.report.tables import joined
from composcope.report.verdict_findings import too_few_rows
from composcope.report.wording import Row, Tables, percent, rows_of
from composcope.util.messages import slug

# More steps than this are not read.
_MOST_STEPS = 3


class Advice(NamedTuple):
    """The steps that the evidence supports, and perhaps a `command` that takes one of them."""

    text: str
    command: str = ""


def forecast_findings(tables: Tables, model: Diagnosis) -> Iterator[str]:
    for gaps in rows_of(tables, "gaps"):
        if not gaps["missing"]:
            continue
        sentences = [
            f"The data lack {gaps['missing']:,} of the {gaps['cells']:,} pairs of "
            f"{gaps['concept']} with {gaps['other']}."
        ]
        if gaps["unlinked"]:
            which = (
                "They" if gaps["unlinked"] == gaps["missing"] else f"{gaps['unlinked']:,} of them"
            )
            sentences.append(
                f"{which} cannot be predicted at all, as no chain of seen pairs links their two "
                "values."
            )
        yield " ".join([*sentences, *_forecast(tables, model, gaps)])


def _forecast(tables: Tables, model: Diagnosis, gaps: Row) -> Iterator[str]:
    pair = {gaps["concept"], gaps["other"]}
    rows = rows_of(tables, "forecast", model.model)
    rows = [row for row in rows if {row["concept"], row["other"]} == pair]
    known = [row for row in rows if pd.notna(row["value"])]
    if not known:
        if rows and gaps["unlinked"] < gaps["missing"]:
            yield "Too few seen pairs can be hidden for a forecast."
        return
    concept = min(known, key=lambda row: row["value"])["concept"]
    by_method = {row["method"]: row for row in known if row["concept"] == concept}
    ours = by_method["composcope"]
    yield (
        f"If {'the rest' if gaps['unlinked'] else 'they'} are like the seen ones, the repaired "
        f"readout will get the right {concept} in {percent(ours['value'])} of their {model.items} "
        f"({percent(ours['low'])} to {percent(ours['high'])})."
    )
    yield f"A plain probe will get {percent(by_method['logistic']['value'])}."


def worst_batch(tables: Tables, model: Diagnosis, targets: Sequence[str]) -> Iterator[str]:
    """Name the value of a nuisance in which a target is read worst when training lacks it."""
    rows = rows_of(tables, "held_out_values", model.model)
    rows = [row for row in rows if row["other"] not in targets and row["n"]]
    rows = [row for row in rows if row["concept"] not in model.unreadable]
    if not rows:
        return
    worst = min(rows, key=lambda row: row["balanced"])
    if worst["balanced"] == 1:
        yield f"The targets are always right in a {worst['other']} that training lacks."
        return
    sentence = (
        f"{worst['other']} = {worst['held_out']} transfers worst. If training lacks it, "
        f"{percent(worst['balanced'])} of its {model.items} get the right {worst['concept']}"
    )
    if pd.notna(worst["balanced_seen"]):
        sentence += f", against {percent(worst['balanced_seen'])} if training has it"
    if worst["untrained"]:
        sentence += f". That leaves out {worst['untrained']}, which only it has"
    yield f"{sentence}."


def next_step(tables: Tables, scores: Scores, best: Diagnosis) -> Advice:
    """Advise on the best model; or on its best layer, by that layer's own figures."""
    advised, first_steps = model_to_take(tables, scores, best.model)
    model = best if advised == best.model else diagnose(tables, scores, advised)
    repair = Repair.of(tables, advised)

    steps = list(_about_the_rows(tables, scores, model))
    command = "" if model is best else _audit_command(tables, advised)
    if repair is not None and repair.is_worth_using:
        steps.insert(0, _use_the_repair(repair))
        command = readout_command(tables, advised)
    steps += _about_the_model(tables, scores, model, repair, has_other_steps=bool(steps))
    if all(target.outcome == Outcome.UNREADABLE for target in model.targets):
        first_steps[:0] = check_the_order(tables, advised)
    text = " ".join([*first_steps, *steps][:_MOST_STEPS])
    return Advice(text or "These data show nothing to mend.", command)


def check_the_order(tables: Tables, model: str) -> Iterator[str]:
    """Yield the first step for a model from which nothing can be read, if it may be a slip."""
    if _facts(tables, model).get("rows_matched_by") == "position":
        yield (
            "First check that the embeddings and the labels are in the same order: they were "
            "paired by position, and nothing can be read."
        )


def model_to_take(tables: Tables, scores: Scores, best: str) -> tuple[str, list[str]]:
    """Return the best model or its better layer. If that is a choice, a step says so."""
    layer = _better_layer(tables, best)
    if layer is not None:
        value = scores.value(layer["model"], scores.ranked_by)
        step = f"Take layer {layer['layer']:g} of {best}, which scores {value:.2f}."
        return layer["model"], [step]
    for runner_up in scores.rivals(best)[:1]:
        if scores.is_ahead(best, runner_up, scores.ranked_by):
            return best, [f"Take {best}, which is clearly ahead of {runner_up}."]
    return best, []


def _better_layer(tables: Tables, model: str) -> Row | None:
    """Return the best layer's row of `models`, if the final output is clearly behind it."""
    layers = rows_of(tables, "layers", model)
    if not any(pd.isna(row["layer"]) and row["behind"] for row in layers):
        return None
    number = next(row["layer"] for row in layers if row["best"])
    models = rows_of(tables, "models")
    return next(row for row in models if row["parent"] == model and row["layer"] == number)


def _use_the_repair(repair: Repair) -> str:
    if repair.has_a_cost:
        return "Use the repaired readout if new or rare pairs matter more to you than common ones."
    return "Use the repaired readout."


def _about_the_rows(tables: Tables, scores: Scores, model: Diagnosis) -> Iterator[str]:
    """Yield the steps that need no other model, starting with the likeliest cause."""
    narrow = [target.concept for target in model.targets if target.is_missed_narrowly]
    if narrow:
        yield f"If near misses of {joined(narrow)} will do, use `bin` to read it in ranges."

    cells = rows_of(tables, "to_collect")
    if len(cells) == 1:
        yield f"Collect {cells[0]['rows']} rows with {cells[0]['combination']}."
    elif cells:
        yield (
            f"Collect {cells[0]['rows']} rows in each of the {len(cells):,} missing or rare pairs "
            f"of tables/to_collect.csv, starting with {cells[0]['combination']}."
        )

    unsure = [target for target in model.targets if too_few_rows(tables, scores, model, target)]
    losing = model.with_outcome(Outcome.LOSES)
    noisy = [
        each for each in model.with_outcome(Outcome.BREAKS) if each.fall_by_noise >= NOTABLE_GAP
    ]
    if model.with_outcome(Outcome.UNTESTED):
        yield "Add a second row to each pair of values, so that seen pairs can be tested too."
    elif model.with_outcome(Outcome.UNKNOWN) and not cells:
        yield "Collect rows in which each value meets another value than it does now."
    elif (unsure or losing) and not cells:
        yield f"Collect more {model.items} in every pair of values, and audit again."
    elif noisy and not cells:
        yield f"More {model.items} in every pair would win back some of the loss."


def _about_the_model(
    tables: Tables, scores: Scores, model: Diagnosis, repair: Repair | None, has_other_steps: bool
) -> Iterator[str]:
    """Yield the steps for what neither more rows nor the repair would mend."""
    for target in model.with_outcome(Outcome.BREAKS)[:1]:
        pairs = f"Train on every pair of {target.concept} with {target.other} that you will meet"
        if repair is not None and not repair.is_repaired and not target.is_missed_narrowly:
            yield f"{pairs}, or try another model or layer."
        elif not has_other_steps:
            yield f"{pairs}."
    lacking = [
        target.concept
        for target in model.with_outcome(Outcome.UNREADABLE, Outcome.HARD)
        if not target.is_missed_narrowly and not too_few_rows(tables, scores, model, target)
    ]
    if lacking:
        yield f"To read {joined(lacking)} better, try another model or layer."


def _facts(tables: Tables, model: str) -> dict[str, str]:
    return {row["key"]: row["value"] for row in rows_of(tables, "provenance", model)}


def _workflow_file(tables: Tables, folder: str, model: str) -> str | None:
    """Return the model's file among the workflow's results, if these tables are from there."""
    # Only the workflow records this setting.
    if "evaluation.repair" not in _facts(tables, model):
        return None
    return f"results/{folder}/{slug(tables['datasets']['dataset'].iloc[0])}/{slug(model)}.h5"


def readout_command(tables: Tables, model: str, batch: str | None = None) -> str:
    """Return the command that applies the model's saved readout, or else the one that fits it."""
    saved = _workflow_file(tables, "readouts", model)
    if saved is not None:
        flags = [] if batch is None else ["--one-batch"]
        return shlex.join(["composcope", "predict", saved, "new.npy", *flags])
    arguments = "" if batch is None else f", batch={batch!r}"
    in_python = f"ConceptModel().fit(embeddings, labels{arguments})"
    return _facts(tables, model).get("fit_command", in_python)


def _audit_command(tables: Tables, model: str) -> str:
    saved = _workflow_file(tables, "embeddings", model)
    if saved is not None:
        return shlex.join(["composcope", "audit", saved])
    return _facts(tables, model).get("audit_command", "")
