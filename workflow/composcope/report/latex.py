"""The methods paragraph for a paper, and it and the main tables as LaTeX, for `booktabs`."""

import re
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

import pandas as pd

from composcope import __version__
from composcope.core.results import MAY_SAMPLE, has_scenes, of_dataset
from composcope.registry.analyses import evaluation_label
from composcope.report.findings import findings
from composcope.report.tables import Cell, MainTable, joined, main_tables, number
from composcope.util.messages import shortened, slug


def methods_paragraph(tables: Mapping[str, pd.DataFrame]) -> str:
    return " ".join(_sentences(tables))


def _sentences(tables: Mapping[str, pd.DataFrame]) -> Iterator[str]:
    data, models = tables["datasets"].iloc[0], tables["models"].query("layer.isna()")
    main = tables["evaluations"][tables["evaluations"]["main"]].iloc[0]
    items = data["items"]
    settings = dict(tables["provenance"][["key", "value"]].to_numpy().tolist())
    sizes = tables["counts"].groupby("concept", sort=False).size()
    concepts = joined([f"{name} ({size} values)" for name, size in sizes.items()], 8)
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
    unit = "groups" if data["groups"] else items
    if has_scenes(tables):
        yield (
            "Binding follows Uselis, Koishigarina and Oh (2026). With whole bags of values held "
            "out in 5 folds, a scene counted as right if its whitened embedding was nearer to a "
            "least-squares prediction for its own two objects than to that for its swap. A scene "
            "and its swap weighed alike, and we report 2 × accuracy − 1, with 95% intervals over "
            f"{unit}. The seed was {settings['evaluation.seed']}."
        )
        return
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
            f"intervals over {unit} and over the choice of folds. For these measures, columns of "
            "unusual scale were rescaled, outlying rows were pulled in, copies counted once, and "
            "very rare values were left out."
        )
    if data["complete_images"] < data["images"]:
        yield (
            f"Each pair of concepts used the {items} that had both labels. The other analyses used "
            f"the {data['complete_images']:,} that had every label."
        )
    scored = tables["metrics"].query("metric == 'pair_transfer' and concept != ''")["concept"]
    if scored.nunique() < len(sizes):
        yield f"Overall scores are means over {joined([*scored.unique()], 8)} alone."
    sampled = [
        f"{int(main[f'rows_{name}']):,} for {label}"
        for name, label in MAY_SAMPLE.items()
        if 0 < main.get(f"rows_{name}", 0) < data["complete_images"]
    ]
    if sampled:
        yield f"Some analyses used a sample of the {items} from every cell: {joined(sampled)}."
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
        yield f"Their chance levels come from {runs} with permuted labels."
    if len(tables.get("benchmark", ())):
        models_of = tables["benchmark"].groupby(["concept", "other"], sort=False)["model"].unique()
        named = joined(
            [
                f"{a} with {b} for {joined([*own], 8)}"
                for (a, b), own in zip(models_of.index, models_of, strict=True)
            ],
            8,
        )
        yield (
            f"Readouts were compared on seen and unseen pairs of values, of {named}. The repaired "
            "readout mixes a Gaussian model of additive means, which lowers the scores of seen "
            "pairs, with compositional risk minimization (Mahajan et al.). Its weight and all "
            f"penalties, those of the baselines included, were chosen on validation {items} or on "
            f"held-out training {items}. No readout was fitted or tuned on test {items}."
        )
    yield f"The seed was {settings['evaluation.seed']}."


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
    one_line = " ".join(text.split())
    # TeX would join two hyphens into a dash, and two apostrophes into a quotation mark.
    return re.sub(r"([-'])(?=\1)", r"\1{}", one_line.translate(_ESCAPES))


def file_name(dataset: str, name: str) -> str:
    return f"{shortened(f'{slug(dataset)}--{name}')}.tex"


def write_latex(folder: Path, tables: Mapping[str, pd.DataFrame]) -> None:
    for dataset in tables["datasets"]["dataset"]:
        own = of_dataset(tables, dataset)
        texts = {
            table.name: as_latex(table, dataset)
            for table in main_tables(own, findings(own).ranking)
        }
        texts["methods"] = escaped(methods_paragraph(own)) + "\n"
        for name, text in texts.items():
            (folder / file_name(dataset, name)).write_text(text, encoding="utf-8", newline="")


def as_latex(table: MainTable, dataset: str) -> str:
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
        lines.append(_line([name, *blank[1:], *(rf"{{\scriptsize {text}}}" for text in texts)]))
    return "\n".join(
        [
            r"% Needs \usepackage{booktabs}. With graphicx too, a wide table shrinks to fit.",
            r"\begin{table}",
            r"\centering\small\setlength{\tabcolsep}{3pt}",
            rf"\caption{{{escaped(f'On {dataset}. {table.caption}')}}}",
            rf"\label{{tab:{slug(dataset).replace('~', ':')}--{table.name}}}",
            r"\providecommand{\resizebox}[3]{#3}",
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{'l' * len(table.stub)}{'c' * len(table.columns)}}}",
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
