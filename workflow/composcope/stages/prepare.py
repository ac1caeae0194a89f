"""A source becomes one HDF5 file of labels and checked images."""

import logging
from pathlib import Path

import numpy as np

from composcope.concepts.checks import label_warnings
from composcope.concepts.design import distinct_combinations
from composcope.concepts.space import encode_labels
from composcope.datasets import sprites
from composcope.files.archive import write_archive
from composcope.files.formats import write_json
from composcope.files.labelled import Labels
from composcope.stages.job import Job

logger = logging.getLogger(__name__)


def run(job: Job) -> None:
    source = sprites.read(job.settings)
    rows = np.arange(len(source.labels))
    labels = Labels(*encode_labels(source.labels), source.names(rows))
    for warning in label_warnings(labels.space, distinct_combinations(labels.codes)[0]):
        logger.warning("Warning: %s", warning)
    provenance = {"kind": job.settings["kind"], "recipe": source.recipe}

    def build(folder: Path) -> None:
        images = source.images(rows) if source.images else None
        write_archive(folder / "output", labels, images, provenance)
        write_json(folder / "size", {"images": len(rows)})

    content = [provenance, labels.digest()]
    job.cached(build, (), ("output", "size"), content, libraries=("numpy", "pillow"))
