"""What a reader should know about a data set: counts, coverage, duplicates, and a look at it."""

import base64
import io
import itertools
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd
from PIL import Image, ImageOps

from composcope.core.arrays import Integers
from composcope.core.design import PairTable, design_rank, distinct_combinations, full_rank
from composcope.core.results import Results, combine
from composcope.core.roles import group_codes
from composcope.core.space import BLANK, ConceptSpace
from composcope.data.gaps import collection_plan, next_batch_plan, widest_gaps
from composcope.io.archive import Archive
from composcope.io.disk import data_digest
from composcope.registry.datasets import PLURALS
from composcope.registry.settings import DatasetSettings

_THUMBNAIL = (96, 96)
_VALUES_SHOWN = 80


def describe_labels(
    space: ConceptSpace, codes: Integers, groups: Integers | None, settings: DatasetSettings
) -> Results:
    """Return tables of the labels' coverage, gaps, counts and associations.

    Combinations are counted over the rows that have every label.
    """
    complete = codes[(codes != BLANK).all(axis=1)]
    if len(complete):
        combinations, combination_of = distinct_combinations(complete)
        images_per_combination = np.bincount(combination_of)
    else:
        combinations = complete
        images_per_combination = np.zeros(0, dtype=int)
    overview = {
        "items": "items",
        "images": len(codes),
        "complete_images": len(complete),
        "concepts": len(space.names),
        "combinations": len(combinations),
        "grid": float(space.grid_size),
        "coverage": len(combinations) / space.grid_size,
        "fewest_images": int(images_per_combination.min(initial=len(complete))),
        "most_images": int(images_per_combination.max(initial=0)),
        "design_rank": design_rank(combinations, space.sizes) if len(complete) else 0,
        "rank_needed": full_rank(space.sizes),
        "groups": 0 if groups is None else int(groups.max()) + 1,
    }
    tables = {
        "datasets": pd.DataFrame([overview]),
        **_gap_tables(space, codes, settings),
        "counts": _value_counts(space, codes, combinations),
        "associations": _associations(space, codes),
    }
    return Results(tables)


def _value_counts(space: ConceptSpace, codes: Integers, combinations: Integers) -> pd.DataFrame:
    """Return how many images and how many combinations have each value."""
    records = []
    for concept, (name, values) in enumerate(zip(space.names, space.values, strict=True)):
        column = codes[:, concept]
        image_counts = np.bincount(column[column != BLANK]).tolist()
        combination_counts = np.bincount(combinations[:, concept], minlength=len(values)).tolist()
        for value_and_counts in zip(values, image_counts, combination_counts, strict=True):
            records.append((name, *value_and_counts))
    return pd.DataFrame(records, columns=["concept", "label", "images", "combinations"])


def _associations(space: ConceptSpace, codes: Integers) -> pd.DataFrame:
    """Return Cramér's V for each pair of concepts, over the rows that have both labels."""
    known = codes != BLANK
    records = []
    for first, second in itertools.combinations(range(len(space.names)), 2):
        pair_codes = codes[:, [first, second]][known[:, first] & known[:, second]]
        sizes = (space.sizes[first], space.sizes[second])
        cramers_v = np.nan
        if len(pair_codes) > 1:
            cramers_v = PairTable.of(pair_codes, sizes, (0, 1)).association()
        records.append((space.names[first], space.names[second], cramers_v, len(pair_codes)))
    return pd.DataFrame(records, columns=["concept", "other", "cramers_v", "images"])


def _gap_tables(
    space: ConceptSpace, codes: Integers, settings: DatasetSettings
) -> dict[str, pd.DataFrame]:
    gaps = widest_gaps(space, codes, space.targets(space.target_names(settings)))
    cells, table = collection_plan(gaps)
    texts = []
    records = []
    if gaps:
        names = [space.names[concept] for concept in gaps.pair]
        first, second = (space.values[concept] for concept in gaps.pair)
        texts = [f"{names[0]}={first[a]}, {names[1]}={second[b]}" for a, b in cells.tolist()]
        counts = [int(mask.sum()) for mask in (gaps.missing, gaps.thin, gaps.unlinked)]
        records.append((*names, gaps.shares.size, *counts))
    if "batch" in settings:
        wanted, table = next_batch_plan(space, codes, settings)
        texts = [
            f"{space.names[concept]}={space.values[concept][wanted[row, concept]]}"
            for row, concept in np.argwhere(wanted != BLANK)
        ]
    table.insert(0, "combination", texts)
    columns = ["concept", "other", "cells", "missing", "thin", "unlinked"]
    return {"to_collect": table, "gaps": pd.DataFrame(records, columns=columns)}


def describe_archive(archive: Archive, settings: DatasetSettings) -> Results:
    """Return the tables of `describe_labels`, with the items' duplicates and examples of them."""
    labels = archive.labels
    description = describe_labels(labels.space, labels.codes, group_codes(labels.roles), settings)
    parts = [description, Results({}, archive.warnings)]
    if archive.digests:
        overview = description.tables["datasets"]
        overview["digest"] = data_digest([labels.digest(), archive.images_digest()])[:16]
        overview["items"] = PLURALS[archive.kind]
        parts.append(_duplicates(archive))
        parts.append(Results({"examples": _examples(archive)}))
    return combine(parts)


def shown(archive: Archive, rows: Sequence[int]) -> dict[str, list[str]]:
    """Return the columns that show these rows' items: their names, and their pictures or texts."""
    pictured = archive.digests and archive.kind == "image"
    columns = {
        "image": [archive.labels.images[row] for row in rows],
        "png": [_thumbnail(archive, row) if pictured else "" for row in rows],
    }
    if archive.kind == "text":
        columns["text"] = list(archive.items(rows))
    return columns


def _thumbnail(archive: Archive, row: int) -> str:
    """Return a small copy of an image, as a PNG in base64."""
    image = Image.fromarray(next(archive.images([row])))
    buffer = io.BytesIO()
    ImageOps.pad(image, _THUMBNAIL, color="white").save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _duplicates(archive: Archive) -> Results:
    labels = archive.labels
    rows_of = defaultdict(list)
    for row, digest in enumerate(archive.digests):
        rows_of[digest].append(row)
    records = []
    for first, *copies in rows_of.values():
        for row in copies:
            same_labels = bool((labels.codes[row] == labels.codes[first]).all())
            records.append((labels.images[row], labels.images[first], same_labels))
    table = pd.DataFrame(records, columns=["image", "copy_of", "same_labels"])
    if not records:
        return Results({"duplicates": table})
    conflicting = sum(not same for _, _, same in records)
    content = "pixels" if archive.kind == "image" else "content"
    warning = (
        f"{len(records):,} {PLURALS[archive.kind]} have the same {content} as another, "
        f"{conflicting:,} of them under other labels, which no model can tell apart. They are "
        "listed in tables/duplicates.csv."
    )
    return Results({"duplicates": table}, [warning])


def _examples(archive: Archive) -> pd.DataFrame:
    """Return one image for each value, with the other concepts as alike as the data allow."""
    labels = archive.labels
    records = []
    chosen = []
    anchor = np.median(labels.codes, axis=0).astype(int)
    distance = (labels.codes != anchor).sum(axis=1)
    for name, values, column in zip(
        labels.space.names, labels.space.values, labels.codes.T, strict=True
    ):
        evenly_spaced = np.linspace(0, len(values) - 1, _VALUES_SHOWN).round().astype(int)
        for code in np.unique(evenly_spaced):
            rows = np.flatnonzero(column == code)
            chosen.append(int(rows[distance[rows].argmin()]))
            records.append((name, values[code]))
    return pd.DataFrame(records, columns=["concept", "label"]).assign(**shown(archive, chosen))
