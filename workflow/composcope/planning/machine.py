"""The processors and GPUs of this machine, counted without torch."""

import os
from pathlib import Path


def available_cores() -> int:
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def usable_gpus(device: str) -> int:
    """How many NVIDIA GPUs the `device` setting may use."""
    if device not in ("auto", "cuda"):
        return int(device.startswith("cuda"))
    installed = len(list(Path("/proc/driver/nvidia/gpus").glob("*")))
    visible = os.environ.get("CUDA_VISIBLE_DEVICES")
    if visible is None:
        return installed
    return len([name for name in visible.split(",") if name.strip() not in ("", "-1")])
