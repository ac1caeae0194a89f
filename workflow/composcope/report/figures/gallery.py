"""Render every chart that the tables allow."""

import gc
import warnings
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from tqdm import tqdm

from composcope.core.results import has_scenes, of_dataset
from composcope.io.results import write_csv
from composcope.registry.analyses import ANALYSES
from composcope.report.figures.generalization import data_charts
from composcope.report.figures.scores import series_charts
from composcope.report.figures.style import (
    Chart,
    Tables,
    house_style,
    keeping_distinct,
    model_looks,
)
from composcope.util.loading import load
from composcope.util.messages import shortened, slug


def render_all(tables: Tables, folder: Path, every: bool = True) -> list[dict[str, str]]:
    """Write each chart as PNG, PDF and CSV, and list them for the report. Unless `every`, only
    those that the page shows."""
    folder.mkdir(parents=True, exist_ok=True)
    listing = []
    names = [*tables["models"]["model"], *tables["counts"]["concept"], *tables["counts"]["label"]]
    with house_style(), keeping_distinct(names), warnings.catch_warnings():
        # A label in a script that the font lacks is still right in the CSV and the report.
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        charts = (each for each in _charts(tables) if every or each[2].part != "file")
        for section, name, chart in tqdm(charts, "Figures", delay=10, leave=False):
            # Left to `savefig`, each format would draw the figure once more, only to lay it out.
            if engine := chart.figure.get_layout_engine():
                engine.execute(chart.figure)
                chart.figure.set_layout_engine(None)
            chart.figure.savefig(folder / f"{name}.png", dpi=130, metadata={"Software": None})
            chart.figure.savefig(folder / f"{name}.pdf", dpi=200, metadata={"CreationDate": None})
            write_csv(folder / f"{name}.csv", chart.data)
            texts = {"title": chart.title, "caption": chart.caption, "part": chart.part}
            listing.append({"section": section, "name": name, **texts})
            # A figure's parts refer to each other, so its pixels would linger long after this.
            chart.figure.clear()
            gc.collect(1)
    return listing


def _charts(tables: Tables) -> Iterator[tuple[str, str, Chart]]:
    looks = model_looks(tables["models"])
    for dataset in tables["datasets"]["dataset"]:
        own = of_dataset(tables, dataset)
        whole_models = {
            name: table[table["model"].isin(list(looks))] if "model" in table else table
            for name, table in own.items()
        }
        measured = set(own["metrics"]["metric"])
        of_analyses = (
            load(analysis.charts)(whole_models, looks)
            for analysis in ANALYSES
            if analysis.charts
            and analysis.needs != "nothing"
            and analysis.scenes == has_scenes(own)
            and all(metric.name in measured for metric in analysis.metrics[:1])
        )
        for chart in chain(*of_analyses, series_charts(own, looks), data_charts(own, looks)):
            yield f"dataset:{dataset}", shortened(f"{slug(dataset)}--{chart.name}"), chart
    for analysis in ANALYSES:
        if analysis.charts and analysis.needs == "nothing" and analysis.tables[0] in tables:
            section = analysis.tables[0].partition("/")[0]
            for chart in load(analysis.charts)(tables):
                yield section, f"{section}--{chart.name}", chart
