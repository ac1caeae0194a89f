"""Join every result into metrics.csv and tables/."""

from pathlib import Path
from typing import Any

from composcope.common.results import Results
from composcope.evaluation import assembly
from composcope.files.results import read_results, write_results, write_tables
from composcope.report.latex import write_latex
from composcope.stages.job import Job


def run(job: Job, config: dict[str, Any], skipped: list[str]) -> None:
    def build(folder: Path) -> None:
        described = zip(config["run"]["datasets"], job.paths("datasets"), strict=True)
        datasets = {name: read_results(path).about(name) for name, path in described}
        others = [*map(read_results, job.paths("models") + job.paths("experiments"))]
        results = assembly.of_a_run(datasets, [*others, Results({}, skipped)], config)
        write_results(folder / "output", results)
        write_tables(folder, results)
        write_latex(folder / "tables", results.tables)
        (folder / "metrics.csv").rename(folder / "metrics")

    job.cached(build, ["datasets", "models", "experiments"], extra="readouts")
