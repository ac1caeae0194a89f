"""Counts, coverage, duplicates and example images of one data set."""

from pathlib import Path

from composcope.datasets.describe import describe_archive
from composcope.files.archive import open_archive
from composcope.files.results import write_results
from composcope.stages.job import Job


def run(job: Job) -> None:
    with open_archive(job.path("dataset")) as archive:

        def build(folder: Path) -> None:
            write_results(folder / "output", describe_archive(archive))

        job.cached(
            build, content=[archive.labels.digest(), archive.images_digest(), archive.warnings]
        )
