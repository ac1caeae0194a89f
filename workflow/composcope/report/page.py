"""Assemble the report. Pictures, tables, style and script are all inside the page."""

import base64
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined, Template

from composcope import __version__
from composcope.analyses.outcomes import Outcome
from composcope.core.results import Results, has_new_batch, has_scenes, of_dataset
from composcope.io.results import csv_text
from composcope.registry.analyses import METRICS
from composcope.report import latex
from composcope.report.findings import Findings, findings
from composcope.report.latex import methods_paragraph
from composcope.report.tables import main_tables, number
from composcope.util.messages import once_each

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
            **{
                kind: _base64((folder / f"{figure['name']}.{kind}").read_bytes())
                for kind in ("png", "csv")
            },
        }
        for figure in figures
        if figure["part"] != "file"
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
        warnings=once_each(results.warnings),
        datasets=[
            _dataset(name, of_dataset(tables, name)) for name in tables["datasets"]["dataset"]
        ],
        papers=papers,
        figures=embedded,
        config=_records(tables, "config"),
    )


def render_for_notebook(results: Results) -> str:
    metrics = results.tables["metrics"]
    rows = metrics[metrics["concept"] == ""].dropna(subset="value")
    return _template("notebook.html").render(
        found=findings(results.tables),
        warnings=results.warnings,
        rows=rows.to_dict("records"),
        has_chance=rows["chance"].notna().any(),
    )


def _template(name: str) -> Template:
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "number": number,
        "latex": latex.as_latex,
        "csv": csv_text,
        "base64": _base64,
    }
    environment.globals |= {"tex_name": latex.file_name, "metrics": METRICS}
    return environment.get_template(name)


def _dataset(name: str, tables: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    found = findings(tables)
    return {
        "name": name,
        "overview": _records(tables, "datasets")[0],
        "findings": found,
        "has_scenes": has_scenes(tables),
        "has_batch": has_new_batch(tables),
        "breaking": None if has_new_batch(tables) else _breaking_pair(tables, found),
        "tables": main_tables(tables, found.ranking),
        "methods": methods_paragraph(tables),
        "notes": _grouped(tables["notes"], "note"),
        "headroom": _records(tables, "headroom"),
        "counts": _grouped(tables["counts"], "concept"),
        "sentences": list(filter(_has_text, _records(tables, "examples"))),
        "duplicates": len(tables["duplicates"]) if "duplicates" in tables else None,
        "read": [row for row in _records(tables, "provenance") if row["key"] == "read"],
        "provenance": _grouped(tables["provenance"], "model"),
    }


def _breaking_pair(tables: Mapping[str, pd.DataFrame], found: Findings) -> dict[str, Any] | None:
    """Return examples of the worst cell, in the model that the answers are about.

    There is none unless some cell is significantly worse when it is held out.
    """
    chosen = min(found.models, key=lambda model: model.control, default=None)
    target = chosen.named if chosen else None
    if chosen is None or target is None or target.worst_cell is None:
        return None
    examples = [row for row in _records(tables, "pair_examples") if row["model"] == chosen.model]
    images = [row for row in examples if row.get("png") or _has_text(row)]
    if not images:
        return None
    return {"breaks": target.outcome == Outcome.BREAKS, "images": images}


def _has_text(row: Mapping[str, Any]) -> bool:
    return isinstance(row.get("text"), str)


def _records(tables: Mapping[str, pd.DataFrame], name: str) -> list[Any]:
    return tables[name].to_dict("records") if name in tables else []


def _grouped(table: pd.DataFrame, columns: str | list[str]) -> list[tuple[Any, list[Any]]]:
    return [(key, group.to_dict("records")) for key, group in table.groupby(columns, sort=False)]


def _base64(content: bytes | str) -> str:
    return base64.b64encode(content.encode() if isinstance(content, str) else content).decode()
