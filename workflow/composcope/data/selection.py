"""Choose a data set's rows and concepts: rename, keep, drop, blanks, bin, thin, tags, sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from composcope.core.arrays import Integers, Mask
from composcope.core.roles import (
    ROLES,
    TEST,
    counts_by_group,
    group_codes,
    refuse_two_numbers,
    split_codes,
)
from composcope.core.scenes import slot_columns
from composcope.core.space import (
    BLANK,
    as_number,
    encode_column,
    encode_labels,
    meaning,
    means_no_label,
    refuse_blanks,
)
from composcope.data.columns import (
    Words,
    bin_edges,
    binned,
    blank_word_warnings,
    blanked,
    tag_columns,
)
from composcope.data.source import Source
from composcope.registry.settings import DatasetSettings
from composcope.util.messages import listing, unknown

# Balanced samples of images or of whole groups.
#
# Both are nested: no step depends on the size asked for, so a larger sample holds a smaller one.

# A row is the best of so many random ones, which spares a search of the whole cell.
_CANDIDATES = 32


def balanced_sample(codes: Integers, count: int, rng: np.random.Generator) -> Integers:
    """Return ascending rows in which each concept's values are as equally frequent as they can be.

    Each step serves the value that is furthest behind its share. Of a few of that value's rows,
    it takes the one whose other values are furthest behind.
    """
    if count > len(codes):
        raise ValueError(f"Cannot sample {count:,} images from {len(codes):,}.")
    sizes = codes.max(axis=0) + 1
    # The values of all concepts are numbered in one sequence.
    values = codes + np.cumsum([0, *sizes[:-1]])
    concept_of = np.repeat(np.arange(len(sizes)), sizes)
    pools = [
        np.flatnonzero(values[:, concept] == value) for value, concept in enumerate(concept_of)
    ]
    rows_left = np.array([len(pool) for pool in pools])
    # A value's rows so far, times its concept's size, so that all concepts are on one scale.
    load = np.zeros(len(pools))
    taken = np.zeros(len(codes), dtype=bool)
    for _ in range(count):
        value = int(np.argmin(np.where(rows_left > 0, load, np.inf)))
        pool = pools[value]
        candidates = pool[rng.integers(len(pool), size=_CANDIDATES)]
        candidates = candidates[~taken[candidates]]
        if not len(candidates):
            pools[value] = pool[~taken[pool]]
            candidates = rng.permutation(pools[value])[:_CANDIDATES]
        candidate_loads = load[values[candidates]].sum(axis=1)
        row = candidates[candidate_loads.argmin()]
        taken[row] = True
        load[values[row]] += sizes
        rows_left[values[row]] -= 1
    return np.flatnonzero(taken)


def sample_groups(
    codes: Integers, groups: Integers, count: int, rng: np.random.Generator
) -> Integers:
    """Return the ascending rows of `count` whole groups, with about equally frequent values.

    Each step serves the value that is furthest behind its share. Of a few groups with that value,
    it takes the one whose images' values are furthest behind on average.
    """
    if count > groups.max() + 1:
        raise ValueError(f"Cannot sample {count:,} groups from {groups.max() + 1:,}.")
    sizes = codes.max(axis=0) + 1
    counts = counts_by_group(groups, codes)
    by_value = csr_array(counts.T)
    group_sizes = np.bincount(groups)
    groups_left = np.diff(by_value.indptr)
    load = np.zeros(sizes.sum())
    taken = np.zeros(len(group_sizes), dtype=bool)
    for _ in range(count):
        value = int(np.argmin(np.where(groups_left > 0, load, np.inf)))
        pool = by_value.indices[by_value.indptr[value] : by_value.indptr[value + 1]]
        candidates = rng.choice(pool[~taken[pool]], _CANDIDATES)
        mean_loads = counts[candidates] @ load / group_sizes[candidates]
        group = candidates[mean_loads.argmin()]
        value_counts = counts[[group]].toarray()[0]
        taken[group] = True
        load += value_counts * np.repeat(sizes, sizes)
        groups_left -= value_counts > 0
    return np.flatnonzero(taken[groups])


_STEPS = ("rename", "keep", "drop", "bin", "thin", "tags")


def role_columns(settings: DatasetSettings) -> dict[str, str]:
    """Return the column that the settings name for each role, such as the groups or the split."""
    return {role: str(column) for role, column in settings.items() if role in ROLES and column}


def roles_of(
    source: Source, settings: DatasetSettings, rows: Integers, blanks: bool = False
) -> dict[str, list[str]]:
    """Return the chosen rows' groups and split. If `blanks` are allowed, they are empty texts."""
    columns = {
        role: pd.Series(cells, name=role)
        for role, cells in source.roles.items()
        if role not in settings
    }
    columns |= {role: source.labels[name] for role, name in role_columns(settings).items()}
    roles = {}
    for role, column in columns.items():
        name = str(column.name)
        new_names = settings.get("rename", {}).get(name)
        if new_names:
            column = pd.Series(_renamed(name, column, new_names), name=name)
        if not blanks:
            refuse_blanks(column.iloc[rows].to_frame(), source.where, "Fill it in, or `drop` them.")
        values, codes = encode_column(name, column.iloc[rows], blanks=True)
        # The code of a blank is -1, which picks the last entry.
        roles[role] = np.array([*values, ""], dtype=object)[codes].tolist()
    return roles


def outside_test(source: Source, settings: DatasetSettings) -> Mask:
    """Return a mask of the rows that a fit may look at."""
    count = len(source.labels)
    roles = roles_of(source, settings, np.arange(count), blanks=True)
    if "split" not in roles:
        return np.ones(count, dtype=bool)
    split_column = settings.get("split") or "split"
    dropped = {str(part) for part in settings.get("drop", {}).get(split_column, [])}
    refuse_two_numbers(roles)
    roles["split"] = ["" if part in dropped else part for part in roles["split"]]
    return np.asarray(split_codes(roles) != TEST)


def _named_concepts(settings: DatasetSettings) -> list[str]:
    if "objects" in settings:
        return slot_columns(settings["objects"])
    names = settings.get("concepts", [])
    batch = settings.get("batch")
    return [*names, batch] if names and batch and batch not in names else names


def columns_used(settings: DatasetSettings) -> list[str]:
    """Return the columns that the settings mention, concepts first."""
    tag_prefixes = tuple(f"{name}:" for name in settings.get("tags", {}))
    names = [name for name in _named_concepts(settings) if not name.startswith(tag_prefixes)]
    names.extend(role_columns(settings).values())
    if "batch" in settings:
        names.append(settings["batch"])
    for step in _STEPS:
        step_columns: Any = settings.get(step)
        names.extend(step_columns or ())
    return list(dict.fromkeys(names))


@dataclass(frozen=True)
class Selection:
    """The chosen rows of the concepts, as a `table` that is indexed by their row numbers.

    `edges` are those of the bins, and `words` are those that were taken for blanks.
    """

    table: pd.DataFrame
    edges: dict[str, list[float]]
    words: Words
    warnings: list[str]


def select(source: Source, settings: DatasetSettings, among: Mask | None = None) -> Selection:
    """Return the rows and concepts that the settings choose, perhaps only `among` some rows."""
    table = source.labels
    for name in columns_used(settings):
        if name not in table:
            raise unknown("column", name, table.columns)
    for name, new_names in settings.get("rename", {}).items():
        table = table.assign(**{name: _renamed(name, table[name], new_names)})
    table = _kept_rows(table, settings, among)
    table, words = _without_blank_words(table, settings, {})
    edges = {
        name: bin_edges(name, table[name], bins) for name, bins in settings.get("bin", {}).items()
    }
    table = table.assign(**{name: binned(name, table[name], edges[name]) for name in edges})
    for name, steps in settings.get("thin", {}).items():
        table = _thinned(table, name, steps)
    table, warnings = _concepts(table, source, settings)
    warnings += blank_word_warnings(words, table.columns)
    return Selection(_sampled(table, source, settings), edges, words, warnings)


def _kept_rows(table: pd.DataFrame, settings: DatasetSettings, among: Mask | None) -> pd.DataFrame:
    """Return the rows that `keep` and `drop` leave."""
    chosen = np.ones(len(table), dtype=bool) if among is None else among.copy()
    for name, wanted in settings.get("keep", {}).items():
        chosen &= is_among(name, table[name], wanted)
    for name, unwanted in settings.get("drop", {}).items():
        chosen &= ~is_among(name, table[name], unwanted)
    table = table[chosen]
    if table.empty:
        raise ValueError("`keep` and `drop` leave no images.")
    return table


def _thinned(table: pd.DataFrame, name: str, steps: int) -> pd.DataFrame:
    """Return the rows in which a column is blank, or has one of `steps` evenly spaced values."""
    values, codes = encode_column(name, table[name], blanks=True)
    if steps > len(values):
        raise ValueError(f"Cannot thin {name!r} to {steps} steps: it has {len(values)} values.")
    kept_codes = np.linspace(0, len(values) - 1, steps).round()
    return table[np.isin(codes, [BLANK, *kept_codes])]


def reselect(
    source: Source, settings: DatasetSettings, known: Mapping[str, Sequence[object]]
) -> Selection:
    """Return new rows of the concepts whose values are `known`, made as they were before.

    `bin` must have the edges.
    """
    table = source.labels
    names = list(known)
    for name, unwanted in settings.get("drop", {}).items():
        if name in table:
            table = table[~_means_any(name, table[name], unwanted)]
    table, words = _without_blank_words(table, settings, known)
    for name, edges in settings.get("bin", {}).items():
        if name in table and not isinstance(edges, int):
            table = table.assign(**{name: binned(name, table[name], edges)})
    for name, separator in settings.get("tags", {}).items():
        if name in table:
            tags, _ = tag_columns(name, table[name], separator, names)
            table = table.assign(**tags)
    for name in names:
        if name not in table:
            raise unknown("column", name, table.columns)
    return Selection(table[names], {}, words, [])


def _means_any(name: str, column: "pd.Series[Any]", wanted: Sequence[object]) -> Mask:
    """Return a mask of the rows with a `wanted` value. Unlike in `is_among`, none need occur."""
    values, codes = encode_column(name, column, blanks=True)
    meanings = {meaning(value) for value in wanted}
    is_wanted = [meaning(value) in meanings for value in values]
    wants_blanks = any(means_no_label(str(value)) for value in wanted)
    # The code of a blank is -1, which picks the last entry.
    return np.array([*is_wanted, wants_blanks])[codes]


def _without_blank_words(
    table: pd.DataFrame, settings: DatasetSettings, known: Mapping[str, Sequence[object]]
) -> tuple[pd.DataFrame, Words]:
    words = {}
    for name in table.columns:
        literal = [*settings.get("literal", []), *known.get(name, [])]
        is_binned = name in settings.get("bin", {})
        column, column_words = blanked(table[name], literal, measured=is_binned)
        if column_words:
            table = table.assign(**{name: column})
            words[name] = column_words
    return table, words


def _concepts(
    table: pd.DataFrame, source: Source, settings: DatasetSettings
) -> tuple[pd.DataFrame, list[str]]:
    """Return the concepts' columns, and warnings. Each column of tags gives way to its tags."""
    tags_of = {}
    warnings = []
    for name, separator in settings.get("tags", {}).items():
        tags, tag_warnings = tag_columns(name, table[name], separator)
        clashes = sorted(tags.keys() & set(table.columns))
        if clashes:
            raise ValueError(
                f"The tags {listing(clashes)} have the names of columns. Rename those."
            )
        tags_of[name] = tags
        warnings += tag_warnings

    mentioned = [name for name in columns_used(settings) if name not in tags_of]
    left_out = [name for name in mentioned if table[name].nunique() == 1]
    bins = settings.get("bin", {})
    asked_for = {*tags_of, *bins, settings.get("batch")}
    left_out += [name for name in source.extras if name not in asked_for]
    wanted = _named_concepts(settings) or [name for name in table.columns if name not in left_out]

    for tags in tags_of.values():
        table = table.assign(**tags)
    with_roles = role_columns(settings).values()
    concepts: list[str] = []
    for name in wanted:
        if name not in with_roles:
            concepts.extend(tags_of.get(name, [name]))
    for name in concepts:
        if name not in table:
            raise unknown("tag", name, table.columns)
    return table[list(dict.fromkeys(concepts))], warnings


def _sampled(table: pd.DataFrame, source: Source, settings: DatasetSettings) -> pd.DataFrame:
    rng = np.random.default_rng(settings.get("seed", 0))
    if "sample_groups" in settings:
        groups = group_codes(roles_of(source, settings, table.index.to_numpy()))
        if groups is None:
            raise ValueError("`sample_groups` needs `groups`. To sample images, use `sample`.")
        rows = sample_groups(_codes_to_balance(table), groups, settings["sample_groups"], rng)
        table = table.iloc[rows]
    if "sample" in settings:
        rows = balanced_sample(_codes_to_balance(table), settings["sample"], rng)
        table = table.iloc[rows]
    return table


def _codes_to_balance(table: pd.DataFrame) -> Integers:
    """Return the labels' codes, in which a blank is one more value."""
    codes = encode_labels(table, blanks=True)[1]
    return np.where(codes == BLANK, codes.max(axis=0) + 1, codes)


def _renamed(name: str, column: "pd.Series[Any]", new_names: Mapping[str, object]) -> Any:
    """Rename all values at once, so that two can swap names. A column with an order keeps it."""
    texts = column.astype(object).where(column.notna(), "").map(str)
    renamed = texts.copy()
    for old, new in new_names.items():
        renamed[is_among(name, column, [old])] = str(new)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return renamed
    in_order = renamed.iloc[np.argsort(column.cat.codes.to_numpy(), kind="stable")].unique()
    return pd.Categorical(renamed, in_order, ordered=True)


def is_among(name: str, column: "pd.Series[Any]", wanted: Sequence[object]) -> Any:
    """Return a mask of the rows with a `wanted` value, and refuse a value that no row has."""
    values, codes = encode_column(name, column, blanks=True)
    blank = codes == BLANK
    result = np.zeros(len(column), dtype=bool)
    for item in wanted:
        text = str(item)
        matches = [code for code, value in enumerate(values) if value == text]
        if not matches:
            number = as_number(text)
            matches = [code for code, value in enumerate(values) if as_number(value) == number]
        # pandas reads `NA` and its like as no value at all.
        finds_blanks = means_no_label(text) and blank.any()
        if not matches and not finds_blanks and text not in ("", "None", "nan"):
            raise unknown(f"value of {name!r}:", item, values)
        result |= np.isin(codes, matches)
        result[blank] |= finds_blanks
    return result
