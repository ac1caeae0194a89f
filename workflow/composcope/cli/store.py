"""`composcope store`: a store's size, its integrity, and what no result uses."""

import shutil
from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from filelock import FileLock, Timeout

from composcope.io.disk import file_digest
from composcope.io.formats import read_json
from composcope.io.shards import is_intact_shard
from composcope.io.store import Store, is_intact
from composcope.util.progress import progress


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
        if self.kind == "vectors":
            return not is_intact_shard(self.path)
        return not is_intact(self.path)

    def remove(self) -> None:
        if self.path.is_dir():
            shutil.rmtree(self.path)
        else:
            self.path.unlink()


def open_store(root: Path) -> Store:
    """Return the store at `root`, which must exist."""
    if not (root / "store.json").is_file():
        raise ValueError(f"{root} is not a composcope store. Name one with --store.")
    return Store(root)


def items_in(store: Store) -> list[Item]:
    """Return all of the store's entries, shards and downloads."""
    items = [Item(path.parent.name, path) for path in sorted(store.root.glob("entries/*/*"))]
    for kind in ("vectors", "downloads"):
        items += [Item(kind, path) for path in sorted(store.root.glob(f"{kind}/*/*"))]
    return items


def users(store: Store) -> dict[Path, Path]:
    """Return the state folder of each working directory that has used the store, by its note."""
    notes = sorted(store.root.glob("users/*.json"))
    return {note: (store.root / read_json(note)["state"]).resolve() for note in notes}


def unused(store: Store) -> list[Item]:
    """Return what no existing result or unfinished job needs, in any known working directory."""
    states = set(users(store).values())
    states.add(Path("results", ".state").resolve())
    used: set[str] = set()
    for state in states:
        used |= _paths_needed_by(state)

    def is_used(path: Path) -> bool:
        return path.relative_to(store.root).as_posix() in used

    return [
        item for item in items_in(store) if not (is_used(item.path) or is_used(item.path.parent))
    ]


def _paths_needed_by(state: Path) -> set[str]:
    """Return the store paths that one working directory's results and unfinished jobs need."""
    needed = set()
    for path in state.glob("receipts/*.json"):
        receipt = read_json(path)
        set_aside = state / "earlier" / receipt["output"].removeprefix("../")
        if (state / receipt["output"]).exists() or set_aside.exists():
            needed.update(receipt["uses"])
    for path in state.glob("reserved/*.json"):
        needed.add(read_json(path)["folder"])
    return needed


def is_busy(store: Store) -> bool:
    """Say whether a job holds one of the store's locks."""
    try:
        for path in store.root.glob("locks/*.lock"):
            with FileLock(path, timeout=0):
                pass
    except Timeout:
        return True
    return False


def run_store(arguments: Namespace) -> int:
    """Verify the store, prune it or print its size, and return the exit status."""
    store = open_store(arguments.store)
    if arguments.action == "verify":
        return _verify(store)
    if arguments.action == "prune":
        return _prune(store, arguments.yes, arguments.forget_missing)
    _print_sizes(items_in(store))
    return 0


def _print_sizes(items: Sequence[Item]) -> None:
    sizes = defaultdict(list)
    for item in items:
        sizes[item.kind].append(item.size)
    everything = [size for kind_sizes in sizes.values() for size in kind_sizes]
    largest_first = sorted(sizes.items(), key=lambda row: -sum(row[1]))
    for kind, kind_sizes in [*largest_first, ("total", everything)]:
        print(f"{kind:<18}{len(kind_sizes):>7,} items{sum(kind_sizes) / 1e6:>12,.1f} MB")


def _verify(store: Store) -> int:
    items = items_in(store)
    damaged = [
        item for item in progress(items, "Verifying", unit="item", delay=3) if item.is_damaged()
    ]
    for item in damaged:
        print(f"damaged: {item.path}")
    summary = f"{len(damaged)} of {len(items)} items are damaged."
    if damaged:
        summary += " A job that needs one rebuilds it."
    print(summary)
    return 1 if damaged else 0


def _prune(store: Store, confirmed: bool, forget_missing: bool) -> int:
    missing = {note: state for note, state in users(store).items() if not state.is_dir()}
    if missing and not forget_missing:
        raise ValueError(
            "These results have used the store and cannot be found: "
            f"{', '.join(str(state.parent) for state in missing.values())}. If they have moved or "
            "are not mounted, they may still need it; if they are gone, add --forget-missing."
        )
    if is_busy(store):
        raise ValueError("A job is writing to the store. Prune when no run is going on.")
    items = unused(store)
    _print_sizes(items)
    if not confirmed:
        print("No result uses these. Add --yes to delete them.")
        return 0
    for item in items:
        item.remove()
    for note in missing:
        note.unlink()
    print("Deleted.")
    return 0
