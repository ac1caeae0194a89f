"""Measure whether embeddings are sums of near-orthogonal, low-rank concept factors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from composcope.api import Audit, audit
    from composcope.messages import AuditWarning
    from composcope.model import ConceptModel

__all__ = ["Audit", "AuditWarning", "ConceptModel", "audit"]
__version__ = "0.1.0"


def __getattr__(name: str) -> Any:
    # Lazy, so that a stage or `--help` imports only what it uses.
    if name in __all__:
        module = "composcope.model" if name == "ConceptModel" else "composcope.api"
        return getattr(import_module(module), name)
    raise AttributeError(f"module 'composcope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
