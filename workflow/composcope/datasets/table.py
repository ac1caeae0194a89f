"""A user's label table, with their images or for their ready embeddings."""

from dataclasses import replace
from pathlib import Path

from composcope.concepts.identifiers import default_concepts, identifies_rows
from composcope.datasets.selection import columns_used, role_columns
from composcope.datasets.source import Source, image_files, item_column, numbered, texts_of
from composcope.declarations.settings import DatasetSettings
from composcope.files.finding import Finder, whole_paths
from composcope.files.headers import NUMBER, column_key
from composcope.files.tables import Table, read_table


def read_labels(settings: DatasetSettings) -> Source:
    return _read(settings)[0]


def read_items(settings: DatasetSettings) -> Source:
    source, names = _read(settings)
    if names is None:
        raise ValueError(
            f"Set `image_column:` to the column of {settings['labels']} with the images' paths; "
            "or `text_column:` for sentences, or `audio_column:` for sounds."
        )
    if "text_column" in settings:
        items = texts_of(source.labels, names)
    else:
        items = _files(source, settings, [name.replace("\\", "/") for name in names])
    return replace(items, warnings=source.warnings + items.warnings, where=source.where)


def _files(source: Source, settings: DatasetSettings, names: list[str]) -> Source:
    root = Path(settings.get("path", Path(settings["labels"]).parent))
    finder, written = Finder(), [root / name for name in names if name]
    # If only some are missing, a file of that name elsewhere may have been put aside on purpose.
    if any(finder.find(path).is_file() for path in written):
        return image_files(source.labels, root, names)
    paths = whole_paths(root, names)
    found = min({*paths} - {*names}, default=None)
    note = f"The table's files were found by their names in subfolders, such as {found!r}."
    return replace(
        image_files(source.labels, root, paths),
        watched=written,
        warnings=[note] if found and "path" not in settings else [],
    )


def _read(settings: DatasetSettings) -> tuple[Source, list[str] | None]:
    """The labels, and the items' files or texts if the table has them."""
    wanted, image_column = columns_used(settings), item_column(settings)
    expected = [*wanted, *filter(None, [image_column])]
    table = read_table(Path(settings["labels"]), expected, settings.get("encoding"))
    image_column = table.image_column(image_column)

    others = table.names_except(image_column, *wanted)
    ids = {
        name: table.cells(name)
        for name in others
        if table.header.count(name) == 1 and identifies_rows(table.cells(name))
    }
    warnings = table.warnings
    if not {"concepts", "objects"} & settings.keys():
        wanted, note = default_concepts(others + wanted, ids, len(role_columns(settings)))
        places = {column_key(name): place for place, name in enumerate(table.header)}
        wanted.sort(key=lambda name: places.get(column_key(name), 0))
        warnings += note

    # Numbers in a column without a name only count the rows of some earlier table.
    ids = {name: cells for name, cells in ids.items() if not name.startswith("Unnamed: ")}
    names = table.row_names()
    if names and all(names) and not all(map(NUMBER.fullmatch, names)):
        ids = {"row names": names} | ids
    else:
        names = None
    if image_column:
        names = table.column(image_column, _dropped(table, settings))
        ids = {image_column: names} | ids
    # Where only their place ties rows to embeddings, a row without any label still holds one.
    if not ids and (
        settings.get("missing") == "skip" or any("" in v for v in settings.get("drop", {}).values())
    ):
        table = table.with_blank_rows()
    source = Source(
        table.labels(wanted, _dropped(table, settings), settings.get("tags", ())),
        (lambda rows: [names[row] for row in rows]) if names else numbered,
        None,
        warnings=warnings,
        ids=ids,
        odd_rows=table.odd_rows(),
        where=table.where,
    )
    return source, names


def _dropped(table: Table, settings: DatasetSettings) -> set[int]:
    return {
        row
        for name, values in settings.get("drop", {}).items()
        for row, cell in enumerate(table.cells(name))
        if cell in map(str, values)
    }
