"""Turn the text that names a function into that function."""

from collections.abc import Callable
from importlib import import_module
from typing import Any


def module_of(entry: str) -> str:
    return entry.partition(":")[0]


def load(entry: str) -> Callable[..., Any]:
    module, _, name = entry.partition(":")
    function: Callable[..., Any] = getattr(import_module(f"composcope.{module}"), name)
    return function


def backend_module(backend: str) -> str:
    return f"encoders.{backend}_backend"
