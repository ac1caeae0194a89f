"""A source becomes one HDF5 file of labels and checked items."""

import hashlib
import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from composcope.datasets.readers import read_source
from composcope.declarations.items import items_of
from composcope.declarations.settings import DatasetSettings
from composcope.evaluation.inputs import check_labels
from composcope.files.archive import open_archive, write_archive
from composcope.files.atomic import changed_while_read, write_json
from composcope.files.digests import data_digest, file_digest
from composcope.files.formats import read_json
from composcope.files.labelled import Labels
from composcope.files.special_images import ImageOptions
from composcope.stages.job import Job

logger = logging.getLogger(__name__)


def run(job: Job, dataset: DatasetSettings) -> None:
    published = read_json(job.path("files")) if job.paths("files") else {}
    job.watch(map(Path, published))
    if "labels" in dataset:
        job.watch([Path(dataset["labels"])])
    source = read_source(dataset, [Path(path) for path in published])
    checked = check_labels(source, dataset)
    rows = checked.rows
    labels = Labels(checked.space, checked.codes, source.names(rows), checked.roles)
    files = source.files(rows)
    job.watch([*source.watched, *files])
    provenance = {"kind": dataset["kind"], "source_rows": len(source.labels), **source.recipe}
    if source.odd_rows:
        provenance["odd_rows"] = source.odd_rows
    options: dict[str, Any] = {
        key: value for key, value in dataset.items() if key in ("frame", "bits")
    }
    provenance |= options
    if (items := items_of(dataset)) != "image":
        provenance["items"] = items
    ids = {name: [column[row] for row in rows] for name, column in source.ids.items()}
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
            ids,
            ImageOptions(**options),
            {"text": _checked_text, "sound": _checked_sound}.get(items),
            lambda place: f" ({source.where([rows[place]])})" if "labels" in dataset else "",
        )
        write_json(folder / "images", {"images": len(rows)})

    digests = [*map(_digest, tqdm(files, "Checking", unit="file", delay=5))]
    content = [
        provenance,
        labels.digest(),
        data_digest(rows.tolist()),
        digests,
        checked.warnings,
        ids,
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
    from composcope.files.sounds import decode_sound  # It needs an optional extra.

    decode_sound(data)
    # Of the file, since the last bits of decoded samples vary between machines.
    return data, hashlib.sha256(data).digest()


def _digest(path: Path) -> str | None:
    # A file that cannot be read is reported later, together with all other bad images.
    with suppress(OSError):
        return file_digest(path)
    return None
