"""The methods paragraph for a paper, and it and the main tables as LaTeX, for `booktabs`."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from composcope import __version__
from composcope.core.results import MAY_SAMPLE, has_new_batch, has_scenes, of_dataset
from composcope.core.training import MOST_SHUFFLED
from composcope.registry.analyses import evaluation_label
from composcope.report.findings import findings
from composcope.report.tables import Cell, MainTable, joined, main_evaluation, main_tables, number
from composcope.util.messages import shortened, slug


def methods_paragraph(tables: Mapping[str, pd.DataFrame]) -> str:
    """Return a paper's paragraph of methods for one data set's tables."""
    settings = dict(tables["provenance"][["key", "value"]].to_numpy().tolist())
    sentences = list(_on_data(tables))
    if has_scenes(tables):
        sentences += _on_binding(tables)
    else:
        sentences += _on_new_batch(tables)
        sentences += _on_pairs(tables)
        sentences += _on_rows_used(tables)
        sentences += _on_probes(tables, settings)
        sentences += _on_readouts(tables)
    sentences.append(f"The seed was {settings['evaluation.seed']}.")
    return " ".join(sentences)


def _dataset(tables: Mapping[str, pd.DataFrame]) -> pd.Series:
    return tables["datasets"].iloc[0]


def _independent_units(data: pd.Series) -> str:
    """Return the word for what the intervals count."""
    return "groups" if data["groups"] else str(data["items"])


def _value_counts(tables: Mapping[str, pd.DataFrame]) -> pd.Series:
    """Return each concept's number of values."""
    return tables["counts"].groupby("concept", sort=False).size()


def _on_data(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    data = _dataset(tables)
    items = data["items"]
    sizes = _value_counts(tables)
    concepts = joined([f"{name} ({size} values)" for name, size in sizes.items()], 8)
    models = tables["models"].query("layer.isna()")
    names = [
        f"{name} (a control)" if control else name
        for name, control in models[["model", "control"]].to_numpy()
    ]
    yield (
        f"We measured {joined(names, 8)} with composcope {__version__}, on "
        f"{data['images']:,} {items} of {data['dataset']}, which show {data['combinations']:,} "
        f"combinations of {concepts}."
    )
    if data["groups"]:
        yield f"The {items} form {data['groups']:,} groups, and no split divided a group."


def _on_binding(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    yield (
        "Binding follows Uselis, Koishigarina and Oh (2026). With whole bags of values held "
        "out in 5 folds, a scene counted as right if its whitened embedding was nearer to a "
        "least-squares prediction for its own two objects than to that for its swap. A scene "
        "and its swap weighed alike, and we report 2 × accuracy − 1, with 95% intervals over "
        f"{_independent_units(_dataset(tables))}."
    )


def _on_new_batch(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    if not has_new_batch(tables):
        return
    batch = tables["new_batch_margins"].query("over == 'all'")["name"].iloc[0]
    yield (
        f"For accuracy in a new batch, each {batch} was held out of training in turn, and read by "
        "a Gaussian model with a random shift for each batch and a random interaction of batch and "
        "class. Whether and how far to adapt to its unlabelled rows was chosen on the other "
        "batches. We report each class's mean recall over its batches, averaged over classes, with "
        "95% intervals over batches."
    )


def _on_pairs(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    data = _dataset(tables)
    items = data["items"]
    unit = _independent_units(data)
    if (tables["pairs"]["metric"] == "pair_transfer").any():
        yield (
            "For pair transfer, a linear discriminant that takes the concepts to be independent "
            "(the additive probe) was trained without some pairs of values and tested on them; its "
            "recall was scaled so that 0 is chance and 1 is perfect. The same probe was also "
            f"scored on new {items} of the pairs that it was trained on. The gap between the two "
            "was tested against that of additive data with the same factors, counts and noise."
        )
    if len(tables["pairs"]):
        yield (
            "Parallelism is the share of a concept's effect that does not depend on another "
            "concept's value, corrected for noise. Each concept got its lowest score over the "
            "other concepts, or 0 if that was negative. We report the mean over concepts, with 95% "
            f"intervals over {unit} and over the choice of folds. For these measures, columns were "
            "standardised if held-out rows were then read better, outlying rows were pulled in, "
            "copies counted once, and very rare values were left out."
        )


def _on_rows_used(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    data = _dataset(tables)
    items = data["items"]
    main = main_evaluation(tables)
    if data["complete_images"] < data["images"]:
        yield (
            f"Each pair of concepts used the {items} that had both labels. The other analyses used "
            f"the {data['complete_images']:,} that had every label."
        )
    scored = tables["metrics"].query("metric == 'pair_transfer' and concept != ''")["concept"]
    if scored.nunique() < len(_value_counts(tables)):
        yield f"Overall scores are means over {joined(list(scored.unique()), 8)} alone."
    sampled = [
        f"{int(main[f'rows_{name}']):,} for {label}"
        for name, label in MAY_SAMPLE.items()
        if 0 < main.get(f"rows_{name}", 0) < data["complete_images"]
    ]
    if sampled:
        yield f"Some analyses used a sample of the {items} from every cell: {joined(sampled)}."


def _on_probes(tables: Mapping[str, pd.DataFrame], settings: Mapping[str, str]) -> Iterator[str]:
    main = main_evaluation(tables)
    splits = f"{main['folds']} folds" if main["folds"] > 1 else "one split"
    has_cosines = tables["metrics"].query("metric == 'cosine_across'")["value"].notna().any()
    measures = "Accuracy, R² and cosines" if has_cosines else "Accuracy and R²"
    yield (
        f"{measures} are adapted from Uselis, Dittadi and Oh (2026), with "
        f"{splits} of the combinations ({evaluation_label(main['probe'], main['scoring'])})."
    )
    if "paper" in set(tables["evaluations"]["scoring"]):
        share = float(settings["evaluation.train_share"])
        yield f"Under in-sample scoring, the probes saw {100 * share:g}% of the combinations."
    if shuffles := int(settings["evaluation.shuffles"]):
        runs = "one run" if shuffles == 1 else f"{shuffles} runs"
        capped = main["rows_shuffles"] == MOST_SHUFFLED
        rows = f", whose probes trained on {MOST_SHUFFLED:,} rows" if capped else ""
        yield f"Their chance levels come from {runs} with permuted labels{rows}."


def _on_readouts(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    if not len(tables.get("benchmark", ())):
        return
    items = _dataset(tables)["items"]
    compared = []
    for (concept, other), rows in tables["benchmark"].groupby(["concept", "other"], sort=False):
        models = joined(list(rows["model"].unique()), 8)
        compared.append(f"{concept} with {other} for {models}")
    named = joined(compared, 8)
    yield (
        f"Readouts were compared on seen and unseen pairs of values, of {named}. The repaired "
        "readout mixes a Gaussian model of additive means, which lowers the scores of seen "
        "pairs, with compositional risk minimization (Mahajan et al.). Its weight and all "
        f"penalties, those of the baselines included, were chosen on validation {items} or on "
        f"held-out training {items}. No readout was fitted or tuned on test {items}."
    )


# Braces keep `[` and `*` from being read as the options of the line break before them.
_ESCAPES = str.maketrans(
    {
        **{sign: f"\\{sign}" for sign in "&%$#_{}"},
        **{sign: f"{{{sign}}}" for sign in "[]*"},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "`": r"\textasciigrave{}",
        '"': r"\texttt{\char34}",
    }
)
_HEADING_WIDTH = 10


def escaped(text: str) -> str:
    """Return the text on one line, in a form that LaTeX prints as it is."""
    one_line = " ".join(text.split())
    # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
    return re.sub(r"([-'])(?=\1)", r"\1{}", one_line.translate(_ESCAPES))


def file_name(dataset: str, name: str) -> str:
    """Return the name of the file that holds one of a data set's tables, or its methods."""
    stem = shortened(f"{slug(dataset)}--{name}")
    return f"{stem}.tex"


def write_latex(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    """Write each data set's main tables and methods paragraph into the folder, a file each."""
    for dataset in tables["datasets"]["dataset"]:
        dataset_tables = of_dataset(tables, dataset)
        ranking = findings(dataset_tables).ranking
        texts = {
            table.name: as_latex(table, dataset) for table in main_tables(dataset_tables, ranking)
        }
        texts["methods"] = escaped(methods_paragraph(dataset_tables)) + "\n"
        for name, text in texts.items():
            (folder / file_name(dataset, name)).write_text(text, encoding="utf-8", newline="")


def as_latex(table: MainTable, dataset: str) -> str:
    """Return a `table` environment, with each interval on a line below its value."""
    blank = [""] * len(table.stub)
    headings = [*map(escaped, table.stub), *(_stacked(column.label) for column in table.columns)]
    lines = [r"\toprule", _line(headings), r"\midrule"]
    for row in table.rows:
        values = (_signed(cell.value) if cell else "--" for cell in row.cells)
        lines.append(_line([*map(escaped, row.names), *values]) + "[-2pt]")
        lines.append(_line([*blank, *map(_interval, row.cells)]))
    if table.footers:
        lines.append(r"\midrule")
    for name, texts in table.footers.items():
        small_texts = [rf"{{\scriptsize {text}}}" for text in texts]
        lines.append(_line([name, *blank[1:], *small_texts]))
    caption = escaped(f"On {dataset}. {table.caption}")
    label = slug(dataset).replace("~", ":") + f"--{table.name}"
    alignments = "l" * len(table.stub) + "c" * len(table.columns)
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.",
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{caption}}}",
            rf"\label{{tab:{label}}}",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignments}}}",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            "\\end{table}\n",
        ]
    )


def _line(cells: Iterable[str]) -> str:
    return " & ".join(cells) + r" \\"


def _stacked(heading: str) -> str:
    lines = textwrap.wrap(heading, _HEADING_WIDTH, break_long_words=False)
    return r"\begin{tabular}[b]{@{}c@{}}" + r"\\".join(map(escaped, lines)) + r"\end{tabular}"


def _signed(value: float) -> str:
    return number(value).replace("-", "$-$")


def _interval(cell: Cell | None) -> str:
    if cell is None or pd.isna(cell.low):
        return ""
    return rf"{{\scriptsize [{_signed(cell.low)}, {_signed(cell.high)}]}}"
