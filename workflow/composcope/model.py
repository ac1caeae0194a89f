"""`ConceptModel`: the factors of a set of embeddings, and a readout for unseen pairs of values."""

import json
import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from composcope.arrays import Floats, Integers
from composcope.concepts.design import concept_slices, one_hot
from composcope.concepts.space import encode_column, label_frame
from composcope.files.atomic import replacing
from composcope.inputs import in_memory, pair_up
from composcope.matrices import as_matrix
from composcope.messages import AuditWarning, listing, unknown
from composcope.readouts.fitting import fit_inputs
from composcope.readouts.parts import Parts

_BLOCK_ROWS = 4096


class ConceptModel(BaseEstimator):  # type: ignore[misc]
    """Embeddings as sums of one vector per concept, with a readout that is calibrated for pairs of
    values that training never showed. docs/repair.md has an example and the method.

    Parameters
    ----------
    seed : int
        Decides the parts of the training data on which the readout is calibrated.

    Attributes
    ----------
    factors_ : dict from each concept to a DataFrame with one row per value, centred
    mean_ : the (d,) mean of the full grid of combinations
    """

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(self, embeddings: Any, labels: Any, groups: Any = None, *, split: Any = None) -> Self:
        """The arguments are those of `audit`. With a `split`, only its training rows are fitted,
        its validation rows calibrate, and its test rows are never read."""
        vectors, source = in_memory(embeddings, labels, groups=groups, split=split)
        given = pair_up(vectors, source, {})
        parts, doubts = fit_inputs(given.matrix, given.space, given.codes, given.roles, self.seed)
        for doubt in given.label_warnings + given.matching_warnings + doubts:
            warnings.warn(doubt, AuditWarning, stacklevel=2)

        # Give the names and values back as the caller has them, and not as text.
        given_names = labels.keys() if hasattr(labels, "keys") else range(np.shape(labels)[-1])
        as_given = {str(name): name for name in given_names}
        values = []
        for name, texts in zip(parts.names, parts.values, strict=True):
            spelt, codes = encode_column(name, source.labels[name])
            originals = source.labels[name].iloc[np.unique(codes, return_index=True)[1]].tolist()
            values.append([*map(dict(zip(spelt, originals, strict=True)).get, texts)])
        names = [as_given.get(name, name) for name in parts.names]
        return self._use(replace(parts, names=names, values=values))

    def predict(self, embeddings: Any) -> pd.DataFrame:
        """One row per embedding and one column per concept."""
        codes = self._each_block(embeddings, self._fitted().readout.predict)
        columns = zip(self._parts.names, self._parts.values, codes.T, strict=True)
        table = pd.DataFrame(
            {name: pd.Series(values).to_numpy()[own] for name, values, own in columns}
        )
        return table.set_axis(embeddings.index) if isinstance(embeddings, pd.DataFrame) else table

    def score(self, embeddings: Any, labels: Any) -> float:
        """The share of the embeddings with every concept right."""
        predicted, truth = self.predict(embeddings), label_frame(labels)
        right = [
            column.astype(str).to_numpy() == truth[str(name)].astype(str)
            for name, column in predicted.items()
        ]
        return float(np.all(right, axis=0).mean())

    def compose(self, labels: Mapping[Any, Any] | pd.DataFrame) -> Floats:
        """The expected embedding of one combination, or of each row of a DataFrame.

        A concept that is left out is averaged over its values.
        """
        result = self._fitted().mean
        for name, given in labels.items():
            concept = self._concept(name)
            result = result + self._factors(concept)[self._codes(concept, given)]
        return np.array(result)

    def edit(self, embeddings: Any, changes: Mapping[Any, Any] | pd.DataFrame) -> Floats:
        """The same images, had they had these values: the predicted value's factor is replaced.

        Each change is one value for all the embeddings, or one value per embedding.
        """
        codes = self._each_block(embeddings, self._fitted().readout.predict)
        wanted = codes.copy()
        for name, given in changes.items():
            concept = self._concept(name)
            if np.ndim(given) and len(given) != len(codes):
                raise ValueError(
                    f"{name!r} has {len(given):,} values for {len(codes):,} embeddings."
                )
            wanted[:, concept] = self._codes(concept, given)
        steps = one_hot(wanted, self._parts.sizes) - one_hot(codes, self._parts.sizes)
        return np.asarray(
            self._each_block(embeddings, lambda block: block) + steps @ self._parts.factors
        )

    def erase(self, embeddings: Any, concept: Any) -> Floats:
        """The least change after which no linear probe can read this concept (LEACE)."""
        parts = self._fitted()
        own = concept_slices(parts.sizes)[self._concept(concept)]
        points = self._each_block(embeddings, lambda block: block)
        return np.asarray(
            points - (points - parts.centre) @ parts.readers[own].T @ parts.writers[own]
        )

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file. Values other than text, numbers and booleans come back as text."""
        self._fitted().save(Path(path).expanduser())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        return cls()._use(Parts.load(Path(path).expanduser()))

    def export_heads(self, path: str | PathLike[str]) -> None:
        """Write `{concept}.weight` and `{concept}.bias` as safetensors, for `torch.nn.Linear`.

        The metadata has each concept's values. The correction for unseen pairs is not linear, and
        is not among them.
        """
        parts, tensors = self._fitted(), {}
        for name, own in zip(parts.names, concept_slices(parts.sizes), strict=True):
            tensors[f"{name}.weight"] = np.ascontiguousarray(
                parts.readout.probe.weights[own], np.float32
            )
            tensors[f"{name}.bias"] = parts.readout.probe.bias[own].astype(np.float32)
        values = {
            str(name): json.dumps(each, default=str)
            for name, each in zip(parts.names, parts.values, strict=True)
        }
        with replacing(Path(path).expanduser()) as temporary:
            safetensors.numpy.save_file(tensors, temporary, values)

    def _use(self, parts: Parts) -> Self:
        self._parts, self.mean_, self.n_features_in_ = parts, parts.mean, len(parts.mean)
        self.factors_ = {
            name: pd.DataFrame(self._factors(concept), pd.Index(parts.values[concept], name=name))
            for concept, name in enumerate(parts.names)
        }
        return self

    def _fitted(self) -> Parts:
        check_is_fitted(self)
        return self._parts

    def _factors(self, concept: int) -> Floats:
        return self._parts.factors[concept_slices(self._parts.sizes)[concept]]

    def _concept(self, name: Any) -> int:
        names = [*map(str, self._parts.names)]
        if str(name) not in names:
            raise unknown("concept", name, names)
        return names.index(str(name))

    def _codes(self, concept: int, given: Any) -> Integers:
        """Of one value or several. A value may be given as it is or as its text."""
        values = self._parts.values[concept]
        code_of = {key: code for code, value in enumerate(values) for key in (str(value), value)}
        wanted = np.asarray(given, dtype=object)
        codes = [code_of.get(each, code_of.get(str(each))) for each in wanted.ravel()]
        if None in codes:
            kind = f"value of {self._parts.names[concept]!r}:"
            raise unknown(kind, wanted.ravel()[codes.index(None)], map(str, values))
        return np.array(codes, dtype=np.intp).reshape(wanted.shape)

    def _each_block(self, embeddings: Any, work: Callable[[Floats], Any]) -> Any:
        matrix = as_matrix(embeddings)
        if matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"The embeddings have {matrix.shape[1]} dimensions, but the model was fitted on "
                f"{self.n_features_in_}."
            )
        results = []
        for start in range(0, max(len(matrix), 1), _BLOCK_ROWS):
            block = np.asarray(matrix[start : start + _BLOCK_ROWS], dtype=np.float64)
            if broken := (start + np.flatnonzero(~np.isfinite(block).all(axis=1))).tolist():
                raise ValueError(
                    f"The embeddings hold NaN or infinity in row {listing(broken)} (counting from "
                    "0)."
                )
            results.append(work(block))
        return np.concatenate(results)
