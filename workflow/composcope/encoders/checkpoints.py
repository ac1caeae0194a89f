"""Find a model's weights in a training checkpoint, under any key and behind any prefix."""

import pickle
import re
import zipfile
from collections import OrderedDict
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch

from composcope.util.messages import listing

State = dict[str, torch.Tensor]
# What torch.compile, DDP, FSDP and activation checkpointing put around a module's own names.
_WRAPPERS = re.compile(
    r"(?<![^.])(_orig_mod|module|_fsdp_wrapped_module|_checkpoint_wrapped_module)\."
)
_AVERAGED = re.compile(r"(?<![a-z])ema|teacher")


class _Mapping:
    """Stands in for any class that a checkpoint names, such as a Namespace or a config."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


class _Inert:
    """Stands in for NumPy's classes, whose state is no mapping."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def read_checkpoint(path: Path) -> Any:
    """Return a checkpoint's content, through torch's `weights_only` reader.

    Objects of other classes become empty stand-ins, so no code is run.
    """
    if path.suffix == ".safetensors":
        return safetensors.torch.load_file(path)
    zipped = zipfile.is_zipfile(path)
    names = (
        torch.serialization.get_unsafe_globals_in_checkpoint(path)
        if zipped
        else ["argparse.Namespace"]
    )
    # torch keeps one name per class, so each name gets a class of its own.
    stand_ins: list[Any] = [
        (type("StandIn", (_Inert if name.startswith("numpy") else _Mapping,), {}), name)
        for name in names
    ]
    with torch.serialization.safe_globals(stand_ins):
        try:
            return torch.load(path, map_location="cpu", weights_only=True, mmap=zipped)
        except pickle.UnpicklingError as error:
            # torch's own message advises turning `weights_only` off, which is no option here.
            raise ValueError(
                f"{path} is damaged, is no checkpoint, or holds objects whose code would have to "
                "run. Save the model's state_dict alone, with torch.save or as safetensors."
            ) from error


@dataclass(frozen=True)
class Found:
    """The weights, where in the checkpoint they lay, and the other places that fit too."""

    state: State
    place: str
    others: list[str]

    @property
    def warnings(self) -> list[str]:
        if not self.others:
            return []
        return [
            f"The checkpoint has several sets of weights. {self.place!r} was used; set "
            f"`state_dict` to use {listing(self.others)}."
        ]


def find_weights(
    saved: Any, own: Mapping[str, torch.Tensor], usual: Sequence[str], wanted: str | None
) -> Found | None:
    """Return the set of weights that has the model's `own` keys, or None.

    Of several, take the `wanted` one; or else the first of the library's `usual` places; or else
    an averaged one (EMA or teacher), which is what such training is evaluated with.
    """
    keys = [key for key in own if not key.endswith("num_batches_tracked")]
    found = {}
    for path, state in _states(saved, ""):
        plain = {_WRAPPERS.sub("", key): tensor for key, tensor in state.items()}
        for prefix in _prefixes(plain, keys):
            inner = {
                key.removeprefix(prefix): value
                for key, value in plain.items()
                if key.startswith(prefix)
            }
            found[(path + prefix).rstrip(".")] = inner
    # A student or a momentum encoder of another size has the same keys.
    fitting = [place for place, state in found.items() if not misfits(state, own)]
    if wanted is not None:
        places = [place for place in found if place == wanted] or [
            place for place in found if f".{wanted.strip('.')}." in f".{place}."
        ]
        if len(places) != 1:
            raise ValueError(
                f"`state_dict: {wanted}` names {len(places)} sets of this model's weights. The "
                f"checkpoint has {listing(found) or 'none'}."
            )
        return Found(found[places[0]], places[0], [])
    if not found:
        return None
    first, *others = sorted(
        fitting or found,
        key=lambda place: ([*usual, place].index(place), not _AVERAGED.search(place.lower())),
    )
    return Found(found[first], first, others)


def misfits(state: State, own: Mapping[str, torch.Tensor]) -> list[str]:
    """Return the keys whose shapes differ from the model's."""
    return [key for key in own if key in state and state[key].shape != own[key].shape]


def _states(saved: Any, path: str) -> Iterator[tuple[str, State]]:
    """Every mapping that holds tensors, with the keys that lead to it."""
    if isinstance(saved, list | tuple):
        saved = dict(enumerate(saved))
    if isinstance(saved, Mapping):
        if tensors := {
            str(key): value for key, value in saved.items() if isinstance(value, torch.Tensor)
        }:
            yield path, tensors
        for key, inner in saved.items():
            yield from _states(inner, f"{path}{key}.")


def _prefixes(state: State, keys: Collection[str]) -> list[str]:
    """Return each prefix behind which the `state` has all of the `keys`."""
    first = next(iter(keys))
    starts = [key.removesuffix(first) for key in state if f".{key}".endswith(f".{first}")]
    return [start for start in starts if all(start + key in state for key in keys)]
