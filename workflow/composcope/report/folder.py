"""Write results as the workflow lays them out."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from tempfile import TemporaryDirectory

from filelock import FileLock

from composcope.core.results import Results
from composcope.io.disk import check_writable, files_in
from composcope.io.ledger import Ledger
from composcope.io.results import write_tables
from composcope.registry.analyses import BY_DEFAULT, ON_REQUEST
from composcope.report.latex import write_latex
from composcope.report.page import render_report
from composcope.util.loading import load

# An audit that made any of these was asked for more than the default, and gets every figure.
_ASKED_FOR = {table for name in ON_REQUEST if name not in BY_DEFAULT for table in ON_REQUEST[name]}


def check_folder(folder: Path) -> None:
    """Refuse, before any work, a folder that an audit cannot be written to."""
    if (folder / ".state" / "stamps").exists():
        raise ValueError(f"{folder} holds a workflow's results. Give the audit another folder.")
    check_writable(folder)
    if (folder / ".state").exists():
        with _lock(folder):
            Ledger(folder).finish_swap()


def write_folder(
    folder: Path, results: Results, inputs: Iterable[Path] = (), draw: bool = True
) -> None:
    """Replace an earlier audit's files, and leave all others alone."""
    check_folder(folder)
    with TemporaryDirectory() as name:
        made = Path(name)
        write_tables(made, results)
        write_latex(made / "tables", results.tables)
        figures = []
        if draw:
            # The plotting libraries take a second to load.
            render_all = load("report.figures.gallery:render_all")
            every = not results.tables.keys().isdisjoint(_ASKED_FOR)
            figures = render_all(results.tables, made / "figures", every)
        page = render_report(results, figures, made / "figures")
        (made / "report.html").write_text(page, encoding="utf-8")
        publish(made, folder, inputs)


def publish(made: Path, folder: Path, inputs: Iterable[Path] = ()) -> None:
    """Put the files of `made` in the place of an earlier audit's, one audit at a time."""
    ledger, staged = Ledger(folder, inputs), folder / ".state" / "staged"
    with _lock(folder):
        ledger.finish_swap()
        shutil.rmtree(staged, ignore_errors=True)
        try:
            names = [path.relative_to(made) for path in files_in(made)]
            for name in names:
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(made / name, staged / name)
            ledger.swap_in({name: staged / name for name in names})
        except OSError as error:
            raise OSError(f"Cannot write in {folder}: {error.strerror or error}.") from error
        finally:
            shutil.rmtree(staged, ignore_errors=True)


def _lock(folder: Path) -> FileLock:
    return FileLock(folder / ".state" / "audit.lock")
