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
from composcope.data.gaps import collection_plan, widest_gaps
from composcope.io.archive import Archive
from composcope.io.disk import data_digest
from composcope.registry.datasets import PLURALS

_THUMBNAIL = (96, 96)
_VALUES_SHOWN = 80


def describe_labels(
    space: ConceptSpace, codes: Integers, groups: Integers | None, targets: Sequence[str] | None
) -> Results:
    """Combinations are counted over the rows that have every label."""
    known = codes != BLANK
    complete = codes[known.all(axis=1)]
    combinations, images_each = complete, np.zeros(0, dtype=int)
    if len(complete):
        combinations, combination_of = distinct_combinations(complete)
        images_each = np.bincount(combination_of)
    overview = {
        "items": "items",
        "images": len(codes),
        "complete_images": len(complete),
        "concepts": len(space.names),
        "combinations": len(combinations),
        "grid": float(space.grid_size),
        "coverage": len(combinations) / space.grid_size,
        "fewest_images": int(images_each.min(initial=len(complete))),
        "most_images": int(images_each.max(initial=0)),
        "design_rank": design_rank(combinations, space.sizes) if len(complete) else 0,
        "rank_needed": full_rank(space.sizes),
        "groups": 0 if groups is None else int(groups.max()) + 1,
    }
    counts = [
        (name, *row)
        for i, (name, values) in enumerate(zip(space.names, space.values, strict=True))
        for row in zip(
            values,
            np.bincount(codes[known[:, i], i]).tolist(),
            np.bincount(combinations[:, i], minlength=len(values)).tolist(),
            strict=True,
        )
    ]
    associations = []
    for i, j in itertools.combinations(range(len(space.names)), 2):
        both = codes[:, [i, j]][known[:, i] & known[:, j]]
        sizes = space.sizes[i], space.sizes[j]
        value = PairTable.of(both, sizes, (0, 1)).association() if len(both) > 1 else np.nan
        associations.append((space.names[i], space.names[j], value, len(both)))
    tables = {
        "datasets": pd.DataFrame([overview]),
        **_gap_tables(space, codes, targets),
        "counts": pd.DataFrame(counts, columns=["concept", "label", "images", "combinations"]),
        "associations": pd.DataFrame(
            associations, columns=["concept", "other", "cramers_v", "images"]
        ),
    }
    return Results(tables)


def _gap_tables(
    space: ConceptSpace, codes: Integers, targets: Sequence[str] | None
) -> dict[str, pd.DataFrame]:
    gaps = widest_gaps(space, codes, space.targets(targets))
    (cells, table), texts, records = collection_plan(gaps), [], []
    if gaps:
        names = [space.names[concept] for concept in gaps.pair]
        first, second = (space.values[concept] for concept in gaps.pair)
        texts = [f"{names[0]}={first[a]}, {names[1]}={second[b]}" for a, b in cells.tolist()]
        counts = [int(mask.sum()) for mask in (gaps.missing, gaps.thin, gaps.unlinked)]
        records.append((*names, gaps.shares.size, *counts))
    table.insert(0, "combination", texts)
    columns = ["concept", "other", "cells", "missing", "thin", "unlinked"]
    return {"to_collect": table, "gaps": pd.DataFrame(records, columns=columns)}


def describe_archive(archive: Archive, targets: Sequence[str] | None) -> Results:
    parts = [
        describe_labels(
            archive.labels.space, archive.labels.codes, group_codes(archive.labels.roles), targets
        ),
        Results({}, archive.warnings),
    ]
    if archive.digests:
        both = [archive.labels.digest(), archive.images_digest()]
        parts[0].tables["datasets"]["digest"] = data_digest(both)[:16]
        parts[0].tables["datasets"]["items"] = PLURALS[archive.kind]
        parts += [_duplicates(archive), Results({"examples": _examples(archive)})]
    return combine(parts)


def shown(archive: Archive, rows: Sequence[int]) -> dict[str, list[str]]:
    """The columns that show these rows' items: their names, and their pictures or texts."""
    pictured = archive.digests and archive.kind == "image"
    columns = {
        "image": [archive.labels.images[row] for row in rows],
        "png": [_thumbnail(archive, row) if pictured else "" for row in rows],
    }
    return columns | ({"text": [*archive.items(rows)]} if archive.kind == "text" else {})


def _thumbnail(archive: Archive, row: int) -> str:
    """An image, small, as base64 PNG."""
    image = Image.fromarray(next(archive.images([row])))
    buffer = io.BytesIO()
    ImageOps.pad(image, _THUMBNAIL, color="white").save(buffer, "PNG")
    return base64.b64encode(buffer.getvalue()).decode()


def _duplicates(archive: Archive) -> Results:
    labels, rows_of = archive.labels, defaultdict(list)
    for row, digest in enumerate(archive.digests):
        rows_of[digest].append(row)
    records = [
        (
            labels.images[row],
            labels.images[first],
            bool((labels.codes[row] == labels.codes[first]).all()),
        )
        for first, *copies in rows_of.values()
        for row in copies
    ]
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
    """One image for each value, with the other concepts as alike as the data allow."""
    labels, records, chosen = archive.labels, [], []
    anchor = np.median(labels.codes, axis=0).astype(int)
    distance = (labels.codes != anchor).sum(axis=1)
    for name, values, column in zip(
        labels.space.names, labels.space.values, labels.codes.T, strict=True
    ):
        for code in np.unique(np.linspace(0, len(values) - 1, _VALUES_SHOWN).round().astype(int)):
            rows = np.flatnonzero(column == code)
            chosen.append(int(rows[distance[rows].argmin()]))
            records.append((name, values[code]))
    return pd.DataFrame(records, columns=["concept", "label"]).assign(**shown(archive, chosen))
