"""The stages that get a data set, store its labels and items, and take in ready embeddings."""

import hashlib
import json
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from composcope.core.matrices import take_rows
from composcope.data.describe import describe_archive
from composcope.data.download import download, folder_of, local_files, verified_digest
from composcope.data.inputs import check_embeddings, check_labels, match_embeddings
from composcope.data.own import label_files, open_embeddings_of, read_labels
from composcope.data.source import read_source
from composcope.io.archive import COLUMNS, Labels, open_archive, write_archive
from composcope.io.disk import changed_while_read, data_digest, file_digest, write_json
from composcope.io.formats import create_hdf5, read_json
from composcope.io.images import ImageOptions
from composcope.io.results import write_results
from composcope.pipeline.job import Job
from composcope.registry.datasets import items_of, publication
from composcope.registry.settings import DatasetSettings
from composcope.util.progress import progress

logger = logging.getLogger(__name__)


def run_download(job: Job, dataset: DatasetSettings) -> None:
    source = publication(dataset)
    if "path" in dataset:
        files = local_files(source, Path(dataset["path"]))
        # A folder of several files is watched too, since one may be added to it.
        job.watch(files if len(files) == 1 else [*files, files[0].parent])
        digests = {path: verified_digest(path, source, path, job.store) for path in files}
    else:
        job.reserve([folder_of(source, job.store)])
        digests = download(source, job.store)
        job.watch(digests)
        job.uses(digests)
    # Checks the structure now, on the machine that could fetch the files again.
    try:
        read_source(dataset, list(digests))
    except ValueError:
        if source.by_content and "path" not in dataset:
            for path in digests:
                path.unlink()
        raise
    write_json(job.path("output"), {str(path): digest for path, digest in digests.items()})


def run_prepare(job: Job, dataset: DatasetSettings) -> None:
    published = read_json(job.path("files")) if job.paths("files") else {}
    job.watch(map(Path, published))
    job.watch(label_files(dataset))
    source = read_source(dataset, [Path(path) for path in published])
    checked = check_labels(source, dataset)
    rows = checked.rows
    labels = Labels(checked.space, checked.codes, source.names(rows), checked.roles)
    files = source.files(rows)
    job.watch([*source.watched, *files])
    provenance = {"kind": dataset["kind"], "source_rows": len(source.labels), **source.recipe}
    options: dict[str, Any] = {
        key: value for key, value in dataset.items() if key in ("frame", "bits")
    }
    provenance |= options
    if checked.selection.edges:
        provenance["bin"] = checked.selection.edges
    if (items := items_of(dataset)) != "image":
        provenance["items"] = items
    if published:
        provenance["source_sha256"] = list(published.values())

    def build(folder: Path) -> None:
        # The download's digests are in the key, and may have been taken hours ago.
        for path, digest in published.items():
            if digest and job.store.digests.of(Path(path)) != digest:
                raise changed_while_read(path)
        images = source.images(rows) if source.images else None
        write_archive(
            folder / "output",
            labels,
            rows,
            images,
            provenance,
            checked.warnings,
            ImageOptions(**options),
            {"text": _checked_text, "sound": _checked_sound}.get(items),
            lambda place: f" ({source.where([rows[place]])})" if "labels" in dataset else "",
        )
        write_json(folder / "images", {"images": len(rows)})

    digests = [_digest(path) for path in progress(files, "Checking", unit="file", delay=5)]
    content = [
        provenance,
        labels.digest(),
        data_digest(rows.tolist()),
        digests,
        checked.warnings,
    ]
    job.cached(build, content=content)
    with open_archive(job.path("output")) as archive:
        for warning in archive.warnings:
            logger.warning("Warning: %s", warning)


def _checked_text(name: str, data: bytes) -> tuple[bytes, bytes]:
    if not data.decode().strip():
        raise ValueError("the text is empty")
    return data, hashlib.sha256(data).digest()


def _checked_sound(name: str, data: bytes) -> tuple[bytes, bytes]:
    from composcope.io.sounds import decode_sound

    decode_sound(data)
    # Of the file, since the last bits of decoded samples vary between machines.
    return data, hashlib.sha256(data).digest()


def _digest(path: Path) -> str | None:
    # A file that cannot be read is reported later, together with all other bad images.
    with suppress(OSError):
        return file_digest(path)
    return None


def run_describe(job: Job, dataset: DatasetSettings) -> None:
    with open_archive(job.path("dataset")) as archive:

        def build(folder: Path) -> None:
            write_results(folder / "output", describe_archive(archive, dataset))

        job.cached(
            build,
            content=[archive.labels.digest(), archive.images_digest(), archive.warnings, dataset],
        )


_BLOCK_ROWS = 4096


def run_adopt(job: Job, dataset: DatasetSettings, file: str, key: str | None) -> None:
    path = Path(file)
    job.watch([path, *label_files(dataset)])
    source = read_labels(dataset)
    with (
        open_archive(job.path("dataset")) as archive,
        open_embeddings_of(source, dataset, path, key) as vectors,
    ):
        labels = archive.labels
        checked = check_labels(source, dataset)
        if not np.array_equal(checked.codes, labels.codes):
            raise changed_while_read(label_files(dataset)[0])
        try:
            matched = match_embeddings(vectors, source, checked, dataset)
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from error
        vectors = matched.vectors
        rows = matched.rows
        provenance = {
            "file_sha256": file_digest(path),
            "key": key,
            **matched.facts,
            "labels_digest": labels.digest(),
            "warnings": vectors.doubts(),
        }
        logger.info("%s: %s", path, matched.account())

        def build(folder: Path) -> None:
            with create_hdf5(folder / "output", "embeddings") as output:
                shape = (len(rows), vectors.matrix.shape[1])
                target = output.create_dataset("embeddings", shape, np.float32)
                for start in range(0, len(rows), _BLOCK_ROWS):
                    block = take_rows(vectors.matrix, rows[start : start + _BLOCK_ROWS])
                    target[start : start + len(block)] = block.astype(np.float32)
                try:
                    check_embeddings(target, labels.space, labels.codes, labels.roles, rows)
                except ValueError as error:
                    raise ValueError(f"{path}: {error}") from error
                labels.write(output)
                if vectors.columns:
                    output[COLUMNS] = vectors.columns
                output.attrs["provenance"] = json.dumps(provenance, sort_keys=True)

        job.cached(build, content=[provenance, vectors.columns, data_digest(rows.tolist())])
