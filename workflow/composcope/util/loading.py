"""Find code by its name, and libraries' versions."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any


def load(entry: str) -> Callable[..., Any]:
    module, _, name = entry.partition(":")
    function: Callable[..., Any] = getattr(import_module(f"composcope.{module}"), name)
    return function


def backend_module(backend: str) -> str:
    return f"encoders.{backend}_backend"


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Those that are not installed are left out, as in Snakemake's own environment."""
    return {library: found for library in libraries if (found := _version(library))}


@cache
def _version(library: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(library)
    return None
