"""Recognise composcope's files in a folder without records, such as release 0.1.0 left."""

from pathlib import Path

# fmt: off
DATA_TABLES = (
    "angles", "components", "config", "correlations", "cosines", "counts", "datasets", "desiderata",
    "differences", "duplicates", "examples", "headroom", "interactions", "models", "notes",
    "provenance", "retrieval", "spectra", "splits", "supports", "synthesis", "to_collect",
    "warnings", "worst_combinations",
)
_SYNTHETIC_TABLES = (
    "arcs", "boundaries", "curves", "descent", "designs", "instability", "noise_sweep", "packings",
    "pattern_ranks", "regions", "shifted_factors", "stored_signatures", "unseen_circles",
)
# fmt: on
_METRICS = b"dataset,model,probe,scoring,metric,concept,value,low,high,chance\n"
_STARTS = {
    "metrics.csv": (_METRICS,),
    "metrics/*/*.csv": (_METRICS,),
    "theory/claims.csv": (b"claim,",),
    "signatures/claims.csv": (b"claim,",),
    "signatures/circles.csv": (b"",),
    "signatures/table1.csv": (b"",),
    **{f"tables/{name}.csv": (b"dataset,", b"key,value\n", b"warning\n") for name in DATA_TABLES},
    **{f"tables/{name}.csv": (b"",) for name in _SYNTHETIC_TABLES},
}
_MARKS = {
    "report.html": b"<title>composcope report</title>",
    "data/*.h5": b"composcope-dataset",
    "embeddings/*/*.h5": b"composcope-embeddings",
    "readouts/*/*.h5": b"composcope-concept-model",
    "probes/*/*/*.h5": b"composcope-probes",
}


def recognised_files(folder: Path) -> list[Path]:
    """The files that have both a name and a beginning that composcope gives its own."""
    found = [
        path
        for pattern, mark in _MARKS.items()
        for path in folder.glob(pattern)
        if mark in _beginning(path)
    ]
    if not found and not (folder / ".state" / "stamps").is_dir():
        return []
    for pattern, starts in _STARTS.items():
        found += [path for path in folder.glob(pattern) if _beginning(path).startswith(starts)]
    for picture in folder.glob("figures/*--*.png"):
        forms = [picture.with_suffix(suffix) for suffix in (".png", ".pdf", ".csv")]
        if all(path.is_file() for path in forms):
            found += forms
    return sorted(found)


def _beginning(path: Path) -> bytes:
    if not path.is_file():
        return b""
    with path.open("rb") as file:
        return file.read(2**16)
