"""Render every figure from the tables."""

from pathlib import Path

from composcope.figures.gallery import render_all
from composcope.files.atomic import write_json
from composcope.files.results import read_results
from composcope.stages.job import Job


def run(job: Job) -> None:
    def build(folder: Path) -> None:
        index = render_all(read_results(job.path("results")).tables, folder / "figures")
        write_json(folder / "output", {"figures": index})

    job.cached(build, ["results"])
