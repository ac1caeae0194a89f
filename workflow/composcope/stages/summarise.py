"""All results of one model on one data set, under their names."""

from pathlib import Path
from typing import Any

from composcope.common.results import Results, combine, note
from composcope.declarations.settings import ModelFacts
from composcope.evaluation import assembly
from composcope.files.formats import read_json
from composcope.files.labelled import open_embeddings
from composcope.files.results import read_results, write_csv, write_results
from composcope.stages.job import Job


def run(
    job: Job,
    dataset: str,
    model: ModelFacts,
    evaluations: list[dict[str, str]],
    evaluation: dict[str, Any],
) -> None:
    def build(folder: Path) -> None:
        parts = [
            Results({}, embedding.get("warnings", [])),
            *map(read_results, job.paths("results")),
        ]
        prompts = read_json(job.path("text"))["prompts"] if job.paths("text") else {}
        facts = {"embedding": embedding, "prompts": prompts, "evaluation": evaluation}
        results = assembly.of_one_model(parts, evaluations[0], facts)
        wants_text = any(entry["probe"] == "text" for entry in evaluations)
        if wants_text and not prompts and model["layer"] is None:
            reason = "No zero-shot figures, for want of a trained text tower"
            results = combine([results, note(reason)])
        results = assembly.named(results, dataset, model)
        results.tables["models"]["module"] = embedding.get("module")
        write_results(folder / "output", results.about(f"{model['model']} on {dataset}"))
        write_csv(folder / "metrics", results.tables["metrics"])

    with open_embeddings(job.path("embeddings")) as file:
        embedding = file.provenance
    job.cached(build, ["results", "text"], [dataset, model, evaluations, evaluation, embedding])
