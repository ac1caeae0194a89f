"""Load a backend, and stream items through it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from composcope.core.arrays import Floats
from composcope.encoders.contract import Encoder, Options, Weights
from composcope.registry.settings import ModelSettings
from composcope.util.loading import backend_module

Reader = Callable[[Sequence[int]], Iterable[Any]]
MOST_BYTES_AHEAD = 2**31


def backend(name: str) -> ModuleType:
    """Import and return a backend's module."""
    return import_module(f"composcope.{backend_module(name)}")


def locate_weights(settings: ModelSettings) -> Weights:
    """Return a model's files and recipe, after downloading what is missing."""
    module = backend(settings["backend"])
    try:
        weights: Weights = module.locate(settings)
    # Hub clients and the libraries over them raise all kinds of errors for this one cause.
    except Exception as error:
        raise ValueError(
            f"Cannot get the weights of {settings.get('name')!r}: {_brief(error)}"
        ) from error
    return weights


@contextmanager
def open_encoder(name: str, weights: Weights, options: Options) -> Iterator[Encoder]:
    """Load a model on the device that `options.device` asks for, and hold that device."""
    module = backend(name)
    with ExitStack() as stack:
        if "torch" in weights.libraries:
            from composcope.encoders.devices import claim

            device = stack.enter_context(claim(options.device))
            options = replace(options, device=device)
        try:
            encoder = module.load(weights, options)
        except Exception as error:
            raise ValueError(f"Cannot load the model: {_brief(error)}") from error
        yield encoder


def batch_size_for(encoder: Encoder, wanted: int | str) -> int:
    """Return the `wanted` batch size, or for `auto` the usual one on the encoder's device."""
    if isinstance(wanted, int):
        return wanted
    return {"cpu": 16, "mps": 64}.get(encoder.device_name, 256)


@dataclass(frozen=True)
class _Decoding:
    """Some rows' items. They are decoded as they are asked for, and not kept."""

    read: Reader
    rows: Sequence[int]

    def __len__(self) -> int:
        return len(self.rows)

    def __iter__(self) -> Iterator[Any]:
        return iter(self.read(self.rows))


@contextmanager
def feed(
    encoder: Encoder, read: Reader, batches: Iterable[Sequence[int]], workers: int
) -> Iterator[Iterator[Callable[[], Any]]]:
    """Yield an iterator with one function for each batch of rows, which returns it prepared.

    `workers` threads keep a few batches ahead, as many as fit in `MOST_BYTES_AHEAD`. On the CPU
    the model needs every core, and a thread beside it only slows it, so there is none.
    """
    sizes: deque[int] = deque(maxlen=workers)

    def prepare(rows: Sequence[int]) -> Any:
        batch = encoder.prepare(_Decoding(read, rows))
        parts = batch if isinstance(batch, list) else [batch]
        sizes.append(sum(getattr(part, "nbytes", 0) for part in parts))
        return batch

    def ahead(pool: ThreadPoolExecutor) -> Iterator[Callable[[], Any]]:
        pending: deque[Future[Any]] = deque()
        for rows in batches:
            pending.append(pool.submit(prepare, rows))
            if not sizes:
                wait(pending)  # The first batch shows how large they are.
            # A copy, since the threads append to it meanwhile.
            largest = max([1, *sizes.copy()])
            batches_that_fit = max(MOST_BYTES_AHEAD // largest, 1)
            while len(pending) > min(workers, batches_that_fit):
                yield pending.popleft().result
        yield from (future.result for future in pending)

    with ThreadPoolExecutor(workers) as pool:
        if encoder.device_name == "cpu":
            yield (partial(prepare, rows) for rows in batches)
        else:
            yield ahead(pool)


def encode_batches(
    encoder: Encoder,
    ready: Iterable[Callable[[], Any]],
    advance: Callable[[int], object] = lambda _: None,
) -> dict[int, Floats]:
    """Return the vectors of a feed's batches by layer, and tell `advance` each batch's length."""

    def counted() -> Iterator[Any]:
        for get_batch in ready:
            batch = get_batch()
            yield batch
            advance(len(batch))

    outputs = encoder.encode(counted())
    if not all(np.isfinite(vectors).all() for vectors in outputs.values()):
        raise ValueError(
            "The model's output is not finite. If its precision is float16, use bfloat16 or "
            "float32; otherwise check the checkpoint."
        )
    return outputs


def encode_rows(
    encoder: Encoder, read: Reader, rows: Sequence[int], batch_size: int, workers: int = 1
) -> dict[int, Floats]:
    """Return, by layer, the vectors of the items that `read` gives for these rows."""
    batches = [rows[start : start + batch_size] for start in range(0, len(rows), batch_size)]
    with feed(encoder, read, batches, workers) as ready:
        return encode_batches(encoder, ready)


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) < 500 else f"{text[:500]}…"
