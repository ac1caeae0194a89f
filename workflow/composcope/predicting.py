"""Apply a fitted model to new embeddings: in blocks of rows, or one whole batch at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices
from composcope.core.matrices import take_rows
from composcope.core.space import BLANK, by_position, encode_column, label_frame, means_no_label
from composcope.data.arguments import in_order_of
from composcope.io.features import Vectors
from composcope.repair.batches.adapting import FEWEST_ROWS
from composcope.repair.fitted import Fitted
from composcope.repair.readout import Readout
from composcope.util.messages import listing

_BLOCK_ROWS = 4096


class NewRows:
    """Embeddings for a `fitted` model. `batch_of` numbers their batches, if those are known."""

    def __init__(self, fitted: Fitted, vectors: Vectors, batch_of: Integers | None = None) -> None:
        self._fitted = fitted
        self._matrix = vectors.matrix
        self._batch_of = batch_of
        self._order = column_order(vectors, fitted.columns, len(fitted.mean))

    def points(self) -> Floats:
        """Return all rows, with their columns in the model's order."""
        return np.asarray(self._by_blocks(lambda block: block))

    def in_own_order(self, points: Floats) -> Floats:
        """Put columns back from the model's order into the one in which they came."""
        return points[:, np.argsort(self._order)]

    def codes(self) -> Integers:
        """Return each row's likeliest combination."""
        codes = self._by_blocks(self._fitted.readout.predict)
        for rows, target, probabilities in self._adapted():
            codes[rows, target] = probabilities.argmax(axis=1)
        return np.asarray(codes)

    def probabilities(self) -> Floats:
        """Return the (N, Σnᵢ) probabilities of all values."""
        result = self._by_blocks(whole_readout(self._fitted).probabilities)
        heads = concept_slices(self._fitted.sizes)
        for rows, target, probabilities in self._adapted():
            result[rows, heads[target]] = probabilities
        return np.asarray(result)

    def _adapted(self) -> Iterator[tuple[Integers, int, Floats]]:
        """Yield a batch's rows, a target and its probabilities, wherever the model can adapt."""
        if self._batch_of is None or not self._fitted.adapters:
            return
        by_batch = np.argsort(self._batch_of, kind="stable")
        for rows in np.split(by_batch, np.cumsum(np.bincount(self._batch_of))[:-1]):
            if len(rows) >= FEWEST_ROWS:
                points = take_rows(self._matrix, rows)[:, self._order].astype(np.float64)
                for target, adapter in self._fitted.adapters.items():
                    yield rows, target, adapter.probabilities(points)

    def _by_blocks(self, work: Callable[[Floats], np.ndarray]) -> np.ndarray:
        results = []
        for start in range(0, max(len(self._matrix), 1), _BLOCK_ROWS):
            block = np.asarray(self._matrix[start : start + _BLOCK_ROWS], dtype=np.float64)
            broken = (start + np.flatnonzero(~np.isfinite(block).all(axis=1))).tolist()
            if broken:
                raise ValueError(f"The embeddings hold NaN or infinity in {by_position(broken)}.")
            results.append(work(block[:, self._order]))
        return np.concatenate(results)


def whole_readout(fitted: Fitted) -> Readout:
    """Return the readout, if it is of the kind that has probabilities and can be exported."""
    if not isinstance(fitted.readout, Readout):
        raise ValueError(
            "This model is from release 0.3 or earlier, which had no probabilities and no "
            "whole export. Fit it again."
        )
    return fitted.readout


def batch_numbers(fitted: Fitted, batch: Any, vectors: Vectors, index: Any) -> Integers | None:
    """Number the rows' batches, given one id for each row or one for all.

    The name of the model's batch concept stands for that column of a table of embeddings. Ids in a
    Series are matched with the embeddings' `index`.
    """
    if batch is None:
        return None
    name = fitted.choices.get("batch")
    if name is None:
        raise ValueError("This model was fitted without `batch`, so it cannot adapt to one.")
    count = len(vectors.matrix)
    if isinstance(batch, str) and batch == name:
        if name not in vectors.keys:
            raise ValueError(
                f"The embeddings have no column {name!r}. Give `batch` one id for each row, or one "
                "id for all."
            )
        batch = vectors.keys[name]
    ids = [batch] * count if pd.api.types.is_scalar(batch) else in_order_of(index, batch)
    column = label_frame({"batch": ids})["batch"]
    if len(column) != count:
        raise ValueError(f"`batch` has {len(column):,} ids for {count:,} embeddings.")
    values, numbers = encode_column("batch", column, blanks=True)
    trained = set(map(str, fitted.values[list(map(str, fitted.names)).index(name)]))
    words = [
        code for code, text in enumerate(values) if means_no_label(text) and text not in trained
    ]
    blank = np.flatnonzero(np.isin(numbers, [BLANK, *words])).tolist()
    if blank:
        raise ValueError(f"The batch of {by_position(blank)} is blank. Give every row its id.")
    return numbers


def column_order(vectors: Vectors, fitted: list[str] | None, count: int) -> Integers:
    """Return where the `vectors` have each of the `count` dimensions that were `fitted`."""
    if vectors.matrix.shape[1] != count:
        raise ValueError(
            f"The embeddings have {vectors.matrix.shape[1]} dimensions, but the model was "
            f"fitted on {count}."
        )
    given = vectors.columns
    if not fitted or not given or fitted == given:
        return np.arange(count)
    if sorted(fitted) == sorted(given) and len(set(given)) == count:
        return np.asarray(pd.Index(given).get_indexer(pd.Index(fitted)))
    # Columns that are only numbered have no names to disagree about.
    if [str(place) for place in range(count)] in (fitted, given):
        return np.arange(count)
    raise ValueError(
        f"The model was fitted on the columns {listing(fitted)}, but the embeddings "
        f"have {listing(given)}. Rename them, or pass a plain array in the same order."
    )
