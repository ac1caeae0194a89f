"""Render every chart that the tables allow."""

import gc
import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from composcope.core.results import has_new_batch, has_scenes, of_dataset
from composcope.io.results import write_csv
from composcope.registry.analyses import ANALYSES, Analysis
from composcope.report.figures.generalization import data_charts
from composcope.report.figures.scores import series_charts
from composcope.report.figures.style import (
    Chart,
    Look,
    Tables,
    house_style,
    keeping_distinct,
    model_looks,
)
from composcope.util.loading import load
from composcope.util.messages import shortened, slug
from composcope.util.progress import progress

_FIRST_SCREEN = ("example", "ranking")


class _NamedChart(NamedTuple):
    """A chart with its section of the report, and the name of its files."""

    section: str
    name: str
    chart: Chart


def render_all(tables: Tables, folder: Path, every: bool = True) -> list[dict[str, str]]:
    """Write each chart as PNG, PDF and CSV, and return their list for the report.

    Unless `every`, only those that the page shows are written.
    """
    folder.mkdir(parents=True, exist_ok=True)
    listing = []
    names = [*tables["models"]["model"], *tables["counts"]["concept"], *tables["counts"]["label"]]
    with house_style(), keeping_distinct(names), warnings.catch_warnings():
        # A label in a script that the font lacks is still right in the CSV and the report.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        charts = (named for named in _charts(tables) if every or named.chart.part != "file")
        for section, name, chart in progress(charts, "Figures", delay=10, leave=False):
            _write(chart, folder, name)
            texts = {"title": chart.title, "caption": chart.caption, "part": chart.part}
            listing.append({"section": section, "name": name, **texts})
            # A figure's parts refer to each other, so its pixels would linger long after this.
            chart.figure.clear()
            gc.collect(1)
    return listing


def _write(chart: Chart, folder: Path, name: str) -> None:
    # Left to `savefig`, each format would draw the figure once more, only to lay it out.
    if engine := chart.figure.get_layout_engine():
        engine.execute(chart.figure)
        chart.figure.set_layout_engine(None)
    chart.figure.savefig(folder / f"{name}.png", dpi=130, metadata={"Software": None})
    chart.figure.savefig(folder / f"{name}.pdf", dpi=200, metadata={"CreationDate": None})
    write_csv(folder / f"{name}.csv", chart.data)


def _charts(tables: Tables) -> Iterator[_NamedChart]:
    """Yield the charts of each data set, and then those of the papers' experiments."""
    looks = model_looks(tables["models"])
    for dataset in tables["datasets"]["dataset"]:
        for chart in _dataset_charts(of_dataset(tables, dataset), looks):
            name = shortened(f"{slug(dataset)}--{chart.name}")
            yield _NamedChart(f"dataset:{dataset}", name, chart)
    for analysis in ANALYSES:
        if analysis.charts and analysis.needs == "nothing" and analysis.tables[0] in tables:
            section = analysis.tables[0].partition("/")[0]
            for chart in load(analysis.charts)(tables):
                yield _NamedChart(section, f"{section}--{chart.name}", chart)


def _dataset_charts(tables: Tables, looks: dict[str, Look]) -> Iterator[Chart]:
    # Only whole models have a look, so this leaves out the layers.
    of_whole_models = {
        name: table[table["model"].isin(list(looks))] if "model" in table else table
        for name, table in tables.items()
    }
    has_batch = has_new_batch(tables)
    for analysis in ANALYSES:
        if analysis.charts and _applies(analysis, tables):
            for chart in load(analysis.charts)(of_whole_models, looks):
                # The first screen shows what its answers are about.
                gives_way = has_batch and not analysis.needs_batch and chart.part in _FIRST_SCREEN
                yield replace(chart, part="transfer") if gives_way else chart
    yield from series_charts(tables, looks)
    yield from data_charts(tables, looks)


def _applies(analysis: Analysis, tables: Tables) -> bool:
    """Say whether the analysis suits this data set, and its first metric, if any, was measured."""
    if analysis.needs == "nothing" or analysis.scenes != has_scenes(tables):
        return False
    return not analysis.metrics or analysis.metrics[0].name in set(tables["metrics"]["metric"])
