"""Fit and save one model's `ConceptModel`."""

import logging
from dataclasses import replace
from pathlib import Path

from composcope.files.labelled import open_embeddings
from composcope.readouts.fitting import fit_sample
from composcope.stages.job import Job
from composcope.stages.probes import open_sample

logger = logging.getLogger(__name__)


def run(job: Job, seed: int) -> None:
    def build(folder: Path) -> None:
        with open_embeddings(job.path("embeddings")) as file, open_sample(job) as sample:
            parts, warnings = fit_sample(sample, seed)
            parts = replace(parts, columns=file.columns)
        for warning in warnings:
            logger.warning("Warning: %s", warning)
        parts.save(folder / "output")

    job.cached(build, ["embeddings"])
