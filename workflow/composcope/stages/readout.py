"""Fit and save one model's `ConceptModel`."""

import logging
from pathlib import Path

from composcope.files.labelled import open_embeddings
from composcope.readouts.fitting import fit_inputs
from composcope.stages.job import Job

logger = logging.getLogger(__name__)


def run(job: Job, seed: int) -> None:
    def build(folder: Path) -> None:
        with open_embeddings(job.path("embeddings")) as file:
            labels = file.labels
            parts, warnings = fit_inputs(
                file.vectors, labels.space, labels.codes, labels.roles, seed
            )
        for warning in warnings:
            logger.warning("Warning: %s", warning)
        parts.save(folder / "output")

    job.cached(build, ["embeddings"])
