"""Choose a device, and keep a GPU to one job at a time."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

logger = logging.getLogger(__name__)


def candidates(wanted: str) -> list[str]:
    """The devices that satisfy `auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = [*gpus, *(["mps"] if torch.backends.mps.is_available() else []), "cpu"]
    if wanted in ("auto", "cuda") and gpus:
        return gpus
    if wanted == "auto":
        return present[:1]
    if wanted not in present:
        raise ValueError(
            f"The device {wanted!r} is absent: torch sees {', '.join(present)}. "
            "Set `embedding: {device: auto}`, or run where that device is."
        )
    return [wanted]


@contextmanager
def claim(wanted: str) -> Iterator[str]:
    """Yield a device, waiting for a GPU that no other composcope job of this user is on."""
    devices = candidates(wanted)
    if not devices[0].startswith("cuda"):
        yield devices[0]
        return
    # Not the temporary folder of the environment, which schedulers set for each job.
    folder = Path(f"/tmp/composcope-gpus-{os.getuid()}")
    folder.mkdir(exist_ok=True)
    # By UUID, since the index of one card differs between jobs that see different cards.
    locks = [folder / f"{torch.cuda.get_device_properties(name).uuid}.lock" for name in devices]
    with first_free(locks) as index:
        torch.cuda.set_device(devices[index])
        yield devices[index]


@contextmanager
def first_free(paths: Sequence[Path]) -> Iterator[int]:
    """Hold the first of the locks that is, or becomes, free."""
    attempt = 0
    while True:
        lock = FileLock(paths[attempt % len(paths)])
        try:
            lock.acquire(timeout=0)
            break
        except Timeout:
            attempt += 1
            if attempt == len(paths):
                logger.info("Waiting for a free GPU")
            time.sleep(0.2 * (attempt >= len(paths)))
    try:
        yield attempt % len(paths)
    finally:
        lock.release()
