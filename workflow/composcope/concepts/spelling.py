"""What a label's text stands for: a number, or no label at all."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from decimal import Decimal

import numpy as np

# Without leading zeros: `007` is a code, and stays apart from `7`.
_NUMBER = re.compile(r"[+-]?((0|[1-9]\d*)(\.\d*)?|\.\d+)([eE][+-]?\d{1,3})?", re.ASCII)
_DIGITS_MEANT = 12
_NO_LABEL = re.compile(
    r"NA|-999(\.0*)?|(?i:#?n/a|<na>|nan|null|\?|unknown|unlabell?ed|missing)",
)


def one_spelling_per_number(texts: Sequence[str], counts: Sequence[int]) -> list[str]:
    """Give `10` and `10.0`, or `0.5` and `0.5000000000000001`, their most frequent spelling."""
    spellings = defaultdict(list)
    for text, count in zip(texts, counts, strict=True):
        if _NUMBER.fullmatch(text):
            spellings[_number_meant(text)].append((len(text) > _DIGITS_MEANT, -count, text))
    chosen = {text: min(alike)[2] for alike in spellings.values() for _, _, text in alike}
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
    """Equal for all spellings of one label, such as 2, 2.0 and "2"."""
    text = label.decode() if isinstance(label, bytes) else str(label)
    return _number_meant(text) if _NUMBER.fullmatch(text) else unicodedata.normalize("NFC", text)


def as_number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return np.nan


def means_no_label(text: str) -> bool:
    """Also true of `None`, which pandas reads as no value at all."""
    return text.strip() in ("", "None") or bool(_NO_LABEL.fullmatch(text.strip()))


def blank_words(values: Sequence[str], measured: bool = False) -> list[str]:
    """Those of a column's values that stand for no label.

    `-` is a value beside `+`. −1 is a blank only as the one negative label among three or more,
    and neither in a scale such as −1, 0, 1 nor among `measured` numbers.
    """
    texts = {value: value.strip() for value in values}
    found = {value for value, text in texts.items() if _NO_LABEL.fullmatch(text)}
    if "+" not in texts.values():
        found |= {value for value, text in texts.items() if text == "-"}
    numbers = {value: as_number(value) for value in values if value not in found}
    negative = [value for value, number in numbers.items() if number < 0]
    is_scale = all(number <= 1 for number in numbers.values())
    if [*map(numbers.get, negative)] == [-1] and len(numbers) > 2 and not (is_scale or measured):
        found |= {*negative}
    return [value for value in values if value in found]
