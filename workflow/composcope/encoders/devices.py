"""Choose a device, and keep a GPU to one job at a time."""

import logging
import os
import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import torch
from filelock import FileLock, Timeout

_OTHER_BUILD = (
    "torch's CUDA 13 builds need NVIDIA's driver 580 or newer, and a Turing card or newer. For an "
    "older driver (from 525) or a V100, install torch's CUDA 12.6 build (cu126). A Blackwell "
    "card needs a build for CUDA 12.8 or later."
)

logger = logging.getLogger(__name__)


def candidates(wanted: str) -> list[str]:
    """Return the devices that satisfy `auto`, `cpu`, `mps`, `cuda` or `cuda:N`."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present = list(gpus)
    if torch.backends.mps.is_available():
        present.append("mps")
    present.append("cpu")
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


def why_unusable(gpu: str) -> str | None:
    """Return why this build of torch cannot run on a card that it lists, or None if it can."""
    try:
        properties = torch.cuda.get_device_properties(gpu)
    except (RuntimeError, AssertionError) as error:
        return f"CUDA cannot start: {' '.join(str(error).split())[:200]}"
    card = (properties.major, properties.minor)
    kernels = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))

    def runs(kind: str, number: str) -> bool:
        """A binary runs within its major version, and PTX (`compute`) on any later card."""
        major, minor = divmod(int(number), 10)
        return (major, minor) <= card and (kind == "compute" or major == properties.major)

    if kernels and not any(runs(kind, number) for kind, number in kernels):
        return f"this build of torch has no kernels for the {properties.name}"
    return None


def usable(wanted: str) -> list[str]:
    """Return the candidates that work. Only `auto` falls back on the CPU."""
    problems = {
        name: why_unusable(name) if name.startswith("cuda") else None for name in candidates(wanted)
    }
    working = [name for name, problem in problems.items() if problem is None]
    if working:
        return working
    first_problem = next(iter(problems.values()))
    message = f"The GPU cannot be used, as {first_problem}. {_OTHER_BUILD}"
    if wanted != "auto":
        raise ValueError(message)
    logger.warning("Warning: %s Encoding on the CPU instead.", message)
    return ["cpu"]


@contextmanager
def claim(wanted: str) -> Iterator[str]:
    """Yield a device, waiting for a GPU that no other composcope job of this user is on."""
    devices = usable(wanted)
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
    """Hold the first of the locks that is, or becomes, free, and yield its index."""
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
            if attempt >= len(paths):
                time.sleep(0.2)
    try:
        yield attempt % len(paths)
    finally:
        lock.release()
