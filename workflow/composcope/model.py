"""`ConceptModel`: the factors of a set of embeddings, and a readout for unseen pairs of values."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Self, cast

import numpy as np
import pandas as pd
import safetensors.numpy
from sklearn.base import BaseEstimator
from sklearn.utils.metadata_routing import UNUSED
from sklearn.utils.validation import check_is_fitted

from composcope.core.arrays import Floats, Integers
from composcope.core.design import concept_slices, one_hot
from composcope.core.matrices import LazyMatrix, rows_view
from composcope.core.probe import Protocol
from composcope.core.space import BLANK, by_position, encode_column, label_frame, meaning
from composcope.data.arguments import in_memory, in_order_of, vectors_of
from composcope.data.columns import refuse_blank_words
from composcope.data.inputs import (
    Inputs,
    allows_blanks,
    asks_for_position,
    check_inputs,
    with_edges,
)
from composcope.data.matching import match
from composcope.data.selection import reselect
from composcope.data.source import Source
from composcope.io.disk import replacing
from composcope.io.features import Vectors
from composcope.predicting import NewRows, batch_numbers, column_order, whole_readout
from composcope.registry.settings import DatasetSettings
from composcope.repair.fitted import Fitted
from composcope.repair.fitting import fit_model
from composcope.util.messages import listing, unknown, warn

_EXPORTED_WITHOUT_ADAPTING = (
    "The export holds the method `rows`, which reads each row by itself. Only composcope's own "
    "predict adapts to a new batch."
)


def fit_inputs(
    inputs: Inputs, settings: DatasetSettings, seed: int, pool: Vectors | None = None
) -> tuple[Fitted, list[str]]:
    """Return a model whose names and values are text, and all warnings."""
    assert inputs.sample
    columns = inputs.vectors.columns
    unlabelled = None
    if pool is not None:
        order = column_order(pool, columns, inputs.sample.dimension)
        matrix = pool.matrix
        unlabelled = LazyMatrix(matrix.shape, matrix.dtype, lambda rows: matrix[rows][:, order])
    seed = int(Protocol(seed=seed).seed)
    settings = with_edges(settings, inputs.labels.selection)
    fitted, warnings = fit_model(inputs.sample, settings, seed, columns, unlabelled)
    return fitted, inputs.warnings + warnings


def _index_of(embeddings: Any) -> Any:
    return embeddings.index if isinstance(embeddings, pd.DataFrame) else None


def _column_names(labels: Any) -> list[Any]:
    """Return the names of the labels' columns as the caller has them. An array's are numbers."""
    if hasattr(labels, "keys"):
        return list(labels.keys())
    names = label_frame(labels).columns
    return [int(name) if name.isdigit() else name for name in names]


class ConceptModel(BaseEstimator):  # type: ignore[misc]
    """Embeddings as sums of one vector per concept, with a readout that is tuned for pairs of
    values that training never showed. docs/repair.md has an example and the method.

    Parameters
    ----------
    seed : int
        Decides which training rows and pairs of values are held out while the readout is tuned.

    Attributes
    ----------
    factors_ : dict from each concept to a DataFrame with one row per value, centred
    mean_ : the (d,) mean of the full grid of combinations
    rows_ : how many rows were `summed`, which is all, how many the `iterated` fits drew, and
        how many `unlabelled` ones were used
    priors_ : "data" or "equal", whichever the fit took
    batch_methods_ : with `batch`, each target's method, and its balanced accuracy in held-out
        batches beside that of the method `rows`
    standardised_ : whether the fit standardised the columns. It answers in your units either way
    feature_names_in_ : the embeddings' columns, if they had names. They may later come in any order
    """

    # They are the data, which scikit-learn would otherwise take for metadata.
    __metadata_request__fit = __metadata_request__score = dict.fromkeys(
        ("embeddings", "labels"), UNUSED
    )
    __metadata_request__predict = __metadata_request__predict_proba = dict.fromkeys(
        ("embeddings",), UNUSED
    )

    def __init__(self, seed: int = 0) -> None:
        self.seed = seed

    def fit(
        self,
        embeddings: Any,
        labels: Any,
        groups: Any = None,
        *,
        split: Any = None,
        drop: Mapping[str, Any] | None = None,
        bin: Mapping[str, int | Sequence[float]] | None = None,
        tags: Mapping[str, str] | None = None,
        missing: str = "refuse",
        literal: Sequence[Any] | None = None,
        targets: Sequence[Any] | None = None,
        batch: Any = None,
        match: str | None = None,
        priors: str = "auto",
        unlabelled: Any = None,
    ) -> Self:
        """The arguments are those of `audit`. With a `split`, only its training rows are fitted,
        its validation rows tune the readout, and its test rows are never read.

        `targets` are the concepts to predict and score. `unlabelled` has embeddings without labels,
        which must be drawn like those that will be predicted.

        `batch` names the concept whose values will be new, such as a donor. The model then chooses,
        on its own training batches, how to adapt to a new one. `predict` needs the rows' batch ids.

        `priors` says how likely each value is before a row is seen. "data" takes the training
        shares, and "equal" is best if the worst group matters most. "auto" takes "data", unless
        pairs of values are missing or rare beyond chance.
        """
        vectors, source, settings = in_memory(embeddings, labels, locals())
        inputs = check_inputs(vectors, source, settings, "fit")
        pool = None
        if unlabelled is not None:
            pool = vectors_of(unlabelled, features=inputs.vectors.columns or ())
        fitted, warnings = fit_inputs(inputs, settings, self.seed, pool)
        warn(inputs.left_out + warnings)

        # Give the names and values back as the caller has them, and not as text.
        as_given = {str(name): name for name in _column_names(labels)}
        names = [as_given.get(name, name) for name in fitted.names]
        values = [
            inputs.labels.originals(concept, texts) for concept, texts in enumerate(fitted.values)
        ]
        return self._use(replace(fitted, names=names, values=values))

    def predict(self, embeddings: Any, batch: Any = None) -> pd.DataFrame:
        """Return the likeliest combination: one row per embedding, and one column per target.

        A model that was fitted with `batch` takes one batch id for each row, or one for all. A
        row's answer then depends on the other rows of its batch, so give each batch whole.
        """
        fitted = self._fitted()
        codes = self._new_rows(embeddings, batch).codes()
        columns = {}
        for target in fitted.targets:
            values = pd.Series(fitted.values[target]).to_numpy()
            columns[fitted.names[target]] = values[codes[:, target]]
        return pd.DataFrame(columns, _index_of(embeddings))

    def predict_proba(self, embeddings: Any, batch: Any = None) -> pd.DataFrame:
        """Return each value's probability. The columns have two levels: concept, and value."""
        fitted = self._fitted()
        probabilities = self._new_rows(embeddings, batch).probabilities()
        heads = concept_slices(fitted.sizes)
        pairs = [(fitted.names[i], value) for i in fitted.targets for value in fitted.values[i]]
        # Levels of objects keep each value's type: 1 does not become 1.0 beside another's 0.5.
        levels = [pd.Index(level, dtype=object) for level in zip(*pairs, strict=True)]
        return pd.DataFrame(
            np.hstack([probabilities[:, heads[target]] for target in fitted.targets]),
            _index_of(embeddings),
            pd.MultiIndex.from_arrays(levels, names=["concept", "value"]),
        )

    def score(
        self, embeddings: Any, labels: Any, sample_weight: Any = None, batch: Any = None
    ) -> float:
        """Return the share of the embeddings with every target right.

        The labels are matched, dropped, binned and tagged as in `fit`. If that skipped blanks, each
        row is judged by the labels that it has. `batch` is as in `predict`, or the name of the
        labels' column of batches.
        """
        fitted = self._fitted()
        vectors, rows, table, source = self._with_labels(embeddings, labels)
        names_a_column = isinstance(batch, str) and batch == fitted.choices.get("batch")
        if batch is None or (names_a_column and batch in source.keys):
            # Only the rows that have labels are read.
            vectors = replace(vectors, matrix=rows_view(vectors.matrix, rows))
            ids = None if batch is None else source.keys[batch].to_numpy()[table.index]
            predicted = NewRows(fitted, vectors, batch_numbers(fitted, ids, vectors, None)).codes()
        else:
            batch_of = batch_numbers(fitted, batch, vectors, _index_of(embeddings))
            predicted = NewRows(fitted, vectors, batch_of).codes()[rows]

        warnings = list(vectors.doubts())
        right = np.ones(len(rows), dtype=bool)
        judged = np.zeros(len(rows), dtype=bool)
        for target, (name, column) in zip(fitted.targets, table.items(), strict=True):
            values, codes = encode_column(str(name), column, blanks=True)
            code_of = self._codes_by_meaning(target)
            new = [value for value in values if meaning(value) not in code_of]
            if new:
                warnings.append(
                    f"Training had no {listing(new)} of {name!r}, so those rows count as wrong."
                )
            truth = np.array([*(code_of.get(meaning(value), BLANK) for value in values), BLANK])
            right &= (codes == BLANK) | (truth[codes] == predicted[:, target])
            judged |= codes != BLANK
        warn(warnings)
        if not judged.any():
            raise ValueError("No row has a label to score.")
        weights = None if sample_weight is None else np.asarray(sample_weight)[table.index][judged]
        return float(np.average(right[judged], weights=weights))

    def _with_labels(
        self, embeddings: Any, labels: Any
    ) -> tuple[Vectors, Integers, pd.DataFrame, Source]:
        """Return the embeddings, their rows with labels, the targets' labels, and all columns."""
        fitted = self._fitted()
        settings = cast(DatasetSettings, fitted.settings)
        known = {str(fitted.names[target]): fitted.values[target] for target in fitted.targets}
        options = {**fitted.settings, "concepts": list(known)}
        vectors, source, _ = in_memory(embeddings, labels, options, fitted.columns or ())
        selection = reselect(source, settings, known)
        if not allows_blanks(settings):
            refuse_blank_words(selection.table, selection.words, by_position)
        vectors, rows, _ = match(
            vectors, source, selection.table.index.to_numpy(), asks_for_position(settings)
        )
        return vectors, rows, selection.table, source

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
        rows = self._new_rows(embeddings)
        codes = rows.codes()
        wanted = codes.copy()
        for name, given in changes.items():
            concept = self._concept(name)
            if np.ndim(given) and len(given) != len(codes):
                raise ValueError(
                    f"{name!r} has {len(given):,} values for {len(codes):,} embeddings."
                )
            wanted[:, concept] = self._codes(concept, in_order_of(_index_of(embeddings), given))
        steps = one_hot(wanted, self._fit.sizes) - one_hot(codes, self._fit.sizes)
        return rows.in_own_order(rows.points() + steps @ self._fit.factors)

    def erase(self, embeddings: Any, concept: Any) -> Floats:
        """The least change after which the concept's values have one mean on the training rows
        (LEACE). On other rows, a new probe may still read some of it."""
        fitted = self._fitted()
        rows = self._new_rows(embeddings)
        head = concept_slices(fitted.sizes)[self._concept(concept)]
        return rows.in_own_order(fitted.eraser.erase(rows.points(), head))

    def save(self, path: str | PathLike[str]) -> None:
        """Write an HDF5 file. Values other than text, numbers and booleans come back as text."""
        self._fitted().save(Path(path).expanduser())

    @classmethod
    def load(cls, path: str | PathLike[str]) -> Self:
        fitted = Fitted.load(Path(path).expanduser())
        return cls(fitted.seed)._use(fitted)

    def export(self, path: str | PathLike[str]) -> None:
        """Write all that `predict` needs as safetensors. docs/repair.md shows how to apply it."""
        fitted = self._fitted()
        if fitted.adapters:
            warn([_EXPORTED_WITHOUT_ADAPTING])
        tensors: dict[str, np.ndarray] = {}
        groups: list[dict[str, list[Any]]] = []
        for joint in whole_readout(fitted).joints:
            targets = [concept for concept in joint.concepts if concept in fitted.targets]
            if not targets:
                continue
            codes = joint.combinations[:, [joint.concepts.index(target) for target in targets]]
            parts = {
                "weight": joint.weights,
                "uses": joint.uses,
                "bias": joint.bias,
                "codes": codes,
            }
            for name, array in parts.items():
                tensors[f"{len(groups)}.{name}"] = np.ascontiguousarray(array)
            groups.append({str(fitted.names[target]): fitted.values[target] for target in targets})
        metadata = {"groups": groups, "features": fitted.columns}
        texts = {key: json.dumps(value, default=str) for key, value in metadata.items()}
        with replacing(Path(path).expanduser()) as temporary:
            safetensors.numpy.save_file(tensors, temporary, texts)

    def _use(self, fitted: Fitted) -> Self:
        self._fit = fitted
        self.mean_ = fitted.mean
        self.n_features_in_ = len(fitted.mean)
        self.rows_ = fitted.rows
        # Releases before 0.5 always took equal priors, and did not record their scaling.
        self.priors_ = fitted.choices.get("priors", "equal")
        self.standardised_ = fitted.choices.get("standardised")
        self.batch_methods_ = pd.DataFrame.from_dict(fitted.choices.get("methods", {}), "index")
        self.__dict__.pop("feature_names_in_", None)
        if fitted.columns and not all(map(str.isdigit, fitted.columns)):
            self.feature_names_in_ = np.array(fitted.columns, dtype=object)
        self.factors_ = {
            name: pd.DataFrame(self._factors(concept), pd.Index(fitted.values[concept], name=name))
            for concept, name in enumerate(fitted.names)
        }
        return self

    def _new_rows(self, embeddings: Any, batch: Any = None) -> NewRows:
        fitted = self._fitted()
        vectors = vectors_of(embeddings, features=fitted.columns or ())
        warn(vectors.doubts(), levels=1)
        return NewRows(
            fitted, vectors, batch_numbers(fitted, batch, vectors, _index_of(embeddings))
        )

    def _fitted(self) -> Fitted:
        check_is_fitted(self)
        return self._fit

    def _factors(self, concept: int) -> Floats:
        return self._fit.factors[concept_slices(self._fit.sizes)[concept]]

    def _concept(self, name: Any) -> int:
        names = [str(each) for each in self._fit.names]
        if str(name) not in names:
            raise unknown("concept", name, names)
        return names.index(str(name))

    def _codes_by_meaning(self, concept: int) -> dict[object, int]:
        return {meaning(value): code for code, value in enumerate(self._fit.values[concept])}

    def _codes(self, concept: int, given: Any) -> Integers:
        """Return the codes of one value or several, each given as it is or as its text."""
        values = self._fit.values[concept]
        code_of = self._codes_by_meaning(concept)
        wanted = np.asarray(given.tolist() if hasattr(given, "tolist") else given, dtype=object)
        codes = [code_of.get(meaning(value)) for value in wanted.ravel()]
        if None in codes:
            kind = f"value of {self._fit.names[concept]!r}:"
            raise unknown(kind, wanted.ravel()[codes.index(None)], map(str, values))
        return np.array(codes, dtype=np.intp).reshape(wanted.shape)
