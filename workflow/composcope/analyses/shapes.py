"""Do an ordered concept's factors lie on a line or on a conic? The second paper's method, applied
to the first paper's factors.

Some values are held out. A signature is fitted to the others, in their two leading components. A
held-out value is predicted as the point of that curve which lies between its two neighbours.
"""

import re
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from composcope.analyses.geometry import principal_components
from composcope.core.arrays import Floats
from composcope.core.design import concept_slices
from composcope.core.results import Results
from composcope.core.sample import Sample
from composcope.core.space import ConceptSpace, Quantity, quantities
from composcope.signatures import Signature
from composcope.signatures.moments import gradients, monomials

# Five points fix a conic, and more are needed to test one.
LEAST_VALUES = 8
PREDICTS = 0.25
"""The greatest distance, as a share of the factors' spread, at which a curve predicts a value."""

# Below this distance a line is enough, even if a conic does better.
_NEGLIGIBLE = 0.05
_NAMES = {1: "line", 2: "conic"}
# With the fewest values allowed, each fold holds out a single one.
_FOLDS = 8
# The smallest p is then 0.01.
_SHUFFLES = 99
_BIN = re.compile(r"\S*\d to \S*\d")
_COLUMNS = [
    "concept",
    "shape",
    "equation",
    "distance",
    "shuffled",
    "line_distance",
    "conic_distance",
    "share",
]


def measure_shapes(sample: Sample, seed: int, circular: Mapping[str, float] | None) -> Results:
    """Return the curve that each ordered concept's factors lie on, and points to draw it by."""
    space = sample.space
    records = []
    points = []
    for concept, quantity, factors in _ordered_factors(sample, circular):
        order = np.argsort(quantity.numbers, kind="stable")
        rising = Quantity(quantity.numbers[order], quantity.period)
        record, plane, curve = _shape(factors[order], rising, np.random.default_rng([seed, 14]))
        name = space.names[concept]
        records.append((name, *record))
        labels = np.take(space.values[concept], order).tolist()
        for label, position in zip(labels, plane, strict=True):
            points.append((name, "factor", label, *position))
        for position in curve:
            points.append((name, "curve", "", *position))
    tables = {
        "shapes": pd.DataFrame(records, columns=_COLUMNS),
        "shape_points": pd.DataFrame(points, columns=["concept", "kind", "label", "pc1", "pc2"]),
    }
    return Results(tables)


def _ordered_concepts(
    space: ConceptSpace, circular: Mapping[str, float] | None
) -> dict[int, Quantity]:
    """Return the concepts whose values are numbers or bins, and are enough to test a curve."""
    ordered = {}
    for concept, values in enumerate(space.values):
        if all(_BIN.fullmatch(value) for value in values):
            ordered[concept] = Quantity(np.arange(len(values), dtype=float))
    ordered.update(quantities(space, circular))
    return {
        concept: quantity
        for concept, quantity in ordered.items()
        if len(quantity.numbers) >= LEAST_VALUES
    }


def _ordered_factors(
    sample: Sample, circular: Mapping[str, float] | None
) -> Iterator[tuple[int, Quantity, Floats]]:
    """Yield each ordered concept with its factors, if those are identified and not all zero."""
    ordered = _ordered_concepts(sample.space, circular)
    if not ordered:
        return
    fit = sample.fit_means()
    if not fit.identified:
        return
    slices = concept_slices(sample.space.sizes)
    for concept in sorted(ordered):
        factors = fit.factors[slices[concept]]
        if factors.any():
            yield concept, ordered[concept], factors


def _shape(
    factors: Floats, quantity: Quantity, rng: np.random.Generator
) -> tuple[tuple[Any, ...], Floats, Floats]:
    """Return a row of the table, the factors in their plane, and points along the curve, if any."""
    distances = {degree: held_out_distances(factors, quantity, degree, rng) for degree in _NAMES}
    line = distances[1][0]
    conic = distances[2][0]
    line_suffices = line <= PREDICTS and (line <= _NEGLIGIBLE or line <= 2 * conic)
    degree = 1 if line_suffices else 2
    distance = distances[degree][0]
    shuffled = distances[degree][1:]

    plane = _in_plane(factors, factors)
    if distance <= PREDICTS and distance < shuffled.min():
        signature = Signature.fit(plane, degree, nullity=1)
        path = np.vstack([plane, plane[:1]]) if quantity.period else plane
        steps = np.linspace(path[:-1], path[1:], 5, axis=1).reshape(-1, 2)
        name = _NAMES[degree]
        (equation,) = signature.equations(2)
        curve = _onto(signature, steps)
    else:
        name = "none"
        equation = ""
        curve = plane[:0]
    shares, _ = principal_components(factors)
    record = (name, equation, distance, shuffled.mean(), line, conic, shares[:2].sum())
    return record, plane, curve


def held_out_distances(
    factors: Floats, quantity: Quantity, degree: int, rng: np.random.Generator
) -> Floats:
    """Return the held-out values' distance from their predictions, over that from the centre.

    The first figure is for the values' true order, and the others for shuffled orders.
    """
    errors = np.zeros(1 + _SHUFFLES)
    total_squares = 0.0
    for held, before, after, weight in _folds(quantity):
        trained = np.setdiff1d(np.arange(len(factors)), held)
        plane = _in_plane(factors, factors[trained])
        signature = Signature.fit(plane[trained], degree, nullity=1)
        # In a shuffled order, any two values may be a value's neighbours.
        first = np.vstack([before, rng.choice(trained, (_SHUFFLES, len(held)))])
        second = np.vstack([after, rng.choice(trained, (_SHUFFLES, len(held)))])
        between = plane[first] + weight[:, None] * (plane[second] - plane[first])
        predicted = _onto(signature, between.reshape(-1, 2)).reshape(between.shape)
        errors += ((predicted - plane[held]) ** 2).sum(axis=(1, 2))
        total_squares += float((plane[held] ** 2).sum())
    return np.asarray(np.sqrt(errors / max(total_squares, 1e-30)))


def _folds(quantity: Quantity) -> Iterator[tuple[Any, Any, Any, Floats]]:
    """Yield held-out values, their two neighbours, and how far from the first to the second."""
    numbers = quantity.numbers
    count = len(numbers)
    inner = np.arange(count) if quantity.period else np.arange(1, count - 1)
    # Around a circle the last value neighbours the first, so it gets a fold of its own.
    fold_of = np.where(inner == count - 1, _FOLDS, inner % _FOLDS)
    for fold in np.unique(fold_of):
        held = inner[fold_of == fold]
        before = (held - 1) % count
        after = (held + 1) % count
        gap_before = quantity.gaps(numbers[held], numbers[before])
        gap_after = quantity.gaps(numbers[held], numbers[after])
        yield held, before, after, gap_before / np.maximum(gap_before + gap_after, 1e-30)


def _in_plane(points: Floats, fitted: Floats) -> Floats:
    """Return the points in two leading components of `fitted`, whose mean squared radius is 1."""
    centre = fitted.mean(axis=0)
    _, axes = principal_components(fitted - centre)
    axes = axes[:, :2]
    scale = np.sqrt((((fitted - centre) @ axes) ** 2).sum(axis=1).mean()) or 1
    return np.pad((points - centre) @ axes / scale, [(0, 0), (0, 2 - axes.shape[1])])


def _onto(signature: Signature, points: Floats) -> Floats:
    """Move points onto the curve by Newton's steps, each no longer than the factors' spread."""
    polynomial = np.linalg.eigh(signature.projector)[1][:, -1:]
    for _ in range(8):
        features = monomials(points, signature.degree)
        slopes = gradients(features, polynomial, 2, signature.degree)[..., 0].T
        steepness = np.maximum(np.linalg.norm(slopes, axis=1, keepdims=True), 1e-12)
        points = points - np.clip(features @ polynomial / steepness, -1, 1) * slopes / steepness
    return points
