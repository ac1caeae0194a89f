"""A prepared data set, and a model's embeddings of it: HDF5 files that hold their own labels."""

import hashlib
import io
import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from PIL import Image

from composcope.core.arrays import Integers
from composcope.core.roles import ROLES
from composcope.core.space import ConceptSpace
from composcope.io.disk import data_digest
from composcope.io.formats import create_hdf5, damaged, hold_hdf5, reading
from composcope.io.images import ImageOptions, Pixels, decode
from composcope.util.progress import progress

COLUMNS = "embedding_columns"
"""Where the embeddings came from a table, the names of its columns."""


@dataclass(frozen=True)
class Labels:
    """N named images with their (N, c) codes. `roles` may have each image's group and split."""

    space: ConceptSpace
    codes: Integers
    images: list[str]
    roles: dict[str, list[str]] = field(default_factory=dict)

    def digest(self) -> str:
        """Return a hash of the concepts, the images' names, their labels and their roles."""
        codes = hashlib.sha256(self.codes.astype("<i4").tobytes()).hexdigest()
        parts: list[object] = [self.space.names, self.space.values, self.images, codes]
        if self.roles:
            parts.append(self.roles)
        return data_digest(parts)

    def write(self, file: h5py.File) -> None:
        """Store the labels in an open file."""
        text = h5py.string_dtype()
        file["labels"] = self.codes.astype(np.int32)
        file.create_dataset("images", data=self.images, dtype=text)
        file.create_dataset("concepts", data=self.space.names, dtype=text)
        for role, column in self.roles.items():
            file.create_dataset(role, data=column, dtype=text)
        # By position: a concept's name may hold a slash, which HDF5 takes for a path.
        for index, values in enumerate(self.space.values):
            file.create_dataset(f"values/{index}", data=values, dtype=text)

    @classmethod
    def read(cls, file: h5py.File) -> "Labels":
        """Return the labels that `write` stored in a file."""
        names = tuple(file["concepts"].asstr()[()])
        values = tuple(tuple(file[f"values/{index}"].asstr()[()]) for index in range(len(names)))
        images = file["images"].asstr()[()].tolist()
        roles = {role: file[role].asstr()[()].tolist() for role in ROLES if role in file}
        return cls(ConceptSpace(names, values), file["labels"][()], images, roles)


@dataclass(frozen=True)
class EmbeddingFile:
    """An open file of embeddings. The `vectors` stay on disk."""

    vectors: h5py.Dataset
    labels: Labels
    provenance: dict[str, Any]
    columns: list[str] | None


@contextmanager
def open_embeddings(path: Path) -> Iterator[EmbeddingFile]:
    """Yield a model's embeddings of a data set, with their labels."""
    with hold_hdf5(path, "embeddings") as file:
        with reading(path):
            columns = file[COLUMNS].asstr()[()].tolist() if COLUMNS in file else None
            provenance = json.loads(file.attrs["provenance"])
            embeddings = EmbeddingFile(file["embeddings"], Labels.read(file), provenance, columns)
        yield embeddings


Check = Callable[[str, bytes], tuple[bytes, bytes]]
"""From an item's name and content to what is stored and its digest."""

_BLOCK = 64
_PROBLEMS_SHOWN = 50


def pixel_digest(pixels: Pixels) -> bytes:
    """Return a hash of what an encoder sees, which neither a file's name nor its metadata alter."""
    digest = hashlib.sha256(repr(pixels.shape).encode())
    digest.update(np.ascontiguousarray(pixels).data)
    return digest.digest()


def write_archive(
    path: Path,
    labels: Labels,
    source_rows: Integers,
    images: Iterable[Pixels | bytes | Path | str] | None,
    provenance: dict[str, Any],
    warnings: Sequence[str] = (),
    options: ImageOptions | None = None,
    check: Check | None = None,
    where: Callable[[int], str] = lambda _: "",
) -> None:
    """Store equal-sized arrays as arrays, and image files as they are, after decoding each once.

    Texts and sounds are stored as files too, once they pass the `check`. All items that cannot be
    read are reported in one error, which says `where` each of them is listed.
    """
    with create_hdf5(path, "dataset") as file:
        labels.write(file)
        file.attrs["provenance"] = json.dumps(provenance, sort_keys=True)
        file["source_rows"] = source_rows
        options = options or ImageOptions()
        if images is not None:
            check = check or partial(_checked_image, options)
            _write_items(file, labels.images, images, check, where)
        options.check()
        file.attrs["warnings"] = json.dumps(list(warnings))


def _checked_image(options: ImageOptions, name: str, data: bytes) -> tuple[bytes, bytes]:
    pixels = decode(io.BytesIO(data))
    adjusted = options.apply(name, data)
    if adjusted is not data:
        pixels = decode(io.BytesIO(adjusted))
    return adjusted, pixel_digest(pixels)


def _write_items(
    file: h5py.File,
    names: Sequence[str],
    images: Iterable[Pixels | bytes | Path | str],
    check: Check,
    where: Callable[[int], str],
) -> None:
    digests: list[bytes] = []
    problems: list[str] = []
    absent: list[str] = []
    offsets = [0]
    stream = zip(
        names, progress(images, "Preparing", len(names), unit="item", delay=5), strict=True
    )
    while block := list(islice(stream, _BLOCK)):
        arrays = [image for _, image in block if isinstance(image, np.ndarray)]
        if arrays:
            _write_pixels(file, arrays, start=len(digests), count=len(names))
            digests += map(pixel_digest, arrays)
            continue
        for name, image in block:
            assert not isinstance(image, np.ndarray)
            try:
                data, digest = check(name, _content(image))
            except (OSError, ValueError) as error:
                if isinstance(error, FileNotFoundError):
                    absent.append(error.filename)
                cause = getattr(error, "strerror", None) or error
                row = len(digests) + len(problems)
                problems.append(f"  {name}: {cause}{where(row)}")
                continue
            digests.append(digest)
            if not problems:
                offsets.append(_append(file, data))
    _refuse_unreadable(len(names), problems, absent)
    file["digests"] = np.frombuffer(b"".join(digests), np.uint8).reshape(len(names), -1)
    if "bytes" in file:
        file["offsets"] = offsets


def _write_pixels(file: h5py.File, arrays: Sequence[Pixels], start: int, count: int) -> None:
    """Store a block of images from row `start`, in an array that has room for `count`."""
    shape = arrays[0].shape
    chunks = (min(_BLOCK, count), *shape)
    stored = file.require_dataset(
        "pixels", (count, *shape), np.uint8, chunks=chunks, compression="lzf"
    )
    stored[start : start + len(arrays)] = np.stack(arrays)


def _content(item: bytes | Path | str) -> bytes:
    if isinstance(item, Path):
        return item.read_bytes()
    if isinstance(item, str):
        return item.encode()
    return item


def _refuse_unreadable(count: int, problems: list[str], absent: list[str]) -> None:
    if len(absent) == count:
        raise ValueError(
            f"All {count:,} files are missing. The first was sought at "
            f"{Path(absent[0]).absolute()}. For a table, set `path` to their folder."
        )
    if problems:
        lines = [f"{len(problems):,} of {count:,} items are missing or unreadable:"]
        lines += problems[:_PROBLEMS_SHOWN]
        if len(problems) > _PROBLEMS_SHOWN:
            lines.append("  …")
        raise ValueError("\n".join(lines))


def _append(file: h5py.File, data: bytes) -> int:
    """Add a file's bytes to those that are stored, and return where they end."""
    if "bytes" not in file:
        file.create_dataset("bytes", (0,), np.uint8, maxshape=(None,), chunks=(2**18,))
    stored = file["bytes"]
    start = len(stored)
    stored.resize((start + len(data),))
    stored[start:] = np.frombuffer(data, np.uint8)
    return start + len(data)


class Archive:
    """An open data set file. One made for ready embeddings has labels and no images."""

    def __init__(self, file: h5py.File) -> None:
        self._file = file
        # Opened once: HDF5 drops its cache of decompressed chunks with each handle.
        self._pixels = file.get("pixels")
        self._bytes = file.get("bytes")
        self._offsets = file.get("offsets", np.empty(0))[()].tolist()
        self.labels = Labels.read(file)
        self.source_rows: Integers = file["source_rows"][()]
        self.warnings: list[str] = json.loads(file.attrs["warnings"])
        self.provenance: dict[str, Any] = json.loads(file.attrs["provenance"])
        self.digests: list[bytes] = [row.tobytes() for row in file.get("digests", np.empty(0))[()]]
        self.kind: str = self.provenance.get("items", "image")

    def images_digest(self) -> str:
        """Return one hash of all items' content, in order."""
        return hashlib.sha256(b"".join(self.digests)).hexdigest()

    def sizes(self, rows: Sequence[int]) -> list[tuple[int, int]]:
        """Return each image's width and height as it is stored, without decoding it.

        A text or a sound is as wide as it has bytes.
        """
        if self.kind != "image":
            return [(self._offsets[row + 1] - self._offsets[row], 1) for row in rows]
        if self._pixels is not None:
            height, width = self._pixels.shape[1:3]
            return [(width, height)] * len(rows)
        return [Image.open(io.BytesIO(self._stored_file(row))).size for row in rows]

    def _stored_pixels(self, run: Integers) -> Any:
        block = self._pixels[run[0] : run[-1] + 1]
        return block if len(block) == len(run) else block[run - run[0]]

    def _stored_file(self, row: int) -> Any:
        return self._bytes[self._offsets[row] : self._offsets[row + 1]]

    def items(self, rows: Sequence[int]) -> Iterator[Any]:
        """Yield the `images`; or the texts, or the sound files' bytes."""
        if self.kind == "image":
            yield from self.images(rows)
            return
        for row in rows:
            data = self._stored_file(row).tobytes()
            if hashlib.sha256(data).digest() != self.digests[row]:
                raise damaged(self._file.filename, f"in row {row}")
            yield data.decode() if self.kind == "text" else data

    def images(self, rows: Sequence[int]) -> Iterator[Pixels]:
        """Yield the (height, width, 3) images of ascending rows, checked against their digests."""
        if self._pixels is not None:
            # Blocks of neighbouring rows are read at once.
            block_of = np.array(rows) // _BLOCK
            runs = np.split(np.array(rows), np.flatnonzero(np.diff(block_of)) + 1)
            images = (image for run in runs for image in self._stored_pixels(run))
        else:
            images = (decode(io.BytesIO(self._stored_file(row))) for row in rows)
        for row, image in zip(rows, images, strict=True):
            if pixel_digest(image) != self.digests[row]:
                raise damaged(self._file.filename, f"in row {row}")
            yield image


@contextmanager
def open_archive(path: Path) -> Iterator[Archive]:
    """Yield a prepared data set, whose items stay on disk."""
    with hold_hdf5(path, "dataset") as file:
        with reading(path):
            archive = Archive(file)
        yield archive
