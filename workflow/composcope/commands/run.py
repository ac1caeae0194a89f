"""`composcope run`."""

import os
import re
import sys
from argparse import Namespace
from importlib.util import find_spec
from pathlib import Path

CONFIG = Path("composcope.yaml")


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
    os.execv(sys.executable, snakemake_command(arguments.passed))
