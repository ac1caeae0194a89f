"""The stages that fit probes and readouts, and run the declared analyses."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from composcope.analyses.joining import named, of_one_model
from composcope.analyses.running import Runner
from composcope.core.probe import Protocol, by_value
from composcope.core.results import Results, combine, note
from composcope.core.sample import Sample
from composcope.data.describe import shown
from composcope.data.inputs import check_embeddings
from composcope.io.archive import open_archive, open_embeddings
from composcope.io.disk import changed_while_read
from composcope.io.formats import read_json
from composcope.io.results import read_results, read_trials, write_csv, write_results, write_trials
from composcope.pipeline.job import Job
from composcope.registry.analyses import BY_NAME
from composcope.registry.settings import DatasetSettings, ModelFacts
from composcope.util.loading import load

logger = logging.getLogger(__name__)


@contextmanager
def open_sample(job: Job) -> Iterator[Sample]:
    with open_embeddings(job.path("embeddings")) as file:
        labels = file.labels
        yield check_embeddings(
            file.vectors, labels.space, labels.codes, labels.roles, labels.images
        )


def read_prompts(job: Job, sample: Sample) -> dict[str, Any]:
    """Return the prompts' vectors. They are empty for a model without a text tower."""
    stored = read_json(job.path("text"))["embeddings"]
    if job.paths("text_vectors") and (vectors := _text_vectors(job)) is not None:
        with np.load(job.path("text_vectors")) as file:
            pair = file["pair"].tolist()
        names = tuple(sample.space.names[concept] for concept in pair)
        stored[names] = vectors.reshape(*(sample.space.sizes[concept] for concept in pair), -1)
    return by_value(stored, sample.space, sample.dimension) if stored else {}


def _text_vectors(job: Job) -> Any:
    """Return the vectors of the captions or of the repair's pairs of values, if there are any."""
    with np.load(job.path("text_vectors")) as file:
        return file["vectors"][file["index"]] if len(file["index"]) else None


def run_probes(
    job: Job, probe: str, scoring: str, folds: int, shuffles: int, seed: int, train_share: float
) -> None:
    protocol = Protocol(probe, scoring, folds, shuffles, seed, train_share)

    def build(folder: Path) -> None:
        with open_sample(job) as sample:
            text = read_prompts(job, sample) if protocol.probe == "text" else None
            probes = Runner(sample, {"text_embeddings": text}).fit_probes(protocol)
        write_trials(folder / "output", protocol, probes.trials)

    job.cached(build, ["embeddings", "text"])


def run_analysis(job: Job, **settings: Any) -> None:
    analysis = BY_NAME[job.stage]

    def build(folder: Path) -> None:
        if analysis.needs == "nothing":
            results = load(analysis.run)(**settings)
            write_csv(folder / "table", results.tables[analysis.tables[0]])
        else:
            with open_sample(job) as sample:
                runner = Runner(sample, settings | _further_inputs(job, sample, analysis.scenes))
                probes = None
                if job.paths("probes"):
                    probes = runner.stored_probes(*read_trials(job.path("probes")))
                results = runner.run(analysis, probes)
        if job.paths("dataset"):
            _add_images(job, results)
        write_results(folder / "output", results)

    job.cached(build, ["embeddings", "probes", "text", "text_vectors", "verdict"])


def _further_inputs(job: Job, sample: Sample, scenes: bool) -> dict[str, Any]:
    """Read what earlier stages made for this one, by the names that the analyses know it by."""
    inputs: dict[str, Any] = {}
    if job.paths("verdict"):
        inputs["verdict"] = read_results(job.path("verdict"))
    if scenes and job.paths("text_vectors"):
        inputs["caption_embeddings"] = _text_vectors(job)
    if job.paths("text"):
        inputs["text_embeddings"] = read_prompts(job, sample)
    return inputs


def _add_images(job: Job, results: Results) -> None:
    """Give each table that has a `row` column that row's item."""
    with (
        open_archive(job.path("dataset")) as archive,
        open_embeddings(job.path("embeddings")) as file,
    ):
        # The key covers the images only through the digest that the embeddings record.
        digest = archive.images_digest()
        if file.provenance.get("images_digest", digest) != digest:
            raise changed_while_read(job.path("dataset"))
        for table in results.tables.values():
            if "row" in table:
                for column, cells in shown(archive, table["row"].tolist()).items():
                    table[column] = cells


def run_readout(job: Job, dataset: DatasetSettings, seed: int) -> None:
    from composcope.repair.fitting import fit_model

    with open_archive(job.path("dataset")) as archive:
        settings = dataset | {"bin": archive.provenance.get("bin", {})}

    def build(folder: Path) -> None:
        with open_embeddings(job.path("embeddings")) as file, open_sample(job) as sample:
            fitted, warnings = fit_model(sample, settings, seed, file.columns)
        for warning in warnings:
            logger.warning("Warning: %s", warning)
        logger.info(" ".join(fitted.choices_in_words()))
        fitted.save(folder / "output")

    job.cached(build, ["embeddings"], content=[settings, seed])


def run_summarise(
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
        results = of_one_model(parts, evaluations[0], facts)
        wants_text = any(entry["probe"] == "text" for entry in evaluations)
        if wants_text and not prompts and model["layer"] is None:
            reason = "No zero-shot figures, for want of a trained text tower"
            results = combine([results, note(reason)])
        results = named(results, dataset, model)
        results.tables["models"]["module"] = embedding.get("module")
        write_results(folder / "output", results.about(f"{model['model']} on {dataset}"))
        write_csv(folder / "metrics", results.tables["metrics"])

    with open_embeddings(job.path("embeddings")) as file:
        embedding = file.provenance
    job.cached(build, ["results", "text"], [dataset, model, evaluations, evaluation, embedding])
