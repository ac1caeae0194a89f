"""Time and peak memory of `audit` with `additive`, on all of MPI3D from HDF5 and on a tenth."""

import multiprocessing
import re
import sys
import tempfile
import time
from pathlib import Path

import h5py
import numpy as np

from composcope import audit
from composcope.core.design import full_grid
from synthetic import DIMENSION, SIZES, Generator

FULL = (*SIZES[:-2], 40, 40)


def measure(path: Path) -> None:
    with h5py.File(path) as file:
        labels = dict(enumerate(file["labels"][()].T))
        start = time.perf_counter()
        audit(file["embeddings"], labels, probe="additive")
        seconds = time.perf_counter() - start
        # Unlike getrusage, this leaves out the parent's memory.
        peak = int(re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1000
        print(
            f"{len(file['embeddings']):,} × {DIMENSION}: {seconds:.1f} s, {peak:.0f} MB at the "
            "peak",
            flush=True,
        )


def main() -> None:
    generate, codes = Generator(FULL, next(map(Path, sys.argv[1:]), None)), full_grid(FULL)
    tenth = np.sort(np.random.default_rng(0).permutation(len(codes))[: len(codes) // 10])
    with tempfile.TemporaryDirectory() as folder:
        for rows in (codes[tenth], codes):
            with h5py.File(path := Path(folder, "embeddings.h5"), "w") as file:
                file["labels"] = rows.astype(np.int8)
                stored = file.create_dataset("embeddings", (len(rows), DIMENSION), np.float32)
                for start in range(0, len(rows), 512):
                    stored[start : start + 512] = generate(rows[start : start + 512])
            process = multiprocessing.get_context("spawn").Process(target=measure, args=(path,))
            process.start()
            process.join()


if __name__ == "__main__":
    main()
