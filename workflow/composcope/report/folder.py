"""Write results as the workflow lays them out."""

from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from composcope.core.results import Results
from composcope.io.disk import check_writable, files_in, remove_partial_files
from composcope.io.ledger import Ledger
from composcope.io.results import write_tables
from composcope.report.figures.gallery import render_all
from composcope.report.latex import write_latex
from composcope.report.page import render_report

_INCOMPLETE = "INCOMPLETE.txt"
_EXPLANATION = (
    "An audit is being written here, or was stopped while it was. These files may come from two "
    "audits: do not use them. Running the audit again makes the folder whole.\n"
)


def check_folder(folder: Path) -> None:
    """Refuse, before any work, a folder that an audit cannot be written to."""
    if (folder / ".state" / "stamps").exists():
        raise ValueError(f"{folder} holds a workflow's results. Give the audit another folder.")
    check_writable(folder)


def write_folder(folder: Path, results: Results, inputs: Iterable[Path] = ()) -> None:
    """Replace an earlier audit's files, and leave all others alone."""
    check_folder(folder)
    with TemporaryDirectory() as name:
        made = Path(name)
        write_tables(made, results)
        write_latex(made / "tables", results.tables)
        figures = render_all(results.tables, made / "figures")
        page = render_report(results, figures, made / "figures")
        (made / "report.html").write_text(page, encoding="utf-8")
        publish(made, folder, inputs)


def publish(made: Path, folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Put the files of `made` in the place of an earlier audit's, one audit at a time."""
    with _lock(folder):
        _publish(made, Ledger(folder, inputs))


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".state" / "audit.lock")


def _publish(made: Path, ledger: Ledger) -> None:
    """All the earlier files go before any new one comes, and the report is the last to come."""
    folder = ledger.folder
    names = [path.relative_to(made) for path in files_in(made)]
    ledger.clear_the_way([*(folder / name for name in names), *ledger.files()])
    (folder / _INCOMPLETE).write_text(_EXPLANATION, encoding="utf-8")
    for path in sorted(ledger.files(), key=lambda path: path.suffix != ".html"):
        path.unlink()
    for place in {folder / ".state" / "written", *(folder / name.parent for name in names)}:
        remove_partial_files(place)
    for name in sorted(names, key=lambda path: path.suffix == ".html"):
        ledger.publish(made / name, folder / name)
    (folder / _INCOMPLETE).unlink()
