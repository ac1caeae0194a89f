"""Join every result into metrics.csv and tables/."""

from pathlib import Path

from composcope.evaluation.comparison import compare_models
from composcope.files.results import read_results, write_results, write_tables
from composcope.provenance import provenance_table
from composcope.results import Results, combine
from composcope.stages.job import Job


def run(job: Job) -> None:
    def build(folder: Path) -> None:
        described = zip(job.settings["datasets"], job.paths("datasets"), strict=True)
        parts = [read_results(path).labelled(dataset=name).about(name) for name, path in described]
        parts += map(read_results, job.paths("models") + job.paths("experiments"))
        parts.append(Results({"config": provenance_table(job.settings["config"])}))
        results = compare_models(combine(parts))
        write_results(folder / "output", results)
        write_tables(folder, results)
        (folder / "metrics.csv").rename(folder / "metrics")

    job.cached(build, ["datasets", "models", "experiments"], ["output", "metrics", "tables"])
