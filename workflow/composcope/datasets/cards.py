"""Tom White's photographs of SET cards, from the archive of his repository or its folder."""

import hashlib
import re
import tarfile
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from composcope.common.messages import listing
from composcope.datasets.source import Source, expect

_FOLDER = "data/train-v2/labelled/"
# The shape is plural when a card shows more than one.
_NAME = re.compile(
    r"(?P<number>\d)-(?P<colour>\w+)-(?P<shading>\w+)-(?P<shape>\w+?)s?/(?P<board>[^/]+)_[^_/]+\.jpg"
)


def read(files: Sequence[Path]) -> Source:
    (path,) = files
    inside = sorted(path.rglob("*")) if path.is_dir() else []
    photographs = (
        {
            member.relative_to(path).as_posix(): member.read_bytes()
            for member in inside
            if _counts(member)
        }
        if path.is_dir()
        else _from_archive(path)
    )
    names = sorted(photographs)
    expect(bool(names), path, f"photographs under {_FOLDER}", "none")
    odd = [name for name in names if not _NAME.fullmatch(name)]
    expect(not odd, path, "names like 2-red-solid-ovals/BOARD_CARD.jpg", listing(odd))
    labels = pd.Series(names).str.extract(_NAME)
    # GitHub packs an archive anew each time, so only its content can be checked.
    lines = (f"{hashlib.sha256(photographs[name]).hexdigest()}  {name}\n" for name in names)
    return Source(
        labels,
        lambda rows: [names[row] for row in rows],
        lambda rows: (photographs[names[row]] for row in rows),
        recipe={"content_sha256": hashlib.sha256("".join(lines).encode()).hexdigest()},
        watched=[path, *inside],
        roles={"groups": labels["board"].tolist()},
        extras=("board",),
    )


def _counts(path: Path) -> bool:
    return path.suffix == ".jpg" and not path.name.startswith(".")


def _from_archive(path: Path) -> dict[str, bytes]:
    photographs = {}
    try:
        with tarfile.open(path) as archive:
            for member in archive:
                name = member.name.partition(_FOLDER)[2]
                if (
                    member.isfile()
                    and _counts(Path(name))
                    and (file := archive.extractfile(member))
                ):
                    photographs[name] = file.read()
    except (tarfile.TarError, EOFError) as error:
        raise ValueError("it is not a whole tar archive.") from error
    return photographs
