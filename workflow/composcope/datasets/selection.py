"""Choose a data set's rows and concepts: rename, keep, drop, bin, thin, then sample."""

from collections.abc import Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd

from composcope.arrays import Integers
from composcope.concepts.roles import ROLES, group_codes
from composcope.concepts.space import encode_column, encode_labels
from composcope.concepts.spelling import means_no_label
from composcope.datasets.sampling import balanced_sample, sample_groups
from composcope.datasets.source import Source
from composcope.declarations.settings import DatasetSettings
from composcope.messages import unknown


def role_columns(settings: DatasetSettings) -> dict[str, str]:
    return {role: str(column) for role, column in settings.items() if role in ROLES and column}


def roles_of(source: Source, settings: DatasetSettings, rows: Integers) -> dict[str, list[str]]:
    """The chosen rows' groups and split."""
    roles = {
        role: [column[row] for row in rows]
        for role, column in source.roles.items()
        if role not in settings
    }
    for role, name in role_columns(settings).items():
        values, codes = encode_column(name, source.labels[name].iloc[rows])
        roles[role] = [values[code] for code in codes]
    return roles


def columns_used(settings: DatasetSettings) -> list[str]:
    """The columns that the settings mention, concepts first."""
    steps: list[Any] = [settings.get(step) for step in ("rename", "keep", "drop", "bin", "thin")]
    named = [
        *settings.get("concepts", []),
        *role_columns(settings).values(),
        *(name for step in steps for name in step or ()),
    ]
    return list(dict.fromkeys(named))


def select(source: Source, settings: DatasetSettings) -> pd.DataFrame:
    """The chosen rows of the concept columns. The index holds their row numbers."""
    table = source.labels
    for name in columns_used(settings):
        if name not in table:
            raise unknown("column", name, table.columns)
    for name, new_names in settings.get("rename", {}).items():
        table = table.assign(**{name: _renamed(name, table[name], new_names)})
    chosen = np.ones(len(table), dtype=bool)
    for name, wanted in settings.get("keep", {}).items():
        chosen &= _is_among(name, table[name], wanted)
    for name, unwanted in settings.get("drop", {}).items():
        chosen &= ~_is_among(name, table[name], unwanted)
    table = table[chosen]
    if table.empty:
        raise ValueError("`keep` and `drop` leave no images.")
    for name, bins in settings.get("bin", {}).items():
        table = table.assign(**{name: _binned(name, table[name], bins)})
    for name, steps in settings.get("thin", {}).items():
        values, codes = encode_column(name, table[name])
        if steps > len(values):
            raise ValueError(f"Cannot thin {name!r} to {steps} steps: it has {len(values)} values.")
        table = table[np.isin(codes, np.linspace(0, len(values) - 1, steps).round())]
    fixed = [name for name in columns_used(settings) if table[name].nunique() == 1]
    concepts = settings.get("concepts") or [
        name for name in table.columns if name not in (*fixed, *source.extras)
    ]
    table = table[[name for name in concepts if name not in role_columns(settings).values()]]
    rng = np.random.default_rng(settings.get("seed", 0))
    if "sample_groups" in settings:
        groups = group_codes(roles_of(source, settings, table.index.to_numpy()))
        if groups is None:
            raise ValueError("`sample_groups` needs `groups`. To sample images, use `sample`.")
        codes = encode_labels(table)[1]
        table = table.iloc[sample_groups(codes, groups, settings["sample_groups"], rng)]
    if "sample" in settings:
        table = table.iloc[balanced_sample(encode_labels(table)[1], settings["sample"], rng)]
    return table


def _renamed(name: str, column: "pd.Series[Any]", new_names: Mapping[str, object]) -> Any:
    """All at once, so that two values can swap names. A column with an order keeps it."""
    texts = column.astype(object).where(column.notna(), "").map(str)
    renamed = texts.copy()
    for old, new in new_names.items():
        renamed[_is_among(name, column, [old])] = str(new)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return renamed
    in_order = renamed.iloc[np.argsort(column.cat.codes.to_numpy(), kind="stable")].unique()
    return pd.Categorical(renamed, in_order, ordered=True)


def _is_among(name: str, column: "pd.Series[Any]", wanted: Sequence[object]) -> Any:
    blank = (column.isna() | (column == "")).to_numpy()
    values, codes = encode_column(name, column[~blank])
    result = np.zeros(len(column), dtype=bool)
    for item in wanted:
        # YAML reads 1.0 and 007 as numbers, which should still find the labels that they were.
        found = [code for code, value in enumerate(values) if value == str(item)]
        number = _as_number(str(item))
        found = found or [code for code, value in enumerate(values) if _as_number(value) == number]
        # pandas reads `NA` and its like as no value at all.
        finds_blanks = means_no_label(str(item)) and blank.any()
        if not found and not finds_blanks and str(item) not in ("", "None", "nan"):
            raise unknown(f"value of {name!r}:", item, values)
        result[~blank] |= np.isin(codes, found)
        result[blank] |= finds_blanks
    return result


def _as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def _binned(
    name: str, column: "pd.Series[Any]", bins: int | Sequence[float]
) -> "pd.Categorical[str]":
    """Bins of equal counts, or between the given edges. Each includes its lower edge."""
    values, codes = encode_column(name, column)
    numbers = np.array([_as_number(value) for value in values])
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"Cannot bin {name!r}: {values[np.isfinite(numbers).argmin()]!r} is no number."
        )
    if isinstance(bins, int):
        edges = np.unique(np.quantile(numbers[codes], np.linspace(0, 1, bins + 1)))
        if len(edges) <= bins:
            raise ValueError(f"{name!r} has too many ties for {bins} equal bins. Give their edges.")
    else:
        edges = np.unique(bins)
    if numbers.min() < edges[0] or numbers.max() > edges[-1]:
        raise ValueError(
            f"{name!r} runs from {numbers.min():g} to {numbers.max():g}, past its bins' edges."
        )
    digits = next(n for n in range(4, 18) if len({f"{edge:.{n}g}" for edge in edges}) == len(edges))
    labels = [f"{low:.{digits}g} to {high:.{digits}g}" for low, high in pairwise(edges)]
    places = np.searchsorted(edges[1:-1], numbers[codes], side="right")
    return pd.Categorical.from_codes(places, pd.Index(labels), ordered=True)
