"""Named concepts with ordered values, what their texts stand for, and labels as integer codes."""

import math
import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from natsort import natsorted

from composcope.core.arrays import Floats, Integers
from composcope.util.messages import listing, unknown

# Without leading zeros: `007` is a code, and stays apart from `7`.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
# Further digits are round-off, as in 0.30000000000000004.
_DIGITS_MEANT = 12
_NO_LABEL = re.compile(
    r"NA|-999(\.0*)?|(?i:#?n/a|<na>|nan|null|\?|unknown|unlabell?ed|missing)",
)


def one_spelling_per_number(texts: Sequence[str], counts: Sequence[int]) -> list[str]:
    """Give `10` and `10.0`, or `0.5` and `0.5000000000000001`, their most frequent spelling."""
    spellings = defaultdict(list)
    for text, count in zip(texts, counts, strict=True):
        if _NUMBER.fullmatch(text):
            has_round_off = len(text) > _DIGITS_MEANT
            spellings[_number_meant(text)].append((has_round_off, -count, text))
    chosen = {}
    for alike in spellings.values():
        _, _, best = min(alike)
        for _, _, text in alike:
            chosen[text] = best
    return [chosen.get(text, text) for text in texts]


def _number_meant(text: str) -> Decimal:
    exact = Decimal(text)
    if exact == exact.to_integral_value():
        return exact
    value = float(text)
    # A float32 that was widened, such as 0.30000001192092896 for 0.3.
    if len(text) > _DIGITS_MEANT and abs(value) < 1e6 and float(np.float32(value)) == value:
        return Decimal(str(np.float32(value)))
    return Decimal(f"{value:.{_DIGITS_MEANT}g}")


def meaning(label: object) -> object:
    """Return a key that is equal for all spellings of one label, such as 2, 2.0 and "2"."""
    text = label.decode() if isinstance(label, bytes) else str(label)
    return _number_meant(text) if _NUMBER.fullmatch(text) else unicodedata.normalize("NFC", text)


def as_number(text: str) -> float:
    """Return the number that a text spells, or NaN."""
    try:
        return float(text)
    except ValueError:
        return np.nan


def means_no_label(text: str) -> bool:
    """Say whether a text stands for no label. `None` does: pandas reads it as no value at all."""
    return text.strip() in ("", "None") or bool(_NO_LABEL.fullmatch(text.strip()))


def blank_words(values: Sequence[str], measured: bool = False) -> list[str]:
    """Return those of a column's values that stand for no label.

    `-` is a value beside `+`. −1 is a blank only as the one negative label among three or more,
    and neither in a scale such as −1, 0, 1 nor among `measured` numbers.
    """
    texts = {value: value.strip() for value in values}
    blanks = {value for value, text in texts.items() if _NO_LABEL.fullmatch(text)}
    if "+" not in texts.values():
        blanks |= {value for value, text in texts.items() if text == "-"}
    numbers = {value: as_number(value) for value in values if value not in blanks}
    negative = [value for value, number in numbers.items() if number < 0]
    only_minus_one = len(negative) == 1 and numbers[negative[0]] == -1
    is_scale = all(number <= 1 for number in numbers.values())
    if only_minus_one and len(numbers) > 2 and not (is_scale or measured):
        blanks.add(negative[0])
    return [value for value in values if value in blanks]


BLANK = -1
"""The code of a label that is not known."""

# The design matrix has a column for each value, and is solved exactly.
MAX_VALUES = 1000
MAX_VALUES_IN_ALL = 10_000


@dataclass(frozen=True)
class ConceptSpace:
    """The names of c concepts, and each one's values in order."""

    names: tuple[str, ...]
    values: tuple[tuple[str, ...], ...]

    @property
    def sizes(self) -> tuple[int, ...]:
        """Return each concept's number of values."""
        return tuple(len(values) for values in self.values)

    @property
    def grid_size(self) -> int:
        """Return the number of possible combinations."""
        return math.prod(self.sizes)

    def concept_index(self, name: object) -> int:
        """Return the index of a concept, and refuse a name that is none."""
        if str(name) not in self.names:
            raise unknown("concept", name, self.names)
        return self.names.index(str(name))

    def targets(self, names: Sequence[str] | None) -> list[int]:
        """Return the concepts that the user cares about; by default all.

        The name of a column of tags means each of its tags.
        """
        if names is None:
            return list(range(len(self.names)))
        if not names:
            raise ValueError("`targets` is empty. Name a concept, or leave it out.")
        concepts: set[int] = set()
        for name in names:
            tags = [tag for tag in self.names if tag.startswith(f"{name}:")]
            if tags and name not in self.names:
                concepts.update(self.concept_index(tag) for tag in tags)
            else:
                concepts.add(self.concept_index(name))
        return sorted(concepts)

    def target_names(self, settings: Mapping[str, Any]) -> list[str] | None:
        """Return the `targets` of some settings. With a `batch`, they are by default all others."""
        names: list[str] | None = settings.get("targets")
        if names is None and settings.get("batch"):
            return [name for name in self.names if name != settings["batch"]]
        return names

    def pair(self, repair: object) -> tuple[int, int] | None:
        """Return the two concepts that `repair` names, in order; or None for true or false."""
        if isinstance(repair, bool | np.bool_ | int) or repair is None:
            return None
        named = set()
        if isinstance(repair, list | tuple):
            named = {self.concept_index(name) for name in repair}
        if len(named) != 2:
            raise ValueError(f"`repair` must be true, false or two concepts, not {repair!r}.")
        return min(named), max(named)

    def restricted(self, codes: Integers) -> tuple["ConceptSpace", Integers]:
        """Return the space of only the values that these codes have, and the codes in it."""
        values = []
        new_codes = np.full_like(codes, BLANK)
        for concept, (texts, column) in enumerate(zip(self.values, codes.T, strict=True)):
            known = column != BLANK
            present, renumbered = np.unique_inverse(column[known])
            new_codes[known, concept] = renumbered
            values.append(tuple(texts[code] for code in present))
        return ConceptSpace(self.names, tuple(values)), new_codes

    def describe(self, combination: Iterable[int]) -> str:
        """Return one row of codes as `colour=red, shape=heart`."""
        parts = zip(self.names, self.values, combination, strict=True)
        return ", ".join(f"{name}={values[code]}" for name, values, code in parts)

    def decode(self, codes: Integers) -> pd.DataFrame:
        """Return (N, c) codes as categorical columns, which `encode_labels` turns back."""
        columns = {}
        for concept, name in enumerate(self.names):
            categories = pd.Index(self.values[concept])
            columns[name] = pd.Categorical.from_codes(codes[:, concept], categories, ordered=True)
        return pd.DataFrame(columns)


def ordered_values(values: Iterable[str]) -> list[str]:
    """Sort numbers by value, and other text so that `size2` precedes `size10`."""
    texts = sorted(values)
    try:
        if all(math.isfinite(float(text)) for text in texts):
            return sorted(texts, key=float)
    except ValueError:
        pass
    return natsorted(texts)


def _texts(name: str, column: "pd.Series[Any]") -> tuple[Integers, list[str], list[Any]]:
    """Return each row's index among the distinct labels, or `BLANK`.

    Then come those labels as text, and as they are.
    """
    try:
        label_of, distinct = pd.factorize(column)
    except TypeError:
        raise ValueError(
            f"Concept {name!r} must hold one plain value a row. For lists, name it in `tags`."
        ) from None
    texts = [value.decode() if isinstance(value, bytes) else str(value) for value in distinct]
    kept = [index for index, text in enumerate(texts) if text.strip()]
    new_index = np.full(len(texts) + 1, BLANK)
    new_index[kept] = np.arange(len(kept))
    kept_texts = [texts[index] for index in kept]
    kept_labels = [distinct[index] for index in kept]
    return new_index[label_of], kept_texts, kept_labels


def by_position(rows: list[int]) -> str:
    """Name rows for a message, where they have no names of their own."""
    return f"row {listing(rows)} (counting from 0)"


def refuse_blanks(
    table: pd.DataFrame,
    where: Callable[[list[int]], str] = by_position,
    advice: str = """Label those rows, `drop` them, or set `missing` to "skip".""",
) -> None:
    """Raise an error if a label is blank. `where` names the rows for its message."""
    for name, column in table.items():
        label_of, _, _ = _texts(str(name), column)
        blank_rows = column.index[label_of == BLANK].tolist()
        if blank_rows:
            raise ValueError(f"{name!r} has no label in {where(blank_rows)}. {advice}")


def encode_column(
    name: str, column: "pd.Series[Any]", blanks: bool = False
) -> tuple[tuple[str, ...], Integers]:
    """Return a concept's values in order and each row's code. Categoricals keep their order."""
    label_of, texts, distinct = _texts(name, column)
    if not blanks and (label_of == BLANK).any():
        refuse_blanks(column.to_frame(name))
    counts = np.bincount(label_of[label_of != BLANK]).tolist()
    texts = one_spelling_per_number(texts, counts)
    if isinstance(column.dtype, pd.CategoricalDtype):
        positions = column.dtype.categories.get_indexer(pd.Index(distinct))
        values = list(dict.fromkeys(texts[index] for index in np.argsort(positions)))
    else:
        values = ordered_values(set(texts))
    code_of = {value: code for code, value in enumerate(values)}
    # `BLANK` is −1, so as an index it finds the last entry.
    codes = np.array([code_of[text] for text in texts] + [BLANK], dtype=np.int32)
    return tuple(values), codes[label_of]


def label_frame(labels: Any) -> pd.DataFrame:
    """Return a DataFrame, a mapping of columns, or an (N, c) array or tensor, as a DataFrame."""
    if hasattr(labels, "detach"):
        labels = labels.detach().cpu().numpy()
    elif hasattr(labels, "to_pandas"):
        labels = labels.to_pandas()
    if not isinstance(labels, pd.DataFrame | Mapping):
        field_names = getattr(getattr(labels, "dtype", None), "names", None)
        if np.ndim(labels) != 2 and not field_names:
            raise ValueError(
                "labels must be a DataFrame, a mapping from concept names to columns, or an "
                f"(images, concepts) array, not one of shape {np.shape(labels)}."
            )
        labels = pd.DataFrame(labels if isinstance(labels, list) else np.asanyarray(labels))
    columns = [(str(name), _as_series(str(name), column)) for name, column in labels.items()]
    names = [name for name, _ in columns]
    if len(set(names)) < len(names) or not all(names):
        raise ValueError(f"Concepts need distinct, non-empty names, but are {listing(names)}.")
    lengths = {name: len(column) for name, column in columns}
    if len(set(lengths.values())) > 1:
        raise ValueError(f"The label columns have unequal lengths: {lengths}.")
    return pd.DataFrame({name: column.reset_index(drop=True) for name, column in columns})


def encode_labels(
    labels: pd.DataFrame | Mapping[str, Any], blanks: bool = False
) -> tuple[ConceptSpace, Integers]:
    """Turn c label columns into their concept space and (N, c) codes."""
    frame = labels if isinstance(labels, pd.DataFrame) else label_frame(labels)
    columns = [(str(name), column) for name, column in frame.items()]
    names = [name for name, _ in columns]
    if len(names) < 2:
        raise ValueError(
            f"It takes at least two concepts, but the labels have {listing(names) or 'none'}."
        )
    if len(frame) < 4:
        raise ValueError(f"Too few images: {len(frame)}. The smallest usable grid, 2 × 2, has 4.")
    encoded = [encode_column(name, column, blanks) for name, column in columns]
    space = ConceptSpace(tuple(names), tuple(values for values, _ in encoded))
    _check_sizes(space)
    return space, np.column_stack([codes for _, codes in encoded])


def _check_sizes(space: ConceptSpace) -> None:
    """Refuse concepts with too few values, or too many."""
    for name, values in zip(space.names, space.values, strict=True):
        if len(values) < 2:
            has = f"only one value, {values[0]!r}" if values else "no label in any row"
            raise ValueError(f"Concept {name!r} has {has}. Leave it out of the concepts.")
        if len(values) > MAX_VALUES:
            raise ValueError(
                f"Concept {name!r} has {len(values):,} values; the limit is {MAX_VALUES:,}. "
                "Bin it if it is continuous, or leave it out if it is an identifier."
            )
    total = sum(space.sizes)
    if total > MAX_VALUES_IN_ALL:
        raise ValueError(
            f"The concepts have {total:,} values in all; the limit is {MAX_VALUES_IN_ALL:,}. "
            "Choose fewer concepts, or bin the numeric ones."
        )


def _as_series(name: str, column: Any) -> "pd.Series[Any]":
    if hasattr(column, "detach"):
        column = column.detach().cpu().numpy()
    # A list may hold lists of tags, which have no common length.
    if not isinstance(column, list) and np.ndim(column) != 1:
        raise ValueError(f"Concept {name!r} must be a column with one value a row.")
    series: pd.Series[Any] = pd.Series(column)
    return series


@dataclass(frozen=True)
class Quantity:
    """A concept's values as `numbers`. If it is circular, they repeat after `period`."""

    numbers: Floats
    period: float | None = None

    def gaps(self, first: Floats, second: Floats) -> Floats:
        """Return the absolute differences, the short way round."""
        gaps = np.abs(first - second)
        if self.period is None:
            return gaps
        return np.minimum(gaps % self.period, -gaps % self.period)


def quantities(space: ConceptSpace, circular: Mapping[str, float] | None) -> dict[int, Quantity]:
    """Return the concepts whose values are all numbers, by their indices."""
    circular = circular or {}
    if not isinstance(circular, Mapping):
        raise ValueError(
            f"circular maps concepts to periods, as in {{'angle': 360}}, unlike {circular!r}."
        )
    periods = {space.concept_index(name): period for name, period in circular.items()}
    numeric = {}
    for index, (name, values) in enumerate(zip(space.names, space.values, strict=True)):
        numbers = _as_numbers(values)
        if index in periods:
            _check_circular(name, values, numbers, periods[index])
        if np.isfinite(numbers).all():
            numeric[index] = Quantity(numbers, periods.get(index))
    return numeric


def _as_numbers(values: Sequence[str]) -> Floats:
    """Return each value as a number, or NaN. A bin such as "20 to 30" stands for its middle."""
    ends = [value.split(" to ") for value in values]
    if all(len(both) == 2 for both in ends):
        return np.array([(as_number(low) + as_number(high)) / 2 for low, high in ends])
    return np.asarray(pd.to_numeric(pd.Series(values), errors="coerce").to_numpy(float))


def _check_circular(name: str, values: Sequence[str], numbers: Floats, period: object) -> None:
    if not (isinstance(period, Real) and 0 < float(period) < np.inf):
        raise ValueError(f"The period of {name!r} must be a positive number, not {period!r}.")
    if not np.isfinite(numbers).all():
        raise ValueError(
            f"{name!r} is circular, but has values that are no numbers: {listing(values)}."
        )
    if np.ptp(numbers) > float(period) * 1.001:
        raise ValueError(
            f"{name!r} runs from {numbers.min():g} to {numbers.max():g}, which is more "
            f"than its period of {period:g}. Give the period in the labels' own units."
        )
