"""Snakemake's scheduler and our jobs, in forks of one process that has the libraries loaded.

Starting Python anew takes Snakemake and each of its jobs seconds, which is most of a small run. A
fork still has its own folder, environment and copy of composcope. It has no shell, and it cannot
show that a job imports too much or too little. Tests of those things start a real run.
"""

import multiprocessing
import os
import runpy
import shlex
import subprocess
import sys
import tempfile
import threading
import traceback
from pathlib import Path
from types import SimpleNamespace

from tqdm import tqdm

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        *("snakemake.cli", "snakemake.workflow", "jsonschema", "huggingface_hub", "h5py"),
        *("pandas", "pyarrow.parquet", "scipy.stats", "scipy.io", "sklearn.linear_model"),
        *("seaborn", "matplotlib.backends.backend_pdf", "torch", "timm"),
    ]
)


def run_snakemake(arguments, folder, environment):
    """Return the exit status, and all that was printed."""
    with tempfile.NamedTemporaryFile() as log:
        words = list(map(str, arguments))
        process = _CONTEXT.Process(target=_snakemake, args=(words, folder, environment, log.name))
        process.start()
        process.join()
        return process.exitcode, Path(log.name).read_text()


def _snakemake(arguments, folder, environment, log):
    import snakemake.cli

    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environment)
    with Path(log).open("a") as file:
        os.dup2(file.fileno(), 1)
        os.dup2(file.fileno(), 2)
    # Snakemake tells its main process from a job's by these.
    multiprocessing.current_process().name = "MainProcess"
    sys.argv = ["snakemake", *arguments]
    sys.modules["snakemake.shell"].sp = SimpleNamespace(**vars(subprocess) | {"Popen": _Job})
    snakemake.cli.main(arguments)


class _Job:
    """It stands in for the shell that would run `python -P launch.py …`."""

    # A fork has only one thread. No other may be forking, and so holding a lock, at that moment.
    _forking = threading.Lock()

    def __init__(self, command, env, **_):
        words = shlex.split(command)
        words = words[words.index("-P") + 1 :]
        with self._forking:
            self.pid = os.fork()
        if not self.pid:
            os._exit(_launch(words, env))

    def wait(self):
        return os.waitstatus_to_exitcode(os.waitpid(self.pid, 0)[1])


def _launch(words, environment):
    os.environ.update(environment)
    sys.argv = words
    sys.stdout = sys.stderr = os.fdopen(os.dup(2), "w", buffering=1)
    # tqdm would make a semaphore, which a fork's exit leaves behind.
    tqdm.set_lock(threading.RLock())
    try:
        return runpy.run_path(words[0])["main"]()
    except BaseException:
        traceback.print_exc()
        return 1
