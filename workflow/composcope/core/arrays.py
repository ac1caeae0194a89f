"""Array aliases, and many small fits side by side: one such fit gains little from threads."""

import math
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar, cast

import numpy as np
from numpy.typing import NDArray
from threadpoolctl import ThreadpoolController

from composcope.util.progress import progress

Floats = NDArray[np.floating[Any]]
Integers = NDArray[np.integer[Any]]
Mask = NDArray[np.bool_]


Rows = TypeVar("Rows", bound=NDArray[Any])
Item = TypeVar("Item")
Result = TypeVar("Result")

_BLOCK_ELEMENTS = 2**17
_MOST_BYTES = 800e6
# More threads than this mostly wait for Python's lock.
_MOST_WORKERS = 4


def block_slices(count: int, width: int, numbers: int = _BLOCK_ELEMENTS) -> Iterator[slice]:
    """Divide `count` rows into blocks of about so many `numbers`, with `width` for each row."""
    step = max(numbers // width, 16)
    return (slice(start, start + step) for start in range(0, max(count, 1), step))


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], label: str, bytes_each: float
) -> Iterator[Result]:
    """The results in order. It uses no more threads than BLAS may, and fewer for large items."""
    blas = ThreadpoolController().select(user_api="blas")
    threads = min((library["num_threads"] for library in blas.info()), default=1)
    workers = max(1, min(threads, len(items), _MOST_WORKERS, int(_MOST_BYTES / bytes_each)))
    if workers == 1:
        yield from map(work, progress(items, label, delay=5, leave=False))
        return
    with blas.limit(limits=threads // workers), ThreadPoolExecutor(workers) as pool:
        yield from progress(pool.map(work, items), label, len(items), delay=5, leave=False)


def evenly_spaced(rows: Rows, most: int) -> Rows:
    """Return every k-th of the `rows`, with the least k that leaves at most so many."""
    step = max(math.ceil(len(rows) / most), 1)
    return cast(Rows, rows[::step])
