"""The main tables and the methods paragraph as LaTeX. The tables need only booktabs."""

import re
import textwrap
from collections.abc import Iterable, Mapping
from pathlib import Path

import pandas as pd

from composcope.common.names import shortened, slug
from composcope.common.results import of_dataset
from composcope.report.findings import findings
from composcope.report.methods import methods_paragraph
from composcope.report.tables import Cell, MainTable, main_tables, number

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
