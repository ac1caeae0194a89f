"""Which code and libraries decide each job's result, and the hash of that code."""

import ast
import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from ..io.disk import Status, status

PACKAGE = Path(__file__).resolve().parents[1]


@dataclass(frozen=True)
class Scope:
    """The packages that some stages may import, and the libraries that decide their results."""

    packages: tuple[str, ...]
    libraries: tuple[str, ...]

    def extended(self, packages: tuple[str, ...], libraries: tuple[str, ...] = ()) -> "Scope":
        """Return a scope that has these packages and libraries too."""
        return Scope(self.packages + packages, self.libraries + libraries)

    def files(self) -> list[Path]:
        """Return the packages' code, templates and tables, in a fixed order."""
        paths: list[Path] = []
        for package in self.packages:
            paths += (PACKAGE / package).rglob("*.*")
        return sorted(path for path in paths if path.suffix in _SUFFIXES)


_SUFFIXES = (".py", ".html", ".css", ".js", ".csv")
_DATA = Scope(
    ("util", "registry", "core", "io", "data", "pipeline"),
    ("numpy", "scipy", "pandas", "h5py", "pillow", "pyarrow", "datasets", "av", "anndata"),
)
_ENCODERS = _DATA.extended(
    ("encoders",),
    ("torch", "torchvision", "open_clip_torch", "timm", "transformers", "sentence-transformers"),
)
_ANALYSES = _DATA.extended(("signatures", "analyses", "repair", "papers"), ("scikit-learn",))
# By the module of `pipeline` that holds the stages.
SCOPES = {
    "data_stages": _DATA,
    "encoder_stages": _ENCODERS,
    "text_stages": _ENCODERS.extended(("analyses", "repair")),
    "analysis_stages": _ANALYSES,
    "report_stages": _ANALYSES.extended(("report",), ("matplotlib", "seaborn", "jinja2")),
}


def encoder_files(backend: str) -> list[Path]:
    """Return the files whose code decides a backend's vectors.

    The list is kept narrow, as a miss can cost GPU-days.
    """
    shared = ("contract", "checkpoints", "hub", "network", "sequences")
    # The backends for a library's texts and sounds build on the one for its images.
    library = backend.removesuffix("_text").removesuffix("_sound")
    names = sorted({*shared, f"{library}_backend", f"{backend}_backend"})
    decoders = [PACKAGE / "io" / "images.py", PACKAGE / "io" / "sounds.py"]
    return [PACKAGE / "encoders" / f"{name}.py" for name in names] + decoders


def code_hash(files: Iterable[Path]) -> str:
    """Return a hash of the files, in which Python's comments, docstrings and layout do not
    count.
    """
    texts = (_essence(path, status(path)) for path in files)
    return hashlib.sha256("\0".join(texts).encode()).hexdigest()


@cache
def _essence(path: Path, _state: Status) -> str:
    """Return the text that is hashed. `_state` only keeps the cache from serving an old file."""
    if path.suffix != ".py":
        return path.read_text(encoding="utf-8")
    tree = ast.parse(path.read_bytes(), path)
    _drop_docstrings(tree)
    # Unparsed, since the dump of a tree changes from one Python to the next.
    return ast.unparse(tree)


def _drop_docstrings(node: ast.AST) -> None:
    if isinstance(node, ast.Module | ast.ClassDef | ast.FunctionDef):
        node.body = [statement for statement in node.body if not _is_bare_constant(statement)]
        for statement in node.body:
            _drop_docstrings(statement)


def _is_bare_constant(statement: ast.stmt) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
