"""`composcope store`."""

from argparse import Namespace
from collections import defaultdict
from collections.abc import Sequence

from tqdm import tqdm

from composcope.files import upkeep
from composcope.files.store import Store


def main(arguments: Namespace) -> int:
    store = upkeep.open_store(arguments.store)
    if arguments.action == "verify":
        return _verify(store)
    if arguments.action == "prune":
        return _prune(store, arguments.yes, arguments.forget_missing)
    _print_sizes(upkeep.items(store))
    return 0


def _print_sizes(items: Sequence[upkeep.Item]) -> None:
    sizes = defaultdict(list)
    for item in items:
        sizes[item.kind].append(item.size)
    everything = [size for kind_sizes in sizes.values() for size in kind_sizes]
    for kind, kind_sizes in [
        *sorted(sizes.items(), key=lambda row: -sum(row[1])),
        ("total", everything),
    ]:
        print(f"{kind:<18}{len(kind_sizes):>7,} items{sum(kind_sizes) / 1e6:>12,.1f} MB")


def _verify(store: Store) -> int:
    items = upkeep.items(store)
    damaged = [item for item in tqdm(items, "Verifying", unit="item", delay=3) if item.is_damaged()]
    for item in damaged:
        print(f"damaged: {item.path}")
    print(
        f"{len(damaged)} of {len(items)} items are damaged."
        + " A job that needs one rebuilds it." * bool(damaged)
    )
    return int(bool(damaged))


def _prune(store: Store, confirmed: bool, forget_missing: bool) -> int:
    missing = {note: state for note, state in upkeep.users(store).items() if not state.is_dir()}
    if missing and not forget_missing:
        raise ValueError(
            "These results have used the store and cannot be found: "
            f"{', '.join(str(state.parent) for state in missing.values())}. If they have moved or "
            "are not mounted, they may still need it; if they are gone, add --forget-missing."
        )
    if upkeep.is_busy(store):
        raise ValueError("A job is writing to the store. Prune when no run is going on.")
    items = upkeep.unused(store)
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
