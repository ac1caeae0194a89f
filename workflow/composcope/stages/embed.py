"""Gather a data set's vectors from the store's shards, and add labels and provenance."""

import json
from pathlib import Path

from composcope.declarations.items import PLURALS
from composcope.encoders.contract import CUT_SHORT
from composcope.files.archive import Archive, open_archive
from composcope.files.formats import create_hdf5, read_json
from composcope.files.shards import Shards, gather
from composcope.stages.job import Job


def run(job: Job, layer: int) -> None:
    first, *others = map(read_json, job.paths("parts"))
    with open_archive(job.path("dataset")) as archive:
        labels = archive.labels
        try:
            if any(other != first for other in others):
                raise LookupError("The parts were encoded with different libraries or weights.")
            places = Shards(job.store, first["keys"][str(layer)]).locate(archive.digests)
            warnings = first["warnings"] + _cut_short(job, archive, first["keys"])
        except LookupError as error:
            for part in job.paths("parts"):
                part.unlink(missing_ok=True)
            raise ValueError(f"{error} Run again to encode what is missing.") from error
        recipe = first["encoder"]["recipe"]
        if layer and recipe["pooling"] != "last":
            recipe = recipe | {"pooling": "mean"}
        provenance = {
            **first["encoder"],
            "recipe": recipe,
            "layer": layer or "final",
            **first["facts"][str(layer)],
            "warnings": [] if layer else warnings,
            "data": archive.provenance,
            "images_digest": archive.images_digest(),
            "labels_digest": labels.digest(),
        }

    def build(folder: Path) -> None:
        with create_hdf5(folder / "output", "embeddings") as file:
            origin = gather(places, file, "embeddings")
            labels.write(file)
            file.attrs["provenance"] = json.dumps(provenance | origin, sort_keys=True)

    job.uses(places)
    job.cached(build, content=[provenance, sorted(path.name for path in places)])


def _cut_short(job: Job, archive: Archive, keys: dict[str, str]) -> list[str]:
    if str(CUT_SHORT) not in keys:
        return []
    shards = Shards(job.store, keys[str(CUT_SHORT)])
    job.uses(shards.locate(archive.digests))
    count = int(shards.read(archive.digests).sum())
    warning = (
        f"{count:,} of {len(archive.digests):,} {PLURALS[archive.kind]} are too long for the "
        "model, and were cut short."
    )
    return [warning] if count else []
