"""The installed versions of libraries."""

from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Those that are not installed are left out, as in Snakemake's own environment."""
    return {library: found for library in libraries if (found := _version(library))}


@cache
def _version(library: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(library)
    return None
