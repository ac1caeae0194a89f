"""Waterbirds and CelebA, the usual tests of reliance on spurious correlations."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from composcope.common.messages import listing
from composcope.concepts.spelling import meaning
from composcope.datasets.source import Source, expect, find_in, image_files, with_split
from composcope.declarations.settings import DatasetSettings
from composcope.files.cells import read_sheets
from composcope.files.tables import Table, read_table

_PARTS = {"0": "train", "1": "val", "2": "test"}


def read_waterbirds(settings: DatasetSettings) -> Source:
    path = find_in(Path(settings["path"]), "metadata.csv")
    table = read_table(path, ["img_filename", "y", "place", "split"])
    labels = {
        "bird": _decoded(table, "y", {"0": "landbird", "1": "waterbird"}),
        "place": _decoded(table, "place", {"0": "land", "1": "water"}),
        "split": _decoded(table, "split", _PARTS),
    }
    source = image_files(pd.DataFrame(labels), path.parent, table.column("img_filename"))
    return replace(with_split(source), watched=[path])


def read_celeba(settings: DatasetSettings) -> Source:
    root = Path(settings["path"])
    attributes, partition = (
        find_in(root, f"{name}.txt", f"{name}.csv")
        for name in ("list_attr_celeba", "list_eval_partition")
    )
    table = read_table(attributes)
    named_by = table.image_column("image_id" if "image_id" in table.header else None)
    names = table.column(named_by) if named_by else table.row_names() or []
    expect(bool(names), attributes, "a file's name at the start of each row", "none")
    labels = {
        name: _decoded(table, name, {"-1": "no", "1": "yes"})
        for name in table.names_except(named_by)
    }

    rows = read_sheets(partition)[0].rows
    part_of = {cells[0]: _PARTS.get(cells[1]) for _, cells in rows if len(cells) > 1}
    if missing := [name for name in names if not part_of.get(name)]:
        raise ValueError(f"{partition} gives no 0, 1 or 2 for {listing(missing)}.")
    frame = pd.DataFrame(labels | {"split": [part_of[name] for name in names]})
    images = find_in(root, "img_align_celeba")
    # Unpacking the zip into a folder of its own name is common.
    images = images / images.name if (images / images.name).is_dir() else images
    return replace(with_split(image_files(frame, images, names)), watched=[attributes, partition])


def _decoded(table: Table, column: str, meanings: dict[str, str]) -> list[str]:
    cells = table.column(column)
    known = {meaning(number): text for number, text in meanings.items()}
    decoded = {cell: known.get(meaning(cell), "") for cell in set(cells)}
    odd = sorted(cell for cell, text in decoded.items() if not text)
    expect(not odd, table.path, f"{listing(meanings)} in {column!r}", listing(odd))
    return [decoded[cell] for cell in cells]
