"""Copy ready embeddings into the workflow's format, with their labels."""

import json
import logging
from pathlib import Path

import numpy as np

from composcope.evaluation.inputs import check_embeddings
from composcope.files.archive import open_archive
from composcope.files.digests import data_digest, file_digest
from composcope.files.formats import create_hdf5
from composcope.files.labelled import COLUMNS
from composcope.files.matrices import take_rows
from composcope.files.vectors import open_vectors
from composcope.stages.job import Job

_BLOCK_ROWS = 4096

logger = logging.getLogger(__name__)


def run(job: Job, file: str, key: str | None) -> None:
    path = Path(file)
    job.watch([path])
    with (
        open_archive(job.path("dataset")) as archive,
        open_vectors(path, key, [*archive.labels.space.names]) as vectors,
    ):
        labels, source = archive.labels, archive.provenance
        try:
            match = vectors.match(
                archive.ids(),
                archive.source_rows,
                source["source_rows"],
                source.get("odd_rows", ""),
            )
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        provenance = {
            "file_sha256": file_digest(path),
            "key": key,
            "array": vectors.name,
            "rows_matched_by": match.by,
            "labels_digest": labels.digest(),
            "warnings": vectors.doubts() + match.warnings,
        }
        if vectors.name:
            logger.info("Read the array %r of %s", vectors.name, path)

        def build(folder: Path) -> None:
            with create_hdf5(folder / "output", "embeddings") as output:
                shape = (len(match.rows), vectors.matrix.shape[1])
                target = output.create_dataset("embeddings", shape, np.float32)
                for start in range(0, len(match.rows), _BLOCK_ROWS):
                    block = take_rows(vectors.matrix, match.rows[start : start + _BLOCK_ROWS])
                    target[start : start + len(block)] = block.astype(np.float32)
                try:
                    check_embeddings(target, labels.space, labels.codes, labels.roles, match.rows)
                except ValueError as error:
                    raise ValueError(f"{path}: {error}") from error
                labels.write(output)
                if vectors.columns:
                    output[COLUMNS] = vectors.columns
                output.attrs["provenance"] = json.dumps(provenance, sort_keys=True)

        job.cached(build, content=[provenance, data_digest(match.rows.tolist())])
