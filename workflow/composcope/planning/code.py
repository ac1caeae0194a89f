"""A hash of the code that a module runs, blind to comments, docstrings and layout."""

import ast
import hashlib
import sys
from collections.abc import Iterator
from pathlib import Path

_DATA_SUFFIXES = (".html", ".css", ".js", ".csv")
_DISTRIBUTIONS = {
    "PIL": "pillow",
    "sklearn": "scikit-learn",
    "open_clip": "open_clip_torch",
    "sentence_transformers": "sentence-transformers",
}
_DECIDE_NO_RESULT = {
    "composcope",
    "filelock",
    "httpx2",
    "huggingface_hub",
    "tenacity",
    "threadpoolctl",
    "tqdm",
}


class CodeHashes:
    """Hashes of modules in the package at `root`, each with all of it that they import."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._parsed: dict[Path, tuple[str, set[Path], set[str]]] = {}

    def __call__(self, *modules: str) -> str:
        """Modules are named within the package, as in `stages.probes`."""
        files = self.files(*modules)
        texts = [self._parse(path)[0] for path in files]
        for folder in sorted({path.parent for path in files}):
            data = (path for path in sorted(folder.iterdir()) if path.suffix in _DATA_SUFFIXES)
            texts += [path.read_text(encoding="utf-8") for path in data]
        return hashlib.sha256("\0".join(texts).encode()).hexdigest()

    def files(self, *modules: str) -> list[Path]:
        found: set[Path] = set()
        pending = {path for module in modules for path in self._resolve(module.split("."))}
        while pending:
            path = pending.pop()
            found.add(path)
            pending |= self._parse(path)[1] - found
        return sorted(found)

    def libraries(self, *modules: str) -> list[str]:
        """The libraries that these modules import, whose versions may change their results."""
        packages = {name for path in self.files(*modules) for name in self._parse(path)[2]}
        packages -= _DECIDE_NO_RESULT | sys.stdlib_module_names
        return sorted(_DISTRIBUTIONS.get(name, name) for name in packages)

    def _resolve(self, parts: list[str]) -> Iterator[Path]:
        """The files that importing a dotted name runs, less the package's lazy `__init__`."""
        for depth in range(1, len(parts) + 1):
            stem = self._root.joinpath(*parts[:depth])
            yield from filter(Path.is_file, (stem / "__init__.py", stem.with_suffix(".py")))

    def _parse(self, path: Path) -> tuple[str, set[Path], set[str]]:
        if path not in self._parsed:
            tree = ast.parse(path.read_bytes(), path)
            imported: set[Path] = set()
            packages = set()
            for node in _statements(tree):
                for name in self._imported_names(node, path):
                    packages.add(name[0])
                    if name[0] == "composcope":
                        imported.update(self._resolve(name[1:]))
                body = getattr(node, "body", None)
                if isinstance(body, list):
                    body[:] = [statement for statement in body if not _is_docstring(statement)]
            # Unparsed, since the dump of a tree changes from one Python to the next.
            self._parsed[path] = ast.unparse(tree), imported, packages
        return self._parsed[path]

    def _imported_names(self, node: ast.AST, path: Path) -> list[list[str]]:
        if isinstance(node, ast.Import):
            return [alias.name.split(".") for alias in node.names]
        if not isinstance(node, ast.ImportFrom):
            return []
        own = ["composcope", *path.relative_to(self._root).parts]
        base = own[: -node.level] + (node.module.split(".") if node.module else [])
        return [[*base, alias.name] for alias in node.names]


def _statements(node: ast.AST) -> Iterator[ast.AST]:
    """`ast.walk` without expressions, which are most of a tree and hold no imports."""
    yield node
    for child in ast.iter_child_nodes(node):
        if not isinstance(child, ast.expr):
            yield from _statements(child)


def _is_docstring(statement: ast.AST) -> bool:
    return isinstance(statement, ast.Expr) and isinstance(statement.value, ast.Constant)
