"""A claim's row: what was expected, what was measured, and whether the two agree."""

from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd


class Claim(NamedTuple):
    claim: str
    quantity: str
    expected: str
    measured: float
    holds: bool


Check = Callable[[np.random.Generator], Iterator[Claim]]


def equal(claim: str, quantity: str, measured: float, expected: float, within: float = 0) -> Claim:
    text = f"{expected:.4g}" + (f" ± {within:.2g}" if within else "")
    return Claim(claim, quantity, text, float(measured), bool(abs(measured - expected) <= within))


def below(claim: str, quantity: str, measured: float, limit: float) -> Claim:
    return Claim(claim, quantity, f"< {limit:.4g}", float(measured), bool(measured < limit))


def above(claim: str, quantity: str, measured: float, limit: float) -> Claim:
    return Claim(claim, quantity, f"> {limit:.4g}", float(measured), bool(measured > limit))


def largest_gap(first: object, second: object) -> float:
    return float(np.abs(np.asarray(first) - np.asarray(second)).max())


def run_checks(checks: Iterable[Check], seed: int) -> pd.DataFrame:
    """Each check gets a generator of its own, so that adding one changes no other."""
    return pd.DataFrame([row for check in checks for row in check(np.random.default_rng(seed))])
