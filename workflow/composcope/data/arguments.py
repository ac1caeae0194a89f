"""From a Python caller's arguments to what the readers of files give: vectors, labels, settings."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import pandas as pd

from composcope.core.matrices import as_matrix
from composcope.core.roles import ROLES
from composcope.core.space import label_frame
from composcope.data.matching import default_concepts, identifies_rows
from composcope.data.selection import columns_used, role_columns
from composcope.data.source import Source, numbered
from composcope.io.cells import with_index_as_columns
from composcope.io.features import Vectors, table_vectors
from composcope.registry.settings import OPTIONS, DatasetSettings, Option
from composcope.util.messages import listing, unknown


def in_memory(
    embeddings: Any, labels: Any, arguments: Mapping[str, Any], features: Sequence[str] = ()
) -> tuple[Vectors, Source, DatasetSettings]:
    """Read a caller's embeddings and labels. Of a table, take the `features` if it has them.

    The options are picked from the `arguments` by name, so a public function passes `locals()`.
    """
    labels = _aligned(labels)
    source, settings = labels_in_memory(labels, arguments)
    # The columns of a plain array are numbered, as those of the embeddings may be too.
    concepts = [name for name in source.labels.columns if not name.isdigit()]
    vectors = vectors_of(embeddings, concepts, features)
    return vectors, source, settings


def labels_in_memory(labels: Any, arguments: Mapping[str, Any]) -> tuple[Source, DatasetSettings]:
    """Read a caller's labels, and those of the `arguments` that are options and are not None."""
    labels = _aligned(labels)
    frame = label_frame(labels)
    options: dict[str, Any] = {}
    roles = {}
    for name, option in OPTIONS.items():
        value = arguments.get(name)
        if value is None or (option.kind == "switch" and not value):
            continue
        if name in ROLES and not pd.api.types.is_scalar(value):
            roles[name] = _role_column(name, value, frame, labels)
        else:
            options[name] = _as_setting(option, value, frame)
    settings = cast(DatasetSettings, options)

    named = columns_used(settings)
    ids = [name for name in frame.columns if name not in named and identifies_rows(frame[name])]
    concepts, warnings = default_concepts(list(frame.columns), ids, len(role_columns(settings)))
    keys = with_index_as_columns(labels) if isinstance(labels, pd.DataFrame) else frame
    source = Source(
        frame[concepts],
        numbered,
        images=None,
        warnings=warnings,
        keys=keys.rename(columns=str).reset_index(drop=True),
        has_default_index=_has_default_index(labels),
        roles=roles,
    )
    return source, settings


def _as_setting(option: Option, value: Any, labels: pd.DataFrame) -> Any:
    """Return an argument as a config would have it. Where a list is meant, one value will do."""
    if option.kind == "column":
        if not pd.api.types.is_scalar(value):
            raise ValueError(f"`{option.name}` must be the name of a column of the labels.")
        if str(value) not in labels:
            raise ValueError(f"For {option.name}: {unknown('column', str(value), labels.columns)}")
        return str(value)
    if option.kind in ("names", "words"):
        return [str(item) for item in _as_list(value)]
    if option.kind == "by column":
        if not isinstance(value, Mapping):
            raise ValueError(
                f"{option.name} must be a mapping like {option.example}, not {value!r}."
            )
        if option.name == "drop":
            return {str(column): _as_list(values) for column, values in value.items()}
        return {str(column): setting for column, setting in value.items()}
    return value


def vectors_of(embeddings: Any, roles: Sequence[str] = (), features: Sequence[str] = ()) -> Vectors:
    """Return any container's embeddings.

    Of a table, those are the `features` if it has them all; else its numbers, less the `roles`.
    """
    if isinstance(embeddings, Vectors):
        return embeddings
    if hasattr(embeddings, "to_pandas") and len(embeddings.shape) == 2:
        embeddings = embeddings.to_pandas()
    if isinstance(embeddings, Mapping):
        embeddings = pd.Series(embeddings)
    if isinstance(embeddings, pd.Series):
        embeddings = embeddings.to_frame("embeddings")
    if not isinstance(embeddings, pd.DataFrame):
        return Vectors(as_matrix(embeddings))

    names = set(map(str, embeddings.columns))
    # If all of its columns have the names of concepts, they are features nonetheless.
    roles = roles if names - set(roles) else ()
    features = features if set(features) <= names else ()
    vectors = table_vectors(embeddings, roles, features)
    keys = with_index_as_columns(vectors.keys.set_axis(embeddings.index)).rename(columns=str)
    return replace(
        vectors, keys=keys.reset_index(drop=True), has_default_index=_has_default_index(embeddings)
    )


def in_order_of(index: Any, values: Any) -> Any:
    """Reorder a Series or DataFrame that has the ids of `index`. Return anything else as it is."""
    if index is None or not _has_ids(values) or not index.is_unique:
        return values
    if len(values) == len(index) and set(values.index) == set(index):
        return values.loc[index]
    return values


def _aligned(labels: Any) -> Any:
    """Turn a mapping of Series that have ids into a DataFrame with those ids."""
    if not isinstance(labels, Mapping):
        return labels
    ids = {name: column.index for name, column in labels.items() if _has_ids(column)}
    if not ids:
        return labels
    first_name, index = next(iter(ids.items()))
    differing = [name for name, other in ids.items() if set(other) != set(index)]
    if differing:
        raise ValueError(f"The ids of {listing(differing)} are not those of {first_name!r}.")
    columns = {name: in_order_of(index, column) for name, column in labels.items()}
    return label_frame(columns).set_axis(index)


def _role_column(role: str, values: Any, frame: pd.DataFrame, labels: Any) -> list[Any]:
    index = labels.index if isinstance(labels, pd.DataFrame) else None
    column = label_frame({role: in_order_of(index, values)})[role]
    if len(column) != len(frame):
        raise ValueError(
            f"{role} has {len(column):,} values, but the labels have {len(frame):,} rows."
        )
    return column.tolist()


def _has_default_index(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame) and _counts_rows(values.index)


def _has_ids(values: Any) -> bool:
    return isinstance(values, pd.Series | pd.DataFrame) and not _counts_rows(values.index)


def _counts_rows(index: "pd.Index[Any]") -> bool:
    """Say whether it is pandas' default index, which holds positions and no ids."""
    return index.equals(pd.RangeIndex(len(index)))


def _as_list(values: Any) -> list[Any]:
    is_several = isinstance(values, Iterable) and not isinstance(values, str | bytes)
    return list(values) if is_several else [values]
