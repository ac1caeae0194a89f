"""Write results as the workflow lays them out."""

from contextlib import nullcontext
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from composcope.common.names import slug
from composcope.common.results import Results
from composcope.declarations.analyses import ANALYSES
from composcope.figures.gallery import render_all
from composcope.files.atomic import check_writable, remove_partial_files
from composcope.files.digests import files_in
from composcope.files.ledger import Ledger
from composcope.files.results import write_tables
from composcope.files.unrecorded import DATA_TABLES
from composcope.report.latex import write_latex
from composcope.report.page import render_report

_INCOMPLETE = "INCOMPLETE.txt"
_EXPLANATION = (
    "An audit is being written here, or was stopped while it was. These files may come from two "
    "audits: do not use them. Running the audit again makes the folder whole.\n"
)


def check_folder(folder: Path, dataset: str) -> None:
    """Refuse, before any work, a folder that cannot be written or where files are in the way."""
    if (folder / ".state" / "stamps").exists():
        raise ValueError(f"{folder} holds a workflow's results. Give the audit another folder.")
    check_writable(folder)
    tables = {
        *DATA_TABLES,
        "associations",
        "deviations",
        "layers",
        "rank_correlations",
        *(name for analysis in ANALYSES for name in analysis.tables),
    }
    names = ["metrics.csv", "report.html", *(f"tables/{name}.csv" for name in tables)]
    prefix = slug(dataset)[:200]
    named = [*folder.glob(f"figures/{prefix}--*"), *folder.glob(f"tables/{prefix}--*.tex")]
    ledger = Ledger(folder)
    with _lock(folder) if (folder / ".state").exists() else nullcontext():
        ledger.check({*(folder / name for name in names), *named, *ledger.files()})


def write_folder(folder: Path, results: Results) -> None:
    """Replace an earlier audit's files, and leave all others alone."""
    check_folder(folder, results.tables["datasets"]["dataset"].iloc[0])
    with TemporaryDirectory() as name:
        made = Path(name)
        write_tables(made, results)
        write_latex(made / "tables", results.tables)
        figures = render_all(results.tables, made / "figures")
        page = render_report(results, figures, made / "figures")
        (made / "report.html").write_text(page, encoding="utf-8")
        publish(made, folder)


def publish(made: Path, folder: Path) -> None:
    """Put the files of `made` in the place of an earlier audit's, one audit at a time."""
    with _lock(folder):
        _publish(made, folder)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".state" / "audit.lock")


def _publish(made: Path, folder: Path) -> None:
    """All the earlier files go before any new one comes, and the report is the last to come."""
    ledger = Ledger(folder)
    names = [path.relative_to(made) for path in files_in(made)]
    earlier = ledger.files()
    ledger.check({*(folder / name for name in names), *earlier})
    ledger.begin()
    (folder / _INCOMPLETE).write_text(_EXPLANATION, encoding="utf-8")
    for path in sorted(earlier, key=lambda path: path.suffix != ".html"):
        path.unlink()
    for place in {folder / ".state" / "written", *(folder / name.parent for name in names)}:
        remove_partial_files(place)
    for name in sorted(names, key=lambda path: path.suffix == ".html"):
        ledger.publish(made / name, folder / name)
    (folder / _INCOMPLETE).unlink()
