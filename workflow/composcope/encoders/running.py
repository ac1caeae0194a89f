"""Load a backend, and stream images through it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from importlib import import_module
from types import ModuleType
from typing import Any

import numpy as np

from composcope.arrays import Floats
from composcope.declarations.entries import backend_module
from composcope.declarations.settings import ModelSettings
from composcope.encoders.contract import Encoder, Options, Weights
from composcope.files.images import Pixels


def backend(name: str) -> ModuleType:
    return import_module(f"composcope.{backend_module(name)}")


def locate_weights(settings: ModelSettings) -> Weights:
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

            options = replace(options, device=stack.enter_context(claim(options.device)))
        try:
            encoder = module.load(weights, options)
        except Exception as error:
            raise ValueError(f"Cannot load the model: {_brief(error)}") from error
        yield encoder


def encode_rows(
    encoder: Encoder,
    read: Callable[[Sequence[int]], list[Pixels]],
    rows: Sequence[int],
    batch_size: int,
    workers: int = 1,
    advance: Callable[[int], object] = lambda _: None,
) -> dict[int, Floats]:
    """Encode the images of `rows`, while `workers` threads read and prepare the next batches.

    On the CPU the model needs every core, and a thread beside it only slows it, so there is none.
    """

    def prepare(start: int) -> Any:
        return encoder.prepare(read(rows[start : start + batch_size]))

    def counted(batches: Iterator[Any]) -> Iterator[Any]:
        for batch in batches:
            yield batch
            advance(len(batch))

    starts = range(0, len(rows), batch_size)
    on_cpu = encoder.device_name == "cpu"
    outputs = encoder.encode(
        counted(map(prepare, starts) if on_cpu else prefetched(prepare, starts, workers))
    )
    if not all(np.isfinite(vectors).all() for vectors in outputs.values()):
        raise ValueError(
            "The model's output is not finite. If its precision is float16, use bfloat16 or "
            "float32; otherwise check the checkpoint."
        )
    return outputs


def prefetched(work: Callable[[int], Any], items: Iterable[int], workers: int) -> Iterator[Any]:
    """`map` in threads, only a few items ahead, so that memory stays bounded."""
    with ThreadPoolExecutor(workers) as pool:
        pending: deque[Future[Any]] = deque()
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()


def _brief(error: Exception) -> str:
    text = " ".join(str(error).split()) or type(error).__name__
    return text if len(text) < 500 else f"{text[:500]}…"
