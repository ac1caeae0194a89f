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
    package = Path(__file__).resolve().parents[1]
    spec = importlib.util.spec_from_file_location("composcope", package / "__init__.py")
    assert spec is not None and spec.loader is not None
    sys.modules["composcope"] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(sys.modules["composcope"])


def main() -> int:
    parser = argparse.ArgumentParser()
    parser.add_argument("job", type=json.loads)
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--log", type=Path, required=True)
    arguments = parser.parse_args()
    description, log = arguments.job, arguments.log
    for library in ("OMP", "OPENBLAS", "MKL"):
        os.environ[f"{library}_NUM_THREADS"] = str(arguments.threads)
    about = " ".join(text for name, text in description["wildcards"].items() if name != "part")
    subject = f"{description['stage']} {about}".strip()

    logger = logging.getLogger("composcope")
    logger.setLevel(logging.INFO)
    logger.propagate = False
    terminal = logging.StreamHandler()
    terminal.setFormatter(logging.Formatter("[%(job)s] %(message)s", defaults={"job": subject}))
    logger.addHandler(terminal)
    logger.addHandler(logging.FileHandler(log, "w", encoding="utf-8"))
    load_package()
    try:
        import_module("composcope.pipeline.job").Job(description, arguments.threads, about).run()
    except Exception as error:
        expected = isinstance(error, ValueError | OSError)
        cause = str(error) if expected else f"{type(error).__name__}: {error} (details in {log})"
        if isinstance(error, ModuleNotFoundError):
            cause = import_module("composcope.util.messages").missing_extra(error.name)
        message = f"{ERROR_PREFIX} in {subject}: {cause}"
        print(message, file=sys.stderr)
        logging.shutdown()
        with log.open("a", encoding="utf-8") as file:
            file.write(f"{traceback.format_exc()}\n{message}\n")
        return 1
    return 0


if __name__ == "__main__":
    status = main()
    # Collecting every library's objects at the exit would take longer than many a job does.
    gc.freeze()
    sys.exit(status)
