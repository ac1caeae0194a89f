"""Keep stored vectors through an upgrade, once a sample shows that today's code gives the same."""

import json
import logging
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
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
    """Return the key under which the store keeps one layer's vectors of an encoder."""
    return data_digest([identity, layer])


def record_encoder(store: Store, identity: Identity, layer: int, facts: Mapping[str, Any]) -> None:
    """Note whose vectors lie under a key, and what loading that model showed."""
    key = key_of(identity, layer)
    with store.writing(key):
        record = header("encoder") | {"identity": identity, "facts": facts}
        write_json(store.root / "encoders" / f"{key}.json", record)


def recorded_facts(store: Store, key: str) -> dict[str, Any] | None:
    """Return the facts that `record_encoder` noted under a key, or None."""
    with suppress(FileNotFoundError, json.JSONDecodeError):
        return dict(read_json(store.root / "encoders" / f"{key}.json", "encoder")["facts"])
    return None


def earlier_versions(store: Store, identity: Identity) -> list[Identity]:
    """Return the store's encoders that differ from this one only in their code or libraries."""
    versions = {}
    for other in _known(store, identity):
        if other != identity and all(other[name] == identity[name] for name in _MUST_AGREE):
            versions[data_digest(other)] = other
    vectors = store.root / "vectors"
    return [other for other in versions.values() if (vectors / key_of(other, FINAL)).is_dir()]


def _known(store: Store, identity: Identity) -> Iterator[Identity]:
    """Yield the identities that the store may hold vectors of. Some come more than once."""
    yield identity | {"backend_code": _FIRST_RELEASE.get(identity["backend"])}
    for path in sorted(store.root.glob("encoders/*.json")):
        with suppress(ValueError):
            yield read_json(path, "encoder")["identity"]
    for path in sorted(store.root.glob("entries/embed/*/output")):
        with suppress(OSError, ValueError, KeyError), open_hdf5(path, "embeddings") as file:
            provenance = json.loads(file.attrs["provenance"])
            yield {name: provenance[name] for name in (*_MUST_AGREE, *_MAY_CHANGE)}


def was_at_risk(backend: str, facts: Facts, item: str | bytes) -> bool:
    """Say whether an encoder from before `EDITION` could have got this text or sound wrong.

    Those faults touched only some items, so a sample would miss them.
    """
    if isinstance(item, bytes):
        # WAV, FLAC and AIFF state their length. Other formats could be cut short.
        return not item.startswith((b"RIFF", b"fLaC", b"FORM"))
    return facts.once_wrong or (backend == "bag_of_words" and not item.isascii())


def spread_over_sizes(sizes: Sequence[tuple[int, int]], most: int) -> list[int]:
    """Return the places of at most `most` images.

    They are some of every size, or else of an even choice of the sizes, from the narrowest shape
    to the widest.
    """
    places = defaultdict(list)
    for place, size in enumerate(sizes):
        places[size].append(place)

    by_shape = sorted(places, key=lambda size: (size[0] / size[1], size))
    by_area = sorted(places, key=lambda size: size[0] * size[1])
    if len(places) <= most:
        chosen_sizes = by_shape
    else:
        smallest_and_largest = [by_area[0], by_area[-1]]
        chosen_sizes = list(dict.fromkeys(smallest_and_largest + _evenly(by_shape, most - 2)))
    sample = []
    for size in chosen_sizes:
        sample += _evenly(places[size], most // len(chosen_sizes))
    return sorted(sample)


def _evenly(items: list[Any], count: int) -> list[Any]:
    """Return at most `count` of the items, evenly spaced."""
    places = np.linspace(0, len(items) - 1, count).astype(int)
    return [items[place] for place in np.unique(places)]


@dataclass(frozen=True)
class _Donor:
    """An earlier version of an encoder, its shards by layer, and the wanted items it can give."""

    identity: Identity
    shards: dict[int, Shards]
    digests: list[bytes]


def _best_donors(
    store: Store,
    identity: Identity,
    layers: Sequence[int],
    wanted: Sequence[bytes],
    doubtful: Callable[[Sequence[bytes]], set[bytes]],
) -> list[_Donor]:
    """Return the earlier versions that can give the largest set of the `wanted` items."""
    donors = []
    for other in earlier_versions(store, identity):
        stored = {layer: Shards(store, key_of(other, layer)) for layer in layers}
        lacking: set[bytes] = set()
        for shards in stored.values():
            lacking.update(shards.missing(wanted))
        if other.get("edition") != identity.get("edition"):
            lacking |= doubtful([digest for digest in wanted if digest not in lacking])
        held = [digest for digest in wanted if digest not in lacking]
        if held:
            donors.append(_Donor(other, stored, held))
    if not donors:
        return []
    best = max(donors, key=lambda donor: len(donor.digests))
    return [donor for donor in donors if donor.digests == best.digests]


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
    """Fill `shards` from the earlier version that holds most of the `wanted` items.

    That version must agree with a sample in every layer. The sample's new vectors are kept in
    either case. The `doubtful` items are never taken from an earlier edition.
    """
    donors = _best_donors(store, identity, list(shards), wanted, doubtful)
    if not donors:
        return
    digests = donors[0].digests
    sample = [digests[place] for place in spread_over_sizes(sizes_of(digests), most)]
    fresh = encode(sample)

    # They all hold the same items, so any that agrees will do.
    for donor in donors:
        gaps = {layer: _gap(fresh[layer], donor.shards[layer].read(sample)) for layer in shards}
        largest_gap = max(gaps.values())
        change = _change(donor.identity, identity)
        if largest_gap <= TOLERANCE:
            for layer, target in shards.items():
                note = {
                    "from": {name: donor.identity[name] for name in _MAY_CHANGE},
                    "sample": len(sample),
                    "largest_gap": gaps[layer],
                }
                target.adopt(donor.shards[layer], target.missing(digests), note)
            logger.info(
                "Adopted %d stored vectors: %s, but a sample agrees to %.1g",
                len(digests),
                change,
                largest_gap,
            )
            return
        logger.warning(
            "Encoding again: %s, and a sample differs from the stored vectors by %.2g, over the "
            "limit of %g",
            change,
            largest_gap,
            TOLERANCE,
        )
    for layer, target in shards.items():
        target.add(sample, fresh[layer], device)


def _gap(fresh: Floats, stored: Floats) -> float:
    """Return the largest distance between a fresh and a stored vector, as a share of its length."""
    if fresh.shape != stored.shape:
        return np.inf
    lengths = np.maximum(np.linalg.norm(fresh, axis=1), 1e-30)
    return float((np.linalg.norm(fresh - stored, axis=1) / lengths).max())


def _change(before: Identity, now: Identity) -> str:
    """Return, in words, how two versions of an encoder differ."""
    changes = [
        f"{name} went from {before['versions'].get(name)} to {version}"
        for name, version in now["versions"].items()
        if before["versions"].get(name) != version
    ]
    if before["backend_code"] != now["backend_code"]:
        changes.append("the backend's code has changed")
    return " and ".join(changes) or "the libraries have changed"
