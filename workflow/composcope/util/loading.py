"""Find code by its name, and libraries' versions."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache
from importlib import import_module
from importlib.metadata import PackageNotFoundError, version
from typing import Any


def load(entry: str) -> Callable[..., Any]:
    """Import and return the function that an entry such as `package.module:function` names."""
    module, _, name = entry.partition(":")
    function: Callable[..., Any] = getattr(import_module(f"composcope.{module}"), name)
    return function


def backend_module(backend: str) -> str:
    """Return the name of a backend's module within composcope."""
    return f"encoders.{backend}_backend"


def versions(libraries: Iterable[str]) -> dict[str, str]:
    """Return each library's version.

    Those that are not installed are left out, as in Snakemake's own environment.
    """
    installed = {}
    for library in libraries:
        number = _version(library)
        if number:
            installed[library] = number
    return installed


@cache
def _version(library: str) -> str | None:
    with suppress(PackageNotFoundError):
        return version(library)
    return None
