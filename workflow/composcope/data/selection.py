"""Choose a data set's rows and concepts: rename, keep, drop, blanks, bin, thin, tags, sample."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy.sparse import csr_array

from composcope.core.arrays import Integers, Mask
from composcope.core.roles import ROLES, TEST, counts_by_group, group_codes, split_codes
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
    """Ascending rows in which each concept's values are as equally frequent as the data allow.

    Each step serves the value that is furthest behind its share. Of a few of that value's rows,
    it takes the one whose other values are furthest behind.
    """
    if count > len(codes):
        raise ValueError(f"Cannot sample {count:,} images from {len(codes):,}.")
    sizes = codes.max(axis=0) + 1
    cells = codes + np.cumsum([0, *sizes[:-1]])
    concept_of = np.repeat(np.arange(len(sizes)), sizes)
    pools = [np.flatnonzero(cells[:, concept] == cell) for cell, concept in enumerate(concept_of)]
    left = np.array([len(pool) for pool in pools])
    load, taken = np.zeros(len(pools)), np.zeros(len(codes), dtype=bool)
    for _ in range(count):
        cell = int(np.argmin(np.where(left > 0, load, np.inf)))
        candidates = pools[cell][rng.integers(len(pools[cell]), size=_CANDIDATES)]
        if not len(candidates := candidates[~taken[candidates]]):
            pools[cell] = pools[cell][~taken[pools[cell]]]
            candidates = rng.permutation(pools[cell])[:_CANDIDATES]
        row = candidates[load[cells[candidates]].sum(axis=1).argmin()]
        taken[row] = True
        load[cells[row]] += sizes
        left[cells[row]] -= 1
    return np.flatnonzero(taken)


def sample_groups(
    codes: Integers, groups: Integers, count: int, rng: np.random.Generator
) -> Integers:
    """The ascending rows of `count` whole groups, with each concept's values about equally
    frequent.

    Each step serves the value that is furthest behind its share. Of a few groups with that value,
    it takes the one whose images' values are furthest behind on average.
    """
    if count > groups.max() + 1:
        raise ValueError(f"Cannot sample {count:,} groups from {groups.max() + 1:,}.")
    sizes, counts = codes.max(axis=0) + 1, counts_by_group(groups, codes)
    holders, images = csr_array(counts.T), np.bincount(groups)
    left = np.diff(holders.indptr)
    load, taken = np.zeros(sizes.sum()), np.zeros(len(images), dtype=bool)
    for _ in range(count):
        value = int(np.argmin(np.where(left > 0, load, np.inf)))
        pool = holders.indices[holders.indptr[value] : holders.indptr[value + 1]]
        candidates = rng.choice(pool[~taken[pool]], _CANDIDATES)
        group = candidates[(counts[candidates] @ load / images[candidates]).argmin()]
        own = counts[[group]].toarray()[0]
        taken[group] = True
        load += own * np.repeat(sizes, sizes)
        left -= own > 0
    return np.flatnonzero(taken[groups])


_STEPS = ("rename", "keep", "drop", "bin", "thin", "tags")


def role_columns(settings: DatasetSettings) -> dict[str, str]:
    return {role: str(column) for role, column in settings.items() if role in ROLES and column}


def roles_of(
    source: Source, settings: DatasetSettings, rows: Integers, blanks: bool = False
) -> dict[str, list[str]]:
    """The chosen rows' groups and split. If `blanks` are allowed, they are empty texts."""
    columns = {
        role: pd.Series(cells, name=role)
        for role, cells in source.roles.items()
        if role not in settings
    }
    columns |= {role: source.labels[name] for role, name in role_columns(settings).items()}
    roles = {}
    for role, column in columns.items():
        if new_names := settings.get("rename", {}).get(name := str(column.name)):
            column = pd.Series(_renamed(name, column, new_names), name=name)
        if not blanks:
            refuse_blanks(column.iloc[rows].to_frame(), source.where, "Fill it in, or `drop` them.")
        values, codes = encode_column(str(column.name), column.iloc[rows], blanks=True)
        roles[role] = np.array([*values, ""], dtype=object)[codes].tolist()
    return roles


def outside_test(source: Source, settings: DatasetSettings) -> Mask:
    """The rows that a fit may look at."""
    among = np.ones(len(source.labels), dtype=bool)
    roles = roles_of(source, settings, np.arange(len(among)), blanks=True)
    if "split" not in roles:
        return among
    dropped = {*map(str, settings.get("drop", {}).get(settings.get("split") or "split", []))}
    roles["split"] = ["" if part in dropped else part for part in roles["split"]]
    return np.asarray(split_codes(roles) != TEST)


def _named_concepts(settings: DatasetSettings) -> list[str]:
    if "objects" in settings:
        return slot_columns(settings["objects"])
    return settings.get("concepts", [])


def columns_used(settings: DatasetSettings) -> list[str]:
    """The columns that the settings mention, concepts first."""
    steps: list[Any] = [settings.get(step) for step in _STEPS]
    tags = tuple(f"{name}:" for name in settings.get("tags", {}))
    named = [
        *(name for name in _named_concepts(settings) if not name.startswith(tags)),
        *role_columns(settings).values(),
        *(name for step in steps for name in step or ()),
    ]
    return list(dict.fromkeys(named))


@dataclass(frozen=True)
class Selection:
    """The chosen rows of the concepts, indexed by their row numbers; the edges of the bins; and the
    `words` that were taken for blanks."""

    table: pd.DataFrame
    edges: dict[str, list[float]]
    words: Words
    warnings: list[str]


def select(source: Source, settings: DatasetSettings, among: Mask | None = None) -> Selection:
    table = source.labels
    for name in columns_used(settings):
        if name not in table:
            raise unknown("column", name, table.columns)
    for name, new_names in settings.get("rename", {}).items():
        table = table.assign(**{name: _renamed(name, table[name], new_names)})
    chosen = np.ones(len(table), dtype=bool) if among is None else among.copy()
    for name, wanted in settings.get("keep", {}).items():
        chosen &= is_among(name, table[name], wanted)
    for name, unwanted in settings.get("drop", {}).items():
        chosen &= ~is_among(name, table[name], unwanted)
    table = table[chosen]
    if table.empty:
        raise ValueError("`keep` and `drop` leave no images.")
    table, words = _without_blank_words(table, settings, {})
    edges = {
        name: bin_edges(name, table[name], bins) for name, bins in settings.get("bin", {}).items()
    }
    table = table.assign(**{name: binned(name, table[name], edges[name]) for name in edges})
    for name, steps in settings.get("thin", {}).items():
        values, codes = encode_column(name, table[name], blanks=True)
        if steps > len(values):
            raise ValueError(f"Cannot thin {name!r} to {steps} steps: it has {len(values)} values.")
        table = table[np.isin(codes, [BLANK, *np.linspace(0, len(values) - 1, steps).round()])]
    table, warnings = _concepts(table, source, settings)
    warnings += blank_word_warnings(words, table.columns)
    return Selection(_sampled(table, source, settings), edges, words, warnings)


def reselect(
    source: Source, settings: DatasetSettings, known: Mapping[str, Sequence[object]]
) -> Selection:
    """New rows of the concepts whose values are `known`, made as they were before. `bin` must have
    the edges."""
    table, names = source.labels, [*known]
    for name, unwanted in settings.get("drop", {}).items():
        if name in table:
            values, codes = encode_column(name, table[name], blanks=True)
            meant = {*map(meaning, unwanted)}
            dropped = [meaning(value) in meant for value in values]
            blanks = any(means_no_label(str(value)) for value in unwanted)
            table = table[~np.array([*dropped, blanks])[codes]]
    table, words = _without_blank_words(table, settings, known)
    for name, edges in settings.get("bin", {}).items():
        if name in table and not isinstance(edges, int):
            table = table.assign(**{name: binned(name, table[name], edges)})
    for name, separator in settings.get("tags", {}).items():
        if name in table:
            table = table.assign(**tag_columns(name, table[name], separator, names)[0])
    for name in names:
        if name not in table:
            raise unknown("column", name, table.columns)
    return Selection(table[names], {}, words, [])


def _without_blank_words(
    table: pd.DataFrame, settings: DatasetSettings, known: Mapping[str, Sequence[object]]
) -> tuple[pd.DataFrame, Words]:
    words = {}
    for name in table.columns:
        literal = [*settings.get("literal", []), *known.get(name, [])]
        column, found = blanked(table[name], literal, measured=name in settings.get("bin", {}))
        if found:
            table, words[name] = table.assign(**{name: column}), found
    return table, words


def _concepts(
    table: pd.DataFrame, source: Source, settings: DatasetSettings
) -> tuple[pd.DataFrame, list[str]]:
    """Each column of tags gives way to its tags."""
    tagged, warnings = {}, []
    for name, separator in settings.get("tags", {}).items():
        tagged[name], notes = tag_columns(name, table[name], separator)
        warnings += notes
        if taken := sorted(tagged[name].keys() & set(table.columns)):
            raise ValueError(f"The tags {listing(taken)} have the names of columns. Rename those.")
    mentioned = [name for name in columns_used(settings) if name not in tagged]
    left_out = [name for name in mentioned if table[name].nunique() == 1]
    left_out += [name for name in source.extras if name not in (*tagged, *settings.get("bin", {}))]
    wanted = _named_concepts(settings) or [name for name in table.columns if name not in left_out]
    for columns in tagged.values():
        table = table.assign(**columns)
    names = [
        concept
        for name in wanted
        if name not in role_columns(settings).values()
        for concept in tagged.get(name, [name])
    ]
    for name in set(names) - set(table.columns):
        raise unknown("tag", name, table.columns)
    return table[[*dict.fromkeys(names)]], warnings


def _sampled(table: pd.DataFrame, source: Source, settings: DatasetSettings) -> pd.DataFrame:
    def codes() -> Integers:
        found = encode_labels(table, blanks=True)[1]
        return np.where(found == BLANK, found.max(axis=0) + 1, found)  # As one more value.

    rng = np.random.default_rng(settings.get("seed", 0))
    if "sample_groups" in settings:
        groups = group_codes(roles_of(source, settings, table.index.to_numpy()))
        if groups is None:
            raise ValueError("`sample_groups` needs `groups`. To sample images, use `sample`.")
        table = table.iloc[sample_groups(codes(), groups, settings["sample_groups"], rng)]
    if "sample" in settings:
        table = table.iloc[balanced_sample(codes(), settings["sample"], rng)]
    return table


def _renamed(name: str, column: "pd.Series[Any]", new_names: Mapping[str, object]) -> Any:
    """All at once, so that two values can swap names. A column with an order keeps it."""
    texts = column.astype(object).where(column.notna(), "").map(str)
    renamed = texts.copy()
    for old, new in new_names.items():
        renamed[is_among(name, column, [old])] = str(new)
    if not isinstance(column.dtype, pd.CategoricalDtype):
        return renamed
    in_order = renamed.iloc[np.argsort(column.cat.codes.to_numpy(), kind="stable")].unique()
    return pd.Categorical(renamed, in_order, ordered=True)


def is_among(name: str, column: "pd.Series[Any]", wanted: Sequence[object]) -> Any:
    values, codes = encode_column(name, column, blanks=True)
    blank = codes == BLANK
    result = np.zeros(len(column), dtype=bool)
    for item in wanted:
        found = [code for code, value in enumerate(values) if value == str(item)]
        number = as_number(str(item))
        found = found or [code for code, value in enumerate(values) if as_number(value) == number]
        # pandas reads `NA` and its like as no value at all.
        finds_blanks = means_no_label(str(item)) and blank.any()
        if not found and not finds_blanks and str(item) not in ("", "None", "nan"):
            raise unknown(f"value of {name!r}:", item, values)
        result |= np.isin(codes, found)
        result[blank] |= finds_blanks
    return result
