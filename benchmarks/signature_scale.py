"""Time and extra memory of fitting a signature in 10 dimensions at degree 2."""

import time
import tracemalloc

import numpy as np

from composcope.experiments.shapes import sphere
from composcope.signatures import Signature


def main() -> None:
    for count in (100_000, 300_000, 1_000_000):
        points = sphere(1, count, np.random.default_rng(0), dimension=10)
        tracemalloc.start()
        start = time.perf_counter()
        signature = Signature.fit(points, degree=2)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{count:,} points: {seconds:.2f} s, {peak:.0f} MB more; {signature.nullity=}")


if __name__ == "__main__":
    main()
