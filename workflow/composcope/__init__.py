"""Measure whether embeddings are sums of near-orthogonal, low-rank concept factors."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from composcope.api import audit, headline, plan
    from composcope.audits import Audit
    from composcope.encoders.own_module import embed as embed
    from composcope.model import ConceptModel
    from composcope.util.messages import AuditWarning

__all__ = ["Audit", "AuditWarning", "ConceptModel", "audit", "headline", "plan"]
__version__ = "0.5.0"
# `embed` needs torch, so `from composcope import *` leaves it out.
_MODULES = {
    "Audit": "audits",
    "AuditWarning": "util.messages",
    "ConceptModel": "model",
    "embed": "encoders.own_module",
}


def __getattr__(name: str) -> Any:
    # Lazy, so that a stage or `--help` imports only what it uses.
    if name in __all__ or name in _MODULES:
        return getattr(import_module(f"composcope.{_MODULES.get(name, 'api')}"), name)
    raise AttributeError(f"module 'composcope' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "embed", "__version__"]
