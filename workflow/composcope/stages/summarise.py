"""All results of one model on one data set, under their names."""

from pathlib import Path

import pandas as pd

from composcope import __version__
from composcope.files.formats import read_json
from composcope.files.labelled import open_embeddings
from composcope.files.results import read_results, write_csv, write_results
from composcope.provenance import NUMERICAL_LIBRARIES, provenance_table, versions
from composcope.results import Results, combine
from composcope.stages.job import Job


def run(job: Job) -> None:
    dataset, model = job.settings["dataset"], job.settings["model"]
    with open_embeddings(job.path("embeddings")) as file:
        facts = {
            "composcope": __version__,
            "embedding": file.provenance,
            "prompts": read_json(job.path("text"))["prompts"] if job.paths("text") else {},
            "evaluation": job.settings["evaluation"],
            "analysis_versions": versions(NUMERICAL_LIBRARIES),
        }

    def build(folder: Path) -> None:
        own = Results({"provenance": provenance_table(facts)}, file.provenance.get("warnings", []))
        results = combine([*map(read_results, job.paths("results")), own])
        if job.settings["zero_shot"] and "text" not in set(results.tables["metrics"]["probe"]):
            results.tables["notes"] = pd.DataFrame(
                {"note": ["No zero-shot figures, for want of a trained text tower"]}
            )
        results = results.labelled(dataset=dataset, model=model["model"])
        results.tables["models"] = pd.DataFrame([{"dataset": dataset, **model}])
        write_results(folder / "output", results.about(f"{model['model']} on {dataset}"))
        write_csv(folder / "metrics", results.tables["metrics"])

    job.cached(build, ["results"], ["output", "metrics"], [job.settings, facts])
