"""Keep stored vectors through an upgrade, once a sample shows that today's code gives the same."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from composcope.core.arrays import Floats
from composcope.encoders.contract import FINAL, Facts
from composcope.io.disk import data_digest, write_json
from composcope.io.formats import header, open_hdf5, read_json
from composcope.io.shards import Shards
from composcope.io.store import Store

# About one batch: cheap on any device, and enough to cover the sizes of images.
MOST_SAMPLED = 32
TOLERANCE = 1e-4
"""On each vector's distance from the stored one, as a share of its length."""

EDITION = 2
"""Marks the encoders of texts and sounds since 0.3.0. See `was_at_risk`."""

Identity = dict[str, Any]
_MAY_CHANGE = ("versions", "backend_code")
_MUST_AGREE = ("backend", "recipe", "weights_digest", "precision", "resize")
# Release 0.1.0 kept no record of its encoders. These are the hashes of its backends' code.
_FIRST_RELEASE = {
    "open_clip": "cffd63c39f4548aa3363538726cedf5d5340ab8d0dbe9bba268375b4412ce8d8",
    "timm": "0d3f28d7fd81685728fd670a97daeab1d41540fa5d75fda1bc6ebaf8103f107e",
    "transformers": "f00ffc0d83f80181065401d71987f53f94b1497387d4d490e762f299a2725829",
    "pixels": "1bb5de02e7f306e23020d99bdccbf00893593becdedd6100b621183e6cccac31",
}

logger = logging.getLogger(__name__)


def key_of(identity: Identity, layer: int) -> str:
    return data_digest([identity, layer])


def record_encoder(store: Store, identity: Identity, layer: int, facts: Mapping[str, Any]) -> None:
    """Note whose vectors lie under a key, and what loading that model showed."""
    key = key_of(identity, layer)
    with store.writing(key):
        record = header("encoder") | {"identity": identity, "facts": facts}
        write_json(store.root / "encoders" / f"{key}.json", record)


def recorded_facts(store: Store, key: str) -> dict[str, Any] | None:
    with suppress(FileNotFoundError, json.JSONDecodeError):
        return dict(read_json(store.root / "encoders" / f"{key}.json", "encoder")["facts"])
    return None


def earlier_versions(store: Store, identity: Identity) -> list[Identity]:
    """The store's encoders that differ from this one only in their code or libraries."""
    found = {
        data_digest(other): other
        for other in _known(store, identity)
        if other != identity and all(other[name] == identity[name] for name in _MUST_AGREE)
    }
    return [
        other
        for other in found.values()
        if (store.root / "vectors" / key_of(other, FINAL)).is_dir()
    ]


def _known(store: Store, identity: Identity) -> Iterator[Identity]:
    yield identity | {"backend_code": _FIRST_RELEASE.get(identity["backend"])}
    for path in sorted(store.root.glob("encoders/*.json")):
        with suppress(ValueError):
            yield read_json(path, "encoder")["identity"]
    for path in sorted(store.root.glob("entries/embed/*/output")):
        with suppress(OSError, ValueError, KeyError), open_hdf5(path, "embeddings") as file:
            provenance = json.loads(file.attrs["provenance"])
            yield {name: provenance[name] for name in (*_MUST_AGREE, *_MAY_CHANGE)}


def was_at_risk(backend: str, facts: Facts, item: str | bytes) -> bool:
    """Whether an encoder from before `EDITION` could have given this text or sound a wrong vector.
    Those faults touched only some items, so a sample would miss them."""
    if isinstance(item, bytes):
        # WAV, FLAC and AIFF state their length. Other formats could be cut short.
        return not item.startswith((b"RIFF", b"fLaC", b"FORM"))
    return facts.once_wrong or (backend == "bag_of_words" and not item.isascii())


def spread_over_sizes(sizes: Sequence[tuple[int, int]], most: int) -> list[int]:
    """Places of at most `most` images: some of every size, or else an even choice of the sizes,
    from the narrowest shape to the widest."""
    places = defaultdict(list)
    for place, size in enumerate(sizes):
        places[size].append(place)

    def evenly(items: list[Any], count: int) -> list[Any]:
        return [
            items[place] for place in np.unique(np.linspace(0, len(items) - 1, count).astype(int))
        ]

    by_shape, by_area = (
        sorted(places, key=order) for order in (lambda size: (size[0] / size[1], size), np.prod)
    )
    chosen = list(dict.fromkeys([by_area[0], by_area[-1], *evenly(by_shape, most - 2)]))
    chosen = by_shape if len(places) <= most else chosen
    return sorted(place for size in chosen for place in evenly(places[size], most // len(chosen)))


def adopt(
    store: Store,
    identity: Identity,
    shards: Mapping[int, Shards],
    wanted: Sequence[bytes],
    sizes_of: Callable[[Sequence[bytes]], list[tuple[int, int]]],
    encode: Callable[[Sequence[bytes]], dict[int, Floats]],
    device: str,
    most: int = MOST_SAMPLED,
    doubtful: Callable[[Sequence[bytes]], set[bytes]] = lambda _: set(),
) -> None:
    """Fill `shards` from the earlier version that holds most of the `wanted` images, layer by
    layer, if it agrees with a sample. The sample's new vectors are kept in either case. The
    `doubtful` items are never taken from an earlier edition."""
    held = []
    for other in earlier_versions(store, identity):
        stored = {layer: Shards(store, key_of(other, layer)) for layer in shards}
        lacking = {digest for shards in stored.values() for digest in shards.missing(wanted)}
        if other.get("edition") != identity.get("edition"):
            lacking |= doubtful([digest for digest in wanted if digest not in lacking])
        held.append(([digest for digest in wanted if digest not in lacking], other, stored))
    # Of versions that hold as many, any that agrees will do.
    most_held = max((len(digests) for digests, _, _ in held), default=0)
    if not most_held:
        return
    digests = next(digests for digests, _, _ in held if len(digests) == most_held)
    sample = [digests[place] for place in spread_over_sizes(sizes_of(digests), most)]
    fresh = encode(sample)

    for _, other, stored in (entry for entry in held if entry[0] == digests):
        gaps = {layer: _gap(fresh[layer], stored[layer].read(sample)) for layer in shards}
        change = _change(other, identity)
        if max(gaps.values()) <= TOLERANCE:
            for layer, target in shards.items():
                note = {
                    "from": {name: other[name] for name in _MAY_CHANGE},
                    "sample": len(sample),
                    "largest_gap": gaps[layer],
                }
                target.adopt(stored[layer], target.missing(digests), note)
            logger.info(
                "Adopted %d stored vectors: %s, but a sample agrees to %.1g",
                len(digests),
                change,
                max(gaps.values()),
            )
            return
        logger.warning(
            "Encoding again: %s, and a sample differs from the stored vectors by %.2g, over the "
            "limit of %g",
            *(change, max(gaps.values()), TOLERANCE),
        )
    for layer, target in shards.items():
        target.add(sample, fresh[layer], device)


def _gap(fresh: Floats, stored: Floats) -> float:
    if fresh.shape != stored.shape:
        return np.inf
    lengths = np.maximum(np.linalg.norm(fresh, axis=1), 1e-30)
    return float((np.linalg.norm(fresh - stored, axis=1) / lengths).max())


def _change(before: Identity, now: Identity) -> str:
    moved = [
        f"{name} went from {before['versions'].get(name)} to {version}"
        for name, version in now["versions"].items()
        if before["versions"].get(name) != version
    ]
    edited = ["the backend's code has changed"] * (before["backend_code"] != now["backend_code"])
    return " and ".join(moved + edited) or "the libraries have changed"
