"""Write results as the workflow lays them out."""

from pathlib import Path

from composcope.figures.gallery import render_all
from composcope.files.formats import replacing
from composcope.files.results import write_tables
from composcope.report.page import render_report
from composcope.results import Results


def write_folder(folder: Path, results: Results) -> None:
    write_tables(folder, results)
    figures = render_all(results.tables, folder / "figures")
    with replacing(folder / "report.html") as page:
        page.write_text(render_report(results, figures, folder / "figures"), encoding="utf-8")
