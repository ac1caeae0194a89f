"""The self-contained HTML report."""

from pathlib import Path

from composcope.files.formats import read_json
from composcope.files.results import read_results
from composcope.report.page import render_report
from composcope.stages.job import Job


def run(job: Job) -> None:
    def build(folder: Path) -> None:
        index = read_json(job.path("listing"))["figures"]
        page = render_report(read_results(job.path("results")), index, job.path("figures"))
        (folder / "output").write_text(page, encoding="utf-8")

    job.cached(build, ["results", "listing", "figures"])
