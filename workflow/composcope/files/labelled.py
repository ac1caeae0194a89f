"""The labels that data set files and embedding files both hold, and embedding files."""

import hashlib
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from composcope.common.arrays import Integers
from composcope.concepts.roles import ROLES
from composcope.concepts.space import BLANK, ConceptSpace
from composcope.files.digests import data_digest
from composcope.files.formats import hold_hdf5, reading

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
        codes = hashlib.sha256(self.codes.astype("<i4").tobytes()).hexdigest()
        parts = [self.space.names, self.space.values, self.images, codes]
        return data_digest([*parts, self.roles] if self.roles else parts)

    def write(self, file: h5py.File) -> None:
        text = h5py.string_dtype()
        if (self.codes == BLANK).any():
            file.attrs["format_version"] = 2  # Older releases would take a blank for a value.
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
        names = tuple(file["concepts"].asstr()[()])
        values = tuple(tuple(file[f"values/{index}"].asstr()[()]) for index in range(len(names)))
        images = file["images"].asstr()[()].tolist()
        roles = {role: file[role].asstr()[()].tolist() for role in ROLES if role in file}
        return cls(ConceptSpace(names, values), file["labels"][()], images, roles)


@dataclass(frozen=True)
class EmbeddingFile:
    vectors: h5py.Dataset
    labels: Labels
    provenance: dict[str, Any]
    columns: list[str] | None


@contextmanager
def open_embeddings(path: Path) -> Iterator[EmbeddingFile]:
    with hold_hdf5(path, "embeddings") as file:
        with reading(path):
            columns = file[COLUMNS].asstr()[()].tolist() if COLUMNS in file else None
            provenance = json.loads(file.attrs["provenance"])
            found = EmbeddingFile(file["embeddings"], Labels.read(file), provenance, columns)
        yield found
