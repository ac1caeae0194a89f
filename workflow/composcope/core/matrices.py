"""Embeddings in any container, as a matrix whose rows are read only when they are needed."""

from collections.abc import Callable
from typing import Any

import numpy as np

from composcope.core.arrays import Integers

_BLOCK_ROWS = 4096


class LazyMatrix:
    """A matrix that is computed from another as its rows are sliced, so that it stays on disk."""

    def __init__(self, shape: tuple[int, ...], dtype: Any, read: Callable[[slice], Any]) -> None:
        self.shape = shape
        self.dtype = np.dtype(dtype)
        self._read = read
        self.columns: list[str] | None = None

    @classmethod
    def of(cls, matrix: Any) -> "LazyMatrix":
        """Wrap a dense or sparse matrix, so that its rows come as dense arrays."""

        def read(rows: slice) -> Any:
            block = matrix[rows]
            return block.toarray() if hasattr(block, "toarray") else block

        return cls(matrix.shape, matrix.dtype, read)

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: slice) -> Any:
        return self._read(rows)


def as_matrix(embeddings: Any) -> Any:
    """Return the embeddings as an (N, d) matrix of real numbers, or say why they are none."""
    return _two_dimensional(_real_numbers(embeddings))


def from_tensor(tensor: Any) -> Any:
    """Return a torch tensor as an array. A type that NumPy lacks is converted lazily."""
    tensor = tensor.detach()
    if not str(tensor.dtype).startswith(("torch.bfloat16", "torch.float8")):
        return tensor.numpy()
    return LazyMatrix(tuple(tensor.shape), np.float32, lambda rows: tensor[rows].float().numpy())


def _real_numbers(embeddings: Any) -> Any:
    """Return the embeddings in a container that has a real NumPy dtype, and can be sliced."""
    if hasattr(embeddings, "detach"):
        if embeddings.device.type != "cpu":
            raise ValueError(f"The embeddings are on {embeddings.device}. Call .cpu() first.")
        embeddings = from_tensor(embeddings)
    elif hasattr(embeddings, "tocsr"):
        embeddings = LazyMatrix.of(embeddings.tocsr())
    elif not isinstance(getattr(embeddings, "dtype", None), np.dtype):
        try:
            embeddings = np.asarray(embeddings)
        except ValueError:
            raise ValueError("The embeddings' rows have unequal lengths.") from None
    if embeddings.dtype.name == "bfloat16":
        narrow = embeddings
        embeddings = LazyMatrix(
            narrow.shape, np.float32, lambda rows: narrow[rows].astype(np.float32)
        )
    if embeddings.dtype == np.dtype("V2"):
        raise ValueError(
            "The embeddings are raw pairs of bytes, which is how numpy.save writes bfloat16. "
            "Convert them with .astype('float32') before saving."
        )
    if embeddings.dtype.kind not in "fiub":
        raise ValueError(f"The embeddings must be real numbers, not {embeddings.dtype}.")
    return embeddings


def _two_dimensional(embeddings: Any) -> Any:
    """Drop further axes of length 1, and refuse any other."""
    shape = tuple(embeddings.shape)
    if len(shape) < 2 or 0 in shape[1:]:
        raise ValueError(f"The embeddings must have shape (images, dimensions), not {shape}.")
    if len(shape) == 2:
        return embeddings
    if sum(length > 1 for length in shape[1:]) > 1:
        raise ValueError(
            f"The embeddings have shape {shape}: several vectors per image, as in (images, tokens, "
            "dimensions). Pool them first, as with x.mean(axis=1), or x[:, 0] for a class token. "
            "If they are layers, use composcope audit --layers."
        )
    flat = (shape[0], max(shape[1:]))
    if isinstance(embeddings, np.ndarray):
        return embeddings.reshape(flat)
    return LazyMatrix(flat, embeddings.dtype, lambda rows: embeddings[rows].reshape(-1, flat[1]))


def take_rows(matrix: Any, rows: Integers) -> Any:
    """Return some rows, in any order, as an array."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    # HDF5 reads a range far faster than a list of rows.
    result = np.empty((len(rows), matrix.shape[1]), matrix.dtype)
    for block in np.unique(rows // _BLOCK_ROWS):
        places = np.flatnonzero(rows // _BLOCK_ROWS == block)
        first = rows[places].min()
        last = rows[places].max()
        result[places] = matrix[first : last + 1][rows[places] - first]
    return result


def rows_view(matrix: Any, rows: Integers) -> Any:
    """Return some rows, without reading them yet."""
    if np.array_equal(rows, np.arange(len(matrix))):
        return matrix
    shape = (len(rows), matrix.shape[1])
    return LazyMatrix(shape, matrix.dtype, lambda some: take_rows(matrix, rows[some]))
