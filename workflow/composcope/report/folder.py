"""Write results as the workflow lays them out."""

from pathlib import Path
from tempfile import TemporaryDirectory

from composcope.declarations.analyses import ANALYSES
from composcope.figures.gallery import render_all
from composcope.files.ledger import Ledger, files_in
from composcope.files.results import write_tables
from composcope.files.unrecorded import DATA_TABLES
from composcope.names import slug
from composcope.report.latex import write_latex
from composcope.report.page import render_report
from composcope.results import Results


def check_folder(folder: Path, dataset: str) -> None:
    """Refuse, before any work, a folder in which an audit would overwrite the user's files."""
    if (folder / ".state" / "stamps").exists():
        raise ValueError(f"{folder} holds a workflow's results. Give the audit another folder.")
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give the audit a folder.")
    tables = {
        *DATA_TABLES,
        "associations",
        "deviations",
        "rank_correlations",
        *(name for each in ANALYSES for name in each.tables),
    }
    names = ["metrics.csv", "report.html", *(f"tables/{name}.csv" for name in tables)]
    prefix = slug(dataset)[:200]
    named = [*folder.glob(f"figures/{prefix}--*"), *folder.glob(f"tables/{prefix}--*.tex")]
    ledger = Ledger(folder)
    ledger.check({*(folder / name for name in names), *named, *ledger.files()})


def write_folder(folder: Path, results: Results) -> None:
    """Replace an earlier audit's files, and leave all others alone."""
    check_folder(folder, results.tables["datasets"]["dataset"].iloc[0])
    ledger = Ledger(folder)
    with TemporaryDirectory() as name:
        made = Path(name)
        write_tables(made, results)
        write_latex(made / "tables", results.tables)
        figures = render_all(results.tables, made / "figures")
        page = render_report(results, figures, made / "figures")
        (made / "report.html").write_text(page, encoding="utf-8")
        targets = [folder / path.relative_to(made) for path in files_in(made)]
        earlier = ledger.files()
        ledger.check({*targets, *earlier})
        ledger.publish(made, folder)
    for path in set(earlier) - set(targets):
        path.unlink()
