"""What the stages that run synthetic experiments share."""

from collections.abc import Callable
from pathlib import Path

from composcope.files.results import write_csv, write_results
from composcope.provenance import NUMERICAL_LIBRARIES
from composcope.results import Results
from composcope.stages.job import Job


def run_experiment(job: Job, experiment: Callable[[int], Results], main_table: str) -> None:
    def build(folder: Path) -> None:
        results = experiment(job.settings["seed"])
        write_results(folder / "output", results)
        write_csv(folder / "table", results.tables[main_table])

    job.cached(build, (), ["output", "table"], libraries=(*NUMERICAL_LIBRARIES, "scikit-learn"))
