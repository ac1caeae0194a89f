"""Copy ready embeddings into the workflow's format, with their labels."""

import json
from pathlib import Path

import numpy as np

from composcope.evaluation.sample import Sample, as_matrix
from composcope.files.archive import open_archive
from composcope.files.digests import data_digest, file_digest
from composcope.files.formats import create_hdf5
from composcope.files.vectors import open_vectors
from composcope.stages.job import Job

_BLOCK_ROWS = 4096


def run(job: Job) -> None:
    path, key = Path(job.settings["file"]), job.settings.get("key")
    job.watch([path])
    with open_archive(job.path("dataset")) as archive, open_vectors(path, key) as opened:
        vectors, labels, rows = as_matrix(opened), archive.labels, archive.source_rows
        if len(vectors) != (expected := archive.provenance["source_rows"]):
            raise ValueError(
                f"Unequal lengths: {path} has {len(vectors):,} rows, its labels {expected:,}."
            )
        provenance = {
            "file_sha256": file_digest(path),
            "key": key,
            "labels_digest": labels.digest(),
        }

        def build(folder: Path) -> None:
            with create_hdf5(folder / "output", "embeddings") as file:
                target = file.create_dataset(
                    "embeddings", (len(rows), vectors.shape[1]), np.float32
                )
                for start in range(0, len(vectors), _BLOCK_ROWS):
                    first, last = np.searchsorted(rows, [start, start + _BLOCK_ROWS])
                    if last > first:
                        block = vectors[start : start + _BLOCK_ROWS]
                        target[first:last] = block[rows[first:last] - start].astype(np.float32)
                Sample(target, labels.space, labels.codes)  # Refuses NaN and constant vectors.
                labels.write(file)
                file.attrs["provenance"] = json.dumps(provenance, sort_keys=True)

        job.cached(build, content=[provenance, data_digest(rows.tolist())], libraries=())
