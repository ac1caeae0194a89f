"""The stages that join all results into tables, figures and one page."""

from pathlib import Path
from typing import Any

from composcope.analyses.joining import of_a_run
from composcope.core.results import Results
from composcope.io.disk import write_json
from composcope.io.formats import read_json
from composcope.io.results import read_results, write_results, write_tables
from composcope.pipeline.job import Job
from composcope.report.figures.gallery import render_all
from composcope.report.latex import write_latex
from composcope.report.page import render_report


def run_tables(job: Job, config: dict[str, Any], skipped: list[str]) -> None:
    """Join the results of all data sets, models and experiments, and write them as tables."""

    def build(folder: Path) -> None:
        described = zip(config["run"]["datasets"], job.paths("datasets"), strict=True)
        datasets = {name: read_results(path).about(name) for name, path in described}
        parts = [read_results(path) for path in job.paths("models") + job.paths("experiments")]
        parts.append(Results({}, skipped))
        results = of_a_run(datasets, parts, config)
        write_results(folder / "output", results)
        write_tables(folder, results)
        write_latex(folder / "tables", results.tables)
        (folder / "metrics.csv").rename(folder / "metrics")

    job.cached(build, ["datasets", "models", "experiments"], extra="readouts")


def run_figures(job: Job) -> None:
    """Draw the figures, and write their index."""

    def build(folder: Path) -> None:
        index = render_all(read_results(job.path("results")).tables, folder / "figures")
        write_json(folder / "output", {"figures": index})

    job.cached(build, ["results"])


def run_report(job: Job) -> None:
    """Write the report's page from the results and the figures."""

    def build(folder: Path) -> None:
        index = read_json(job.path("listing"))["figures"]
        page = render_report(read_results(job.path("results")), index, job.path("figures"))
        (folder / "output").write_text(page, encoding="utf-8")

    job.cached(build, ["results", "listing", "figures"])
