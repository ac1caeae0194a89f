"""Look after a store: its size, its integrity, and what no result uses any more."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from composcope.files.digests import file_digest
from composcope.files.formats import read_json
from composcope.files.shards import is_intact_shard
from composcope.files.store import Store, is_intact


@dataclass(frozen=True)
class Item:
    """An entry, a shard or a download. `kind` is `vectors`, `downloads` or the entry's stage."""

    kind: str
    path: Path

    @property
    def size(self) -> int:
        files = [self.path] if self.path.is_file() else self.path.rglob("*")
        return sum(path.stat().st_size for path in files if path.is_file())

    def is_damaged(self) -> bool:
        if self.path.suffix == ".partial":
            return False
        if self.kind == "downloads":
            return file_digest(self.path) != self.path.suffix[1:]
        return not (is_intact_shard if self.kind == "vectors" else is_intact)(self.path)

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink()


def open_store(root: Path) -> Store:
    if not (root / "store.json").is_file():
        raise ValueError(f"{root} is not a composcope store. Name one with --store.")
    return Store(root)


def items(store: Store) -> list[Item]:
    entries = [Item(path.parent.name, path) for path in sorted(store.root.glob("entries/*/*"))]
    return entries + [
        Item(kind, path)
        for kind in ("vectors", "downloads")
        for path in sorted(store.root.glob(f"{kind}/*/*"))
    ]


def users(store: Store) -> dict[Path, Path]:
    """The state folder of each working directory that has used the store, by its note."""
    notes = sorted(store.root.glob("users/*.json"))
    return {note: (store.root / read_json(note)["state"]).resolve() for note in notes}


def unused(store: Store) -> list[Item]:
    """What no existing result needs, in this working directory or any other that is known."""
    used = set()
    for state in {*users(store).values(), Path("results", ".state").resolve()}:
        for receipt in map(read_json, state.glob("receipts/*.json")):
            set_aside = state / "earlier" / receipt["output"].removeprefix("../")
            if (state / receipt["output"]).exists() or set_aside.exists():
                used.update(receipt["uses"])
    return [
        item for item in items(store) if item.path.relative_to(store.root).as_posix() not in used
    ]


def is_busy(store: Store) -> bool:
    try:
        for path in store.root.glob("locks/*.lock"):
            with FileLock(path, timeout=0):
                pass
    except Timeout:
        return True
    return False
