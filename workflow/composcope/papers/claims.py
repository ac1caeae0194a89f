"""A claim's row: what was expected, what was measured, and whether the two agree."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd


class Claim(NamedTuple):
    """One row of a table of claims. `claim` is its name in the paper, such as "Lemma 3.1"."""

    claim: str
    quantity: str
    expected: str
    measured: float
    holds: bool


Check = Callable[[np.random.Generator], Iterator[Claim]]


def equal(claim: str, quantity: str, measured: float, expected: float, within: float = 0) -> Claim:
    """Return the claim that the measured value is `expected`, give or take `within`."""
    text = f"{expected:.4g}"
    if within:
        text += f" ± {within:.2g}"
    return Claim(claim, quantity, text, float(measured), bool(abs(measured - expected) <= within))


def below(claim: str, quantity: str, measured: float, limit: float) -> Claim:
    """Return the claim that the measured value is below the limit."""
    return Claim(claim, quantity, f"< {limit:.4g}", float(measured), bool(measured < limit))


def above(claim: str, quantity: str, measured: float, limit: float) -> Claim:
    """Return the claim that the measured value is above the limit."""
    return Claim(claim, quantity, f"> {limit:.4g}", float(measured), bool(measured > limit))


def largest_gap(first: object, second: object) -> float:
    """Return the largest absolute difference between two arrays."""
    return float(np.abs(np.asarray(first) - np.asarray(second)).max())


def run_checks(checks: Iterable[Check], seed: int) -> pd.DataFrame:
    """Return the table of all the checks' claims."""
    rows: list[Claim] = []
    for check in checks:
        # Each check gets a generator of its own, so that adding one changes no other.
        rows.extend(check(np.random.default_rng(seed)))
    return pd.DataFrame(rows)
