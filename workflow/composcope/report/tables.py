"""The report's main tables, in one form for the page and for LaTeX."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from composcope.core.results import has_new_batch, has_scenes, main_rows
from composcope.registry.analyses import (
    BY_NAME,
    HEADLINES,
    METRICS,
    READOUT_LABELS,
    evaluation_label,
)

PUBLISHED = Path(__file__).with_name("survey.csv")
COLUMNS = {
    "pair_transfer": "pair transfer",
    "parallelism": "parallelism",
    "r2_whitened": "whitened R²",
    "cosine_across": "cosine across concepts",
    "zero_shot": "zero-shot accuracy",
    "repaired": "repaired harmonic mean",
}


def headline_rows(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return one data set's `COLUMNS` for each model and layer, with their intervals."""
    metrics = tables["metrics"]
    zero_shot = metrics.query("probe == 'text' and metric == 'accuracy'").drop_duplicates(
        ["model", "concept"]
    )
    overall = pd.concat([main_rows(tables, "metrics"), zero_shot.assign(metric="zero_shot")])
    parts = [overall[(overall["concept"] == "") & overall["metric"].isin(list(COLUMNS))]]
    benchmark = tables.get("benchmark", pd.DataFrame())
    if len(benchmark):
        ours = "method == 'composcope' and world == 'open' and metric == 'harmonic_mean'"
        parts.append(benchmark.query(ours).assign(metric="repaired"))
    figures = pd.concat(parts)[["model", "metric", "value", "low", "high"]]
    return tables["models"][["model", "layer"]].merge(figures).dropna(subset="value")


def main_evaluation(tables: Mapping[str, pd.DataFrame]) -> pd.Series:
    """Return the row of one data set's main evaluation."""
    evaluations = tables["evaluations"]
    return evaluations[evaluations["main"]].iloc[0]


def conditions(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return what two runs must share for their figures to be comparable: data and protocol."""
    main = main_evaluation(tables)
    seeds = tables["provenance"].query("key == 'evaluation.seed'")["value"]
    digest = tables["datasets"].iloc[0].get("digest")
    return f"{digest} {main['probe']} {main['scoring']} {main['folds']} {' '.join(seeds[:1])}"


def published_rows(tables: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the survey's whole models if this run is comparable with it, or else no rows."""
    survey = pd.read_csv(PUBLISHED)
    return survey[(survey["conditions"] == conditions(tables)) & survey["layer"].isna()]


_VERDICT = (*(metric.name for metric in BY_NAME["pairs"].metrics), "accuracy_balanced")
_BINDING = tuple(metric.name for metric in BY_NAME["binding"].metrics)
_ACCURACIES = ("accuracy", "new_batch")
_GEOMETRY = tuple(name for name in HEADLINES if name not in (*_VERDICT, *_BINDING, *_ACCURACIES))
_MOST_COLUMNS = 7
_MOST_CELLS = 16


class Column(NamedTuple):
    """`name` is the metric's or method's name in the CSV files, if it has one."""

    label: str
    name: str = ""
    meaning: str = ""


class Cell(NamedTuple):
    value: float
    low: float
    high: float


class Row(NamedTuple):
    names: tuple[str, ...]
    cells: list[Cell | None]


@dataclass(frozen=True)
class MainTable:
    """`stub` heads the rows' names. Each of the `footers` has a name, and a text per column."""

    name: str
    part: str
    title: str
    caption: str
    stub: tuple[str, ...]
    columns: list[Column]
    rows: list[Row]
    footers: dict[str, list[str]]

    def frame(self) -> pd.DataFrame:
        """Return one row for each value that the table shows."""
        records = [
            (*row.names, column.name or column.label, *cell)
            for row in self.rows
            for column, cell in zip(self.columns, row.cells, strict=True)
            if cell
        ]
        return pd.DataFrame(records, columns=[*self.stub, "column", *Cell._fields])


_BENCHMARK = [
    Column(
        "seen pairs",
        "seen",
        "The share of rows that are right, in pairs that training showed.",
    ),
    Column("unseen pairs", "unseen", "The same in pairs that training never showed."),
    Column("harmonic mean", "harmonic_mean", "Of those two. It is high only if both are."),
    Column(
        "area under the curve", "auc", "Of seen over unseen accuracy, as a bias moves between them."
    ),
    Column("worst group", "worst_group", "The lowest accuracy on any pair of values."),
    Column(
        "rows like yours",
        "mean_weighted",
        "The accuracy when each pair of values is as common as it was in training.",
    ),
]
_READOUTS = {
    "logistic": "An ordinary linear classifier for each concept.",
    "reweighted": "The same, trained with every pair of values weighing as much as any other.",
    "additive": "A linear classifier that takes the concepts to be independent.",
    "ideal_words": "The nearest sum of the two values' mean embeddings (Trager et al.).",
    "geodesic": "The same, with the sum taken on the sphere of unit vectors (Berasi et al.).",
    "crm": "A classifier of pairs that corrects for those that training lacks (Mahajan et al.).",
    "text": "The nearest of the model's own text vectors, without any training.",
    "composcope": "ConceptModel: a tuned mix of the distance to a sum of factors, and crm.",
}
_BATCH_METHODS = [
    Column("logistic", "logistic", "An ordinary linear classifier."),
    Column("centred", "centred", "The same, after each batch's mean is taken from its rows."),
    Column("rows", "rows", "Each row by itself, ignoring the directions in which batches differ."),
    Column("shift", "shift", "After estimating the batch's shift and its classes' shares."),
    Column("classes", "classes", "After also estimating where each class lies in the batch."),
    Column("chosen", "chosen", "For each batch, the one of those three that the others favour."),
]


def number(value: float, digits: int = 2) -> str:
    """Return the value as text with so many decimals, or a dash if it is missing."""
    # Adding zero turns a rounded −0.0 into 0.0.
    return "–" if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}"


def joined(names: list[str], most: int = 4) -> str:
    """Return the names as "a, b and c". Two or more beyond the first `most` are only counted."""
    if len(names) > most + 1:
        names = [*names[:most], f"{len(names) - most} others"]
    parts = [", ".join(names[:-1]), names[-1]]
    return " and ".join(part for part in parts if part)


def main_tables(tables: Mapping[str, pd.DataFrame], ranking: Sequence[str]) -> list[MainTable]:
    """Return one data set's main tables, without layers, in the order of the `ranking` if any."""
    models = list(ranking or tables["models"].query("layer.isna()")["model"])
    ranked = {name: _of_models(table, models) for name, table in tables.items()}
    if has_scenes(tables):
        candidates = list(_of_binding(ranked))
    else:
        candidates = [
            *_of_new_batch(ranked),
            *_of_accuracy(ranked),
            *_of_overall_scores(ranked),
            *_of_cells(ranked),
            *_of_repair(ranked),
            *_beside_survey(ranked),
            *_of_evaluations(ranked),
        ]
    return [table for table in candidates if table.rows]


def _of_models(table: pd.DataFrame, models: list[str]) -> pd.DataFrame:
    """Return the rows of these models, in their order. A table without models stays whole."""
    if "model" not in table:
        return table
    rows = table[table["model"].isin(models)]
    return rows.sort_values("model", key=lambda names: names.map(models.index), kind="stable")


def _of_binding(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    caption = "Telling a scene from its swap, where 0 is chance and 1 is always right; and R²."
    columns = _metric_columns(_BINDING)
    pairs = tables["pairs"]
    heading = "binding", "transfer", "The models, ranked"
    yield _table(heading, caption, tables["metrics"], ("model",), columns)
    pairs = pairs.assign(concepts=pairs["concept"] + " with " + pairs["other"])
    if pairs["concepts"].nunique() > 1:
        heading = "binding-pairs", "transfer", "Each pair of concepts"
        yield _table(heading, caption, pairs, ("model", "concepts"), columns)


def _of_new_batch(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    if not has_new_batch(tables):
        return
    overall = main_rows(tables, "metrics").query("concept == ''")
    best = overall["model"].iloc[0]
    differences = main_rows(tables, "differences").query("metric == 'new_batch'")
    from_best = differences[differences["other"] == best].assign(metric="difference")
    meaning = "On the same batches. The interval allows for the number of pairs of models."
    yield _table(
        ("new-batch", "batch", "The models, ranked"),
        "Balanced accuracy in a batch that training lacks, as a mean over the targets.",
        pd.concat([overall, from_best]),
        ("model",),
        _metric_columns(["new_batch"]) | {"difference": Column(f"minus {best}", meaning=meaning)},
    )
    yield _table(
        ("batch-methods", "batch", "All ways to read a new batch"),
        "Balanced accuracy in a batch that training lacks. No method sees that batch's labels.",
        tables["new_batch"],
        ("model", "concept"),
        {column.name: column for column in _BATCH_METHODS},
        "method",
    )


def _of_accuracy(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    metrics = main_rows(tables, "metrics")
    evaluation = _evaluation_of(metrics)
    by_concept = metrics[metrics["concept"] != ""]
    plain = by_concept[by_concept["metric"] == "accuracy"]
    balanced = by_concept[by_concept["metric"] == "accuracy_balanced"]
    too_wide = plain["concept"].nunique() > max(_MOST_COLUMNS, plain["model"].nunique())
    down = "concept" if too_wide else "model"
    across = "model" if too_wide else "concept"
    kinds = [("accuracy", "Accuracy", plain)]
    # The findings quote the balanced accuracy, which differs where combinations are unequal.
    if not np.allclose(plain["value"], balanced["value"], atol=5e-4):
        kinds.append(("balanced", "Balanced accuracy", balanced))
    for name, title, rows in kinds:
        yield _table(
            (name, "read", f"{title} on each concept"),
            f"{title} in combinations that the probe never saw ({evaluation}).",
            rows if across == "concept" else rows.drop(columns="chance"),
            (down,),
            {label: Column(label) for label in rows[across].unique()},
            across,
        )


def _evaluation_of(metrics: pd.DataFrame) -> str:
    first = metrics.iloc[0]
    return evaluation_label(first["probe"], first["scoring"])


def _of_overall_scores(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    metrics = main_rows(tables, "metrics")
    evaluation = _evaluation_of(metrics)
    overall = metrics[metrics["concept"] == ""]
    yield _table(
        ("verdict", "transfer", "The models, ranked"),
        "Generalization to pairs of values that were never seen together. Higher is better.",
        overall,
        ("model",),
        _metric_columns(_VERDICT),
    )
    best = overall["model"].iloc[0]
    differences = main_rows(tables, "differences")
    yield _table(
        ("differences", "transfer", f"Differences from {best}"),
        f"Each model minus {best}, on the same rows and splits. The intervals allow for the "
        "number of pairs of models.",
        differences[differences["other"] == best],
        ("model",),
        _metric_columns(_VERDICT),
    )
    yield _table(
        ("geometry", "additive", "The geometry of the embeddings"),
        f"How nearly embeddings are sums of orthogonal vectors, one per concept ({evaluation}).",
        overall,
        ("model",),
        _metric_columns(("parallelism", *_GEOMETRY)),
    )


def _of_cells(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    """Yield a weak pair's worst cells, for LaTeX alone: the page has them as a picture."""
    weakest = tables["weakest_pairs"].merge(tables["models"][["model", "control"]])
    named = weakest[weakest["chosen"].astype(bool)].sort_values("control", kind="stable").head(1)
    if named.empty:
        return
    model = named["model"].iloc[0]
    cells = (
        tables["cells"].merge(named[["model", "concept", "other"]]).dropna(subset="recall_unseen")
    )
    concept, other = named[["concept", "other"]].iloc[0]
    rows = [
        Row(
            (row["concept_value"], row["other_value"], f"{row['n']:,}"),
            [
                Cell(row["recall_seen"], np.nan, np.nan),
                Cell(row["recall_unseen"], row["low"], row["high"]),
            ],
        )
        for row in cells.sort_values("high", kind="stable").head(_MOST_CELLS).to_dict("records")
    ]
    caption = (
        f"How often {concept} is read rightly from {model}, in each pair with {other}, with 95% "
        "intervals."
    )
    if len(cells) > _MOST_CELLS:
        caption += f" These are the {_MOST_CELLS} worst of {len(cells):,} pairs."
    columns = [Column("pair in training"), Column("pair held out")]
    yield MainTable("cells", "file", "", caption, (concept, other, "n"), columns, rows, {})


def judged_rows(benchmark: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of a benchmark's table that the report quotes, marked by `one_target`.

    Where a model's pair has only one target, those are the figures of that target alone.
    """
    of_target = benchmark["metric"].str.startswith("target_")
    one_target = of_target.groupby(benchmark["model"]).transform("any")
    rows = benchmark.assign(one_target=one_target)[of_target == one_target]
    return rows.assign(metric=rows["metric"].str.removeprefix("target_"))


def _of_repair(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    if not len(tables.get("benchmark", ())):
        return
    rows = judged_rows(tables["benchmark"].query("world == 'open'"))
    rows = rows.assign(concepts=rows["concept"] + " with " + rows["other"])
    counted = "A row is right if both of its values are, when every pair of values competes."
    if rows["one_target"].all():
        counted = "A row is right if its target is, when every pair of values competes."
    elif rows["one_target"].any():
        counted += " Where only one of the two is a target, only that counts."
    plain_and_ours = rows[rows["method"].isin(["logistic", "composcope"])]
    yield _table(
        ("repair", "repair", "Before and after the repair"),
        f"A plain logistic probe beside the repaired readout, on the same embeddings. {counted}",
        plain_and_ours.assign(readout=plain_and_ours["method"].map(READOUT_LABELS)),
        ("model", "concepts", "readout"),
        {column.name: column for column in _BENCHMARK},
    )
    yield _table(
        ("readouts", "repair", "All readouts"),
        f"The harmonic mean of accuracy on seen and on unseen pairs. {counted}",
        rows[rows["metric"] == "harmonic_mean"],
        ("model", "concepts"),
        {name: Column(label, name, _READOUTS[name]) for name, label in READOUT_LABELS.items()},
        "method",
    )


def _beside_survey(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    published = published_rows(tables)
    if not len(published):
        return
    this_run = headline_rows(tables).assign(source="this run")
    yield _table(
        ("survey", "transfer", "Beside the survey"),
        "This run has the images, labels and protocol of composcope's published survey.",
        pd.concat([this_run, published.assign(source="survey")]),
        ("model", "source"),
        {name: Column(label) for name, label in COLUMNS.items()},
    )


def _of_evaluations(tables: Mapping[str, pd.DataFrame]) -> Iterator[MainTable]:
    overall = tables["metrics"].query("concept == ''")
    main = main_rows(tables, "metrics").iloc[0]
    for (probe, scoring), rows in overall.groupby(["probe", "scoring"], sort=False):
        label = evaluation_label(probe, scoring)
        # The page's other tables already have these figures.
        repeats = probe == main["probe"] and scoring == main["scoring"] == "held_out"
        part = "file" if repeats else "paper"
        table = _table(
            (f"{probe}-{scoring}", part, f"The paper's measures: {label}"),
            f"Accuracy and geometry ({label}).",
            rows,
            ("model",),
            _metric_columns(("accuracy", *_GEOMETRY)),
        )
        if scoring == "paper":
            ranges = [METRICS[column.name].published or "" for column in table.columns]
            note = (
                " The published ranges are from arXiv 2602.24264, for its pretrained models on "
                "dSprites: a guide, and no target."
            )
            footers = table.footers | {"published": ranges}
            table = replace(table, caption=table.caption + note, footers=footers)
        yield table


def _metric_columns(names: Sequence[str]) -> dict[str, Column]:
    return {name: Column(METRICS[name].label, name, METRICS[name].meaning) for name in names}


def _table(
    heading: tuple[str, str, str],
    caption: str,
    data: pd.DataFrame,
    stub: tuple[str, ...],
    columns: Mapping[str, Column],
    across: str = "metric",
) -> MainTable:
    """Return a table without empty rows or columns. `heading` is its name, part and title."""
    data = data[data[across].isin(list(columns))].dropna(subset="value")
    keys = [key for key in columns if key in set(data[across])]
    rows = []
    for names, group in data.groupby(list(stub), sort=False):
        records = group[[across, *Cell._fields]].to_numpy()
        cells = {key: Cell(value, low, high) for key, value, low, high in records}
        rows.append(Row(tuple(map(str, names)), [cells.get(key) for key in keys]))
    footers = {}
    if "chance" in data and data["chance"].notna().any():
        footers["chance"] = [_range(data.loc[data[across] == key, "chance"]) for key in keys]
        caption += " Chance is the score with shuffled labels."
    if data["low"].notna().any():
        caption += " Below the values are 95% intervals."
    return MainTable(*heading, caption, stub, [columns[key] for key in keys], rows, footers)


def _range(values: pd.Series) -> str:
    """Return the least and the greatest over the models, or one number if they read the same."""
    least = number(values.min())
    greatest = number(values.max())
    return least if least == greatest else f"{least} to {greatest}"
