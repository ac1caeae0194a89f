"""Run one stage: `python -P launch.py JOB --threads N --log FILE`.

The package is loaded from beside this file. Putting its parent on the path would, in an installed
copy, also leak all of Snakemake's environment into a rule's own.
"""

import argparse
import gc
import importlib.util
import json
import logging
import os
import sys
import traceback
from importlib import import_module
from pathlib import Path

ERROR_PREFIX = "composcope error"


def load_package() -> None:
    """Import the copy of composcope that this file is part of."""
    package = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location("composcope", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["composcope"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["composcope"])


def _parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", type=json.loads)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    return parser.parse_args()


def _start_logging(subject: str, log: Path) -> None:
    logger = logging.getLogger("composcope")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": subject}))
    logger.addHandler(terminal)
    logger.addHandler(logging.FileHandler(log, "w", encoding="utf-8"))


def _report_failure(error: Exception, subject: str, log: Path) -> None:
    """Print one line about the error that is being handled, and put its traceback in the log."""
    if isinstance(error, ModuleNotFoundError):
        cause = import_module("composcope.util.messages").missing_extra(error.name)
    elif isinstance(error, ValueError | OSError):
        cause = str(error)
    else:
        cause = f"{type(error).__name__}: {error} (details in {log})"
    message = f"{ERROR_PREFIX} in {subject}: {cause}"
    print(message, file=sys.stderr)
    logging.shutdown()
    with log.open("a", encoding="utf-8") as file:
        file.write(f"{traceback.format_exc()}\n{message}\n")


def main() -> int:
    """Run the job that the command line describes, and return the exit status."""
    arguments = _parse_arguments()
    description = arguments.job
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(arguments.threads)
    if not sys.stderr.isatty():
        # These libraries would otherwise draw their progress bars into a log file.
        for library in ("HF_HUB", "HF_DATASETS"):
            os.environ.setdefault(f"{library}_DISABLE_PROGRESS_BARS", "1")
    about = " ".join(text for name, text in description["wildcards"].items() if name != "part")
    subject = f"{description['stage']} {about}".strip()
    _start_logging(subject, arguments.log)
    load_package()
    try:
        job = import_module("composcope.pipeline.job").Job(description, arguments.threads, about)
        job.run()
    except Exception as error:
        _report_failure(error, subject, arguments.log)
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    # Collecting every library's objects at the exit would take longer than many a job does.
    gc.freeze()
    sys.exit(status)
