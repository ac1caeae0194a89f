"""A source becomes one HDF5 file of labels and checked images."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import Any

from tqdm import tqdm

from composcope.concepts.checks import label_warnings
from composcope.concepts.design import distinct_combinations
from composcope.concepts.groups import group_warnings
from composcope.concepts.quantities import quantities
from composcope.concepts.roles import check_for_benchmark, group_codes
from composcope.concepts.space import encode_labels
from composcope.datasets.readers import read_source
from composcope.datasets.selection import roles_of, select
from composcope.declarations.settings import DatasetSettings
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
    table = select(source, dataset)
    rows = table.index.to_numpy()
    labels = Labels(*encode_labels(table), source.names(rows), roles_of(source, dataset, rows))
    check_for_benchmark(labels.roles)
    quantities(labels.space, dataset.get("circular"))  # Refuses a bad period before the long work.
    doubts = label_warnings(labels.space, distinct_combinations(labels.codes)[0])
    if (groups := group_codes(labels.roles)) is not None:
        doubts += group_warnings(labels.space, labels.codes, groups)
    files = source.files(rows)
    job.watch([*source.watched, *files])
    provenance = {"kind": dataset["kind"], "source_rows": len(source.labels), **source.recipe}
    if source.odd_rows:
        provenance["odd_rows"] = source.odd_rows
    options: dict[str, Any] = {
        key: value for key, value in dataset.items() if key in ("frame", "bits")
    }
    provenance |= options
    ids = {name: [column[row] for row in rows] for name, column in source.ids.items()}
    if published:
        provenance["source_sha256"] = list(published.values())

    def build(folder: Path) -> None:
        # The download's digests are in the key, and may have been taken hours ago.
        for path, digest in published.items():
            if digest and job.store.digest_of(Path(path)) != digest:
                raise changed_while_read(path)
        images = source.images(rows) if source.images else None
        write_archive(
            folder / "output",
            labels,
            rows,
            images,
            provenance,
            source.warnings,
            ids,
            ImageOptions(**options),
        )
        write_json(folder / "images", {"images": len(rows)})

    digests = [*map(_digest, tqdm(files, "Checking", unit="file", delay=5))]
    content = [
        provenance,
        labels.digest(),
        data_digest(rows.tolist()),
        digests,
        source.warnings,
        ids,
    ]
    job.cached(build, content=content)
    with open_archive(job.path("output")) as archive:
        for warning in archive.warnings + doubts:
            logger.warning("Warning: %s", warning)


def _digest(path: Path) -> str | None:
    # A file that cannot be read is reported later, together with all other bad images.
    with suppress(OSError):
        return file_digest(path)
    return None
