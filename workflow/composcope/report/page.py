"""Assemble the report. Pictures, tables, style and script are all inside the page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from composcope import __version__
from composcope.results import Results

_HEADLINES = ("accuracy", "r2_whitened", "r2_logit", "r2_raw", "cosine_within", "cosine_across")


def render_report(results: Results, figures: Sequence[Mapping[str, str]], folder: Path) -> str:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["number"] = _number
    tables = results.tables
    embedded = [
        {
            **figure,
            **{kind: _base64(folder / f"{figure['name']}.{kind}") for kind in ("png", "csv")},
        }
        for figure in figures
    ]
    return environment.get_template("page.html").render(
        version=__version__,
        warnings=results.warnings,
        headlines=_HEADLINES,
        datasets=[_dataset(tables, row) for row in tables["datasets"].to_dict("records")],
        figures=embedded,
        config=tables["config"].to_dict("records"),
    )


def _dataset(tables: Mapping[str, pd.DataFrame], overview: Mapping[Any, Any]) -> dict[str, Any]:
    own = {
        name: table[table["dataset"] == overview["dataset"]]
        for name, table in tables.items()
        if "dataset" in table
    }
    overall = own["metrics"][own["metrics"]["concept"] == ""]
    comparison = [
        {"key": key, "cells": {row["metric"]: row for row in group.to_dict("records")}}
        for key, group in overall.groupby(["model", "probe", "scoring"], sort=False)
    ]
    return {
        "name": overview["dataset"],
        "overview": overview,
        "comparison": comparison,
        "counts": _grouped(own["counts"], "concept"),
        "duplicates": len(own["duplicates"]) if "duplicates" in own else None,
        "provenance": _grouped(own["provenance"], "model"),
    }


def _grouped(table: pd.DataFrame, column: str) -> list[tuple[Any, list[Any]]]:
    return [(key, group.to_dict("records")) for key, group in table.groupby(column, sort=False)]


def _base64(path: Path) -> str:
    return base64.b64encode(path.read_bytes()).decode()


def _number(value: float, digits: int = 2) -> str:
    # Adding zero turns a rounded −0.0 into 0.0.
    return "–" if pd.isna(value) else f"{round(value, digits) + 0.0:.{digits}f}"
