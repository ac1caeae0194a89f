"""Polynomials as text."""

from collections import Counter

import numpy as np

from composcope.common.arrays import Floats
from composcope.signatures.features import terms
from composcope.signatures.moments import Frame

_SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def equations(basis: Floats, frame: Frame, degree: int, digits: int) -> list[str]:
    """The reduced echelon form of (m, k) polynomials, in raw coordinates, leading terms first.

    Pivots and negligible terms are chosen in the centred frame, where sizes can be compared.
    """
    dimension, negligible = len(frame.centre), 10.0 ** -(digits + 1)
    ordered = sorted(terms(dimension, degree).items(), key=lambda item: -len(item[0]))
    # A centre that is 0 but for round-off would add terms such as 2e-16x.
    centre = np.where(np.abs(frame.centre) < negligible * frame.spread, 0, frame.centre)
    to_raw = Frame(centre, frame.spread).substitution(Frame.raw(dimension), degree)
    rows, pivots = basis.T.copy(), []  # type: Floats, list[int]
    for _, column in ordered:
        done = len(pivots)
        if done == len(rows) or np.abs(rows[done:, column]).max() < negligible:
            continue
        best = done + int(np.abs(rows[done:, column]).argmax())
        rows[[done, best]] = rows[[best, done]]
        _eliminate(rows, done, column)
        pivots.append(column)
    rows[np.abs(rows) < negligible * np.abs(rows).max(axis=1, keepdims=True)] = 0
    # What cancels to round-off on the way to raw coordinates is zero.
    raw, before_cancelling = rows @ to_raw, np.abs(rows) @ np.abs(to_raw)
    raw[np.abs(raw) < 1e-8 * before_cancelling] = 0
    for row, column in reversed(list(enumerate(pivots))):
        _eliminate(raw, row, column)
    letters = (
        "xyz" if dimension <= 3 else [f"x{j + 1}".translate(_SUBSCRIPTS) for j in range(dimension)]
    )
    names = [
        "".join(
            letters[j] + (str(n).translate(_SUPERSCRIPTS) if n > 1 else "")
            for j, n in Counter(term).items()
        )
        for term, _ in ordered
    ]
    return [_text(row[[column for _, column in ordered]], names, digits) for row in raw]


def _eliminate(rows: Floats, pivot: int, column: int) -> None:
    rows[pivot] /= rows[pivot, column]
    multiples = np.outer(rows[:, column], rows[pivot])
    multiples[pivot] = 0
    rows[:] = np.where(np.isclose(rows, multiples, rtol=1e-8, atol=0), 0, rows - multiples)


def _text(coefficients: Floats, names: list[str], digits: int) -> str:
    text = ""
    for coefficient, name in zip(coefficients, names, strict=True):
        if coefficient:
            size = f"{abs(coefficient):.{digits}g}"
            text += (
                f" {'−' if coefficient < 0 else '+'} {'' if size == '1' and name else size}{name}"
            )
    return f"{text.removeprefix(' + ').strip()} = 0"
