"""`composcope run`."""

import os
import re
import sys
import textwrap
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

from composcope.commands.progress import run_briefly

CONFIG = Path("composcope.yaml")
# With these options, Snakemake's own output is what the user has asked for.
_ASK_FOR_OUTPUT = (
    "dryrun",
    "verbose",
    "printshellcmds",
    "lint",
    "report",
    "unlock",
    "touch",
    "until",
    "omit_from",
)


def workflow_root() -> Path:
    """A wheel holds the workflow inside the package; in a clone it lies around it."""
    package = Path(__file__).resolve().parents[1]
    return package / "_bundle" if (package / "_bundle").is_dir() else package.parents[1]


def snakemake_command(passed: list[str]) -> list[str]:
    root = workflow_root()

    def given(pattern: str) -> bool:
        return any(re.match(pattern, argument) for argument in passed)

    # Ours come first and end with an option of one value, so that a target is not taken for a file.
    own = []
    if CONFIG.exists() and not given("--configfile"):
        own += ["--configfile", str(CONFIG.absolute())]
    if not given(r"-[cj]|--(cores|jobs|profile|executor)\b"):
        own += ["--cores", "all"]
    own += ["--snakefile", str(root / "Snakefile")]
    if not given("--workflow-profile"):
        own += ["--workflow-profile", str(root / "profiles" / "default")]
    for index, argument in enumerate(passed[1:], start=1):
        shipped = root / "profiles" / argument
        if passed[index - 1] == "--profile" and not Path(argument).exists() and shipped.is_dir():
            passed = [*passed[:index], str(shipped), *passed[index + 1 :]]
    return [sys.executable, "-m", "snakemake", *own, *passed]


def main(arguments: Namespace) -> int:
    if find_spec("snakemake") is None:
        raise ModuleNotFoundError(name="snakemake")
    from snakemake.cli import get_argument_parser

    passed = [word for word in arguments.passed if word != "--full-log"]
    command = snakemake_command(passed)
    options = get_argument_parser().parse_args(passed)
    if (
        passed != arguments.passed
        or any(getattr(options, name) for name in _ASK_FOR_OUTPUT)
        or options.quiet is not None
    ):
        os.execv(sys.executable, command)
    status, complete = run_briefly(command)
    results = Path(options.directory or ".", "results")
    if complete and set(options.targets or ()) <= {"all", "default"}:
        _print_findings(results)
    return status


def _print_findings(results: Path) -> None:
    from composcope.common.results import of_dataset
    from composcope.files.results import read_results
    from composcope.report.findings import findings

    tables = read_results(results / ".state" / "summary.json").tables
    for dataset in tables["datasets"]["dataset"]:
        print(f"\nThe verdict on {dataset}")
        for question, sentences in findings(of_dataset(tables, dataset)).sections.items():
            print(f"\n{question}")
            for sentence in sentences:
                print(
                    textwrap.fill(
                        sentence,
                        100,
                        initial_indent="- ",
                        subsequent_indent="  ",
                        break_on_hyphens=False,
                    )
                )
    print(f"\nReport: {(results / 'report.html').absolute()}")
