"""CPU time and peak memory of `headline` and of a default `audit`, for tables of many shapes.

Each case runs in a process of its own, on one thread. It uses only the public interface, so it can
time an earlier release too. Name cases to run only those.
"""

import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from concurrent.futures import ProcessPoolExecutor
from string import ascii_letters
from typing import NamedTuple

import h5py
import numpy as np

import composcope


class Case(NamedTuple):
    sizes: tuple[int, ...]
    rows: int
    dimension: int
    options: dict[str, object] | None = None


CASES = {
    "small": Case((4, 4, 4, 4, 3, 3), 2304, 384),
    "large": Case((6, 6, 2, 3, 3, 10, 10), 64_800, 768),
    "20 concepts": Case((2,) * 20, 5000, 256),
    "40 concepts": Case((2,) * 40, 5000, 256),
    "30x70": Case((30, 70), 10_500, 512),
    "300x700": Case((300, 700), 30_000, 256),
    "cells": Case((30, 70), 100_000, 50, {"targets": ["a"]}),
    "cells with a batch": Case((30, 70), 100_000, 50, {"batch": "b"}),
    "1000x1000": Case((1000, 1000), 500_000, 16, {"probe": "lda"}),
    "million": Case((10, 10, 4), 1_000_000, 128, {"probe": "additive"}),
}


def write(path, sizes, count, dimension):
    """Sums of factors plus noise, with a spectrum that falls as real ones do."""
    rng = np.random.default_rng(0)
    codes, spectrum = (
        rng.integers(sizes, size=(count, len(sizes))),
        np.arange(1, dimension + 1) ** -0.5,
    )
    factors = [0.15 * rng.normal(size=(size, dimension)) for size in sizes]
    turn = np.linalg.qr(rng.normal(size=(dimension, dimension)))[0]
    with h5py.File(path, "w") as file:
        file["labels"], points = codes, file.create_dataset("x", (count, dimension), "f4")
        for start in range(0, count, 20_000):
            own = codes[start : start + 20_000]
            sums = sum(each[column] for each, column in zip(factors, own.T, strict=True))
            points[start : start + len(own)] = (
                (sums + rng.normal(size=sums.shape)) * spectrum @ turn
            )


def measure(path, name, function):
    warnings.simplefilter("ignore")
    work = getattr(composcope, function)
    options = (CASES[name].options or {}) if function == "audit" else {}
    with h5py.File(path) as file:
        on_disk = len(file["x"]) > 500_000
        labels = dict(zip(ascii_letters, file["labels"][:].T, strict=False))
        start = time.process_time()
        work(file["x"] if on_disk else file["x"][:], labels, **options)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{function} {time.process_time() - start:.1f} s, {peak:.2f} GB")


def main(names):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    for name in names or CASES:
        case = CASES[name]
        with tempfile.NamedTemporaryFile(suffix=".h5") as file:
            # A process starts with its parent's peak memory, so the parent must stay small.
            with ProcessPoolExecutor(1) as writer:
                writer.submit(write, file.name, case.sizes, case.rows, case.dimension).result()
            commands = (
                [sys.executable, __file__, "--measure", file.name, name, each]
                for each in ("headline", "audit")
            )
            found = (subprocess.check_output(each, env=environment, text=True) for each in commands)
            print(f"{name}: {'; '.join(map(str.strip, found))}", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[2:]) if sys.argv[1:2] == ["--measure"] else main(sys.argv[1:])
