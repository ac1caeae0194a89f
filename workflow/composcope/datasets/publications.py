"""Where each public data set is published, with its size, licence and checksum."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any


@dataclass(frozen=True)
class Publication:
    """With `members`, `url` is the folder that holds them. `size` is in bytes, and rounded."""

    title: str
    licence: str
    url: str
    size: int
    sha256: str | None = None
    members: tuple[str, ...] = ()

    @property
    def urls(self) -> list[str]:
        return [f"{self.url.rstrip('/')}/{member}" for member in self.members] or [self.url]


_HUB = "https://huggingface.co/datasets"
_PUBLICATIONS = {
    "dsprites": Publication(
        "dSprites",
        "Apache-2.0",
        "https://raw.githubusercontent.com/google-deepmind/dsprites-dataset/"
        "fa310c66517cfc1939d77fe17c725154efc97127/"
        "dsprites_ndarray_co1sh3sc6or40x32y32_64x64.npz",
        27_000_000,
        "857dc001287e8efa226e0025fac6b29e5745c621b380b0d3363e4e33f4e28fa2",
    ),
    "mpi3d": Publication(
        "MPI3D",
        "CC BY 4.0",
        f"{_HUB}/waleedgondal/mpi3d/resolve/main/mpi3d_{{variant}}.npz",
        12_750_000_000,
    ),
    "pug-animals": Publication(
        "PUG: Animals",
        "CC BY-NC 4.0, and not for training generative models",
        f"{_HUB}/facebook/PUG_Animals/resolve/988171e043e2be18e85214f188ba2e9a47fa99f1/data",
        84_600_000_000,
        members=tuple(f"train-{index:05d}-of-00165.parquet" for index in range(165)),
    ),
    "shapes3d": Publication(
        "Shapes3D",
        "Apache-2.0",
        "https://storage.googleapis.com/3d-shapes/3dshapes.h5",
        267_573_662,
        "0a0f6ed98baff276a50f3a081a7434d788da63cb135a98189b2a5b5769be1785",
    ),
}


def publication(settings: Mapping[str, Any]) -> Publication:
    """A kind's publication, with the address and checksum that the settings may give instead."""
    known = _PUBLICATIONS[settings["kind"]]
    url = settings.get("url") or known.url.format(variant=settings.get("variant", "real"))
    return replace(known, url=url, sha256=settings.get("sha256", known.sha256))
