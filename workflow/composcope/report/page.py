"""Assemble the report. Pictures, tables, style and script are all inside the page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from composcope import __version__
from composcope.declarations.analyses import HEADLINES, METRICS
from composcope.report import survey
from composcope.report.findings import findings
from composcope.results import Results, main_rows, of_dataset

_PAPERS = (
    ("theory", "Theory", "On the necessary conditions of compositional models"),
    (
        "signatures",
        "Concept signatures",
        "Simple mechanisms for representing, indexing and manipulating concepts",
    ),
)


def render_report(results: Results, figures: Sequence[Mapping[str, str]], folder: Path) -> str:
    tables = results.tables
    embedded = [
        {
            **figure,
            **{kind: _base64(folder / f"{figure['name']}.{kind}") for kind in ("png", "csv")},
        }
        for figure in figures
    ]
    papers = [
        {
            "section": section,
            "title": title,
            "source": source,
            "claims": _records(tables, f"{section}/claims"),
        }
        for section, title, source in _PAPERS
        if any(figure["section"] == section for figure in figures)
    ]
    return _template("page.html").render(
        version=__version__,
        warnings=results.warnings,
        headlines=HEADLINES,
        survey_columns=survey.COLUMNS,
        published={name: each.published for name, each in METRICS.items() if each.published},
        datasets=[
            _dataset(name, of_dataset(tables, name)) for name in tables["datasets"]["dataset"]
        ],
        papers=papers,
        figures=embedded,
        config=_records(tables, "config"),
    )


def render_for_notebook(results: Results) -> str:
    metrics = results.tables["metrics"]
    rows = metrics[metrics["concept"] == ""].to_dict("records")
    sentences = findings(results.tables).sentences
    return _template("notebook.html").render(
        sentences=sentences, warnings=results.warnings, rows=rows
    )


def _template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"number": _number, "tuple": tuple}
    return environment.get_template(name)


def _dataset(name: str, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    found = findings(tables)
    overall = tables["metrics"][tables["metrics"]["concept"] == ""]
    comparison = [
        {"key": key, "cells": cells}
        for key, cells in _by_metric(overall, ["model", "probe", "scoring"])
    ]
    differences = main_rows(tables, "differences")
    from_best = differences[differences["other"].isin(found.ranking[:1])]
    return {
        "name": name,
        "overview": _records(tables, "datasets")[0],
        "findings": found,
        "protocol": main_rows(tables, "evaluations").iloc[0],
        "comparison": comparison,
        "paper": [row for row in comparison if row["key"][2] == "paper"],
        "differences": _by_metric(from_best, "model"),
        "survey": _beside_survey(tables),
        "notes": _grouped(tables["notes"], "note") if "notes" in tables else [],
        "headroom": _records(tables, "headroom"),
        "counts": _grouped(tables["counts"], "concept"),
        "duplicates": len(tables["duplicates"]) if "duplicates" in tables else None,
        "provenance": _grouped(tables["provenance"], "model"),
    }


def _beside_survey(tables: Mapping[str, pd.DataFrame]) -> list[tuple[Any, Any]]:
    if (published := survey.published_rows(tables)).empty:
        return []
    own = survey.headline_rows(tables).query("layer.isna()")
    rows = pd.concat([own.assign(source="this run"), published.assign(source="survey")])
    return _by_metric(rows, ["model", "source"])


def _records(tables: Mapping[str, pd.DataFrame], name: str) -> list[Any]:
    return tables[name].to_dict("records") if name in tables else []


def _grouped(table: pd.DataFrame, columns: str | list[str]) -> list[tuple[Any, list[Any]]]:
    return [(key, group.to_dict("records")) for key, group in table.groupby(columns, sort=False)]


def _by_metric(table: pd.DataFrame, columns: str | list[str]) -> list[tuple[Any, Any]]:
    return [(key, {row["metric"]: row for row in rows}) for key, rows in _grouped(table, columns)]


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _number(value: float, digits: int = 2) -> str:
    # Adding zero turns a rounded −0.0 into 0.0.
    return "–" if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}"
