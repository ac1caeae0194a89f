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
    r"NA|None|(?i:#?n/a|<na>|nan|null|\?|unknown|unlabell?ed|missing)",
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
    return not text.strip() or bool(_NO_LABEL.fullmatch(text))


def values_that_look_unlabelled(values: Sequence[str]) -> list[str]:
    """`-1` counts where it is the only negative value, but not in a concept of −1 and 1."""
    found = [value for value in values if means_no_label(value)]
    negative = [value for value in values if value.startswith("-")]
    if negative in (["-1"], ["-1.0"]) and len(values) - len(found) > 2:
        found += negative
    return found
