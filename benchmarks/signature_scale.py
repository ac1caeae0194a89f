"""Time and extra memory of fitting a signature in 10 dimensions at degree 2, and of feeding an
attention stack."""

import time
import tracemalloc

import numpy as np

from composcope.experiments.shapes import sphere
from composcope.signatures import AttentionStack, Signature


def main() -> None:
    for count in (100_000, 300_000, 1_000_000):
        points = sphere(1, count, np.random.default_rng(0), dimension=10)
        tracemalloc.start()
        start = time.perf_counter()
        signature = Signature.fit(points, degree=2)
        seconds, peak = time.perf_counter() - start, tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{count:,} points: {seconds:.2f} s, {peak:.0f} MB more; {signature.nullity=}")

    points = sphere(1, 80_000, np.random.default_rng(0), dimension=2)
    stack = AttentionStack(storage=500)
    tracemalloc.start()
    stack.feed(points)
    print(f"Feeding 80,000 points: {tracemalloc.get_traced_memory()[1] / 1e6:.0f} MB at the peak")
    tracemalloc.stop()
    for size in (2000, 1):
        start = time.process_time()
        for first in range(0, 2000, size):
            stack.feed(points[first : first + size])
        print(f"In batches of {size}: {(time.process_time() - start) / 2:.3f} ms per point")


if __name__ == "__main__":
    main()
