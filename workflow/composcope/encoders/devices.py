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
# Compute capabilities, times ten. Thor's 10.1 was renamed 11.0.
_THOR = {101, 110}
_JETSONS = {53, 62, 72, 87, *_THOR}
# From CUDA 13.2 on.
_JETSONS_THAT_TAKE_ANY = {72, 87}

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
    except (RuntimeError, AssertionError, torch.cuda.DeferredCudaCallError) as error:
        return f"CUDA cannot start: {' '.join(str(error).split())[:200]}"
    card = 10 * properties.major + properties.minor
    kernels = re.findall(r"(sm|compute)_(\d+)", " ".join(torch.cuda.get_arch_list()))

    def runs(kind: str, built_for: int) -> bool:
        """PTX (`compute`) runs on any later card."""
        return built_for <= card if kind == "compute" else _binary_runs(built_for, card)

    if kernels and not any(runs(kind, int(number)) for kind, number in kernels):
        return f"this build of torch has no kernels for the {properties.name}"
    return None


def _binary_runs(built_for: int, card: int) -> bool:
    """A binary runs on later cards of its major version, but not across the line to a Jetson."""
    if {built_for, card} <= _THOR:
        return True
    cuda = tuple(map(int, (torch.version.cuda or "0").split(".")))
    takes_any_binary = card in _JETSONS_THAT_TAKE_ANY and cuda >= (13, 2)
    if built_for in _JETSONS or (card in _JETSONS and not takes_any_binary):
        return built_for == card
    return built_for <= card and built_for // 10 == card // 10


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
