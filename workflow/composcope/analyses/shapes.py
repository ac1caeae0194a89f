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
from composcope.core.space import Quantity, quantities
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
    space, records, points = sample.space, [], []
    ordered = {
        index: Quantity(np.arange(len(values), dtype=float))
        for index, values in enumerate(space.values)
        if all(map(_BIN.fullmatch, values))
    } | quantities(space, circular)
    if ordered := {
        i: quantity for i, quantity in ordered.items() if len(quantity.numbers) >= LEAST_VALUES
    }:
        fit = sample.fit_means()
        for index, quantity in sorted(ordered.items()) if fit.identified else []:
            order = np.argsort(quantity.numbers, kind="stable")
            factors = fit.factors[concept_slices(space.sizes)[index]][order]
            if factors.any():
                rising = Quantity(quantity.numbers[order], quantity.period)
                record, plane, curve = _shape(factors, rising, np.random.default_rng([seed, 14]))
                name, labels = space.names[index], np.take(space.values[index], order).tolist()
                records.append((name, *record))
                points += [
                    (name, "factor", label, *at) for label, at in zip(labels, plane, strict=True)
                ]
                points += [(name, "curve", "", *at) for at in curve]
    tables = {
        "shapes": pd.DataFrame(records, columns=_COLUMNS),
        "shape_points": pd.DataFrame(points, columns=["concept", "kind", "label", "pc1", "pc2"]),
    }
    return Results(tables)


def _shape(
    factors: Floats, quantity: Quantity, rng: np.random.Generator
) -> tuple[tuple[Any, ...], Floats, Floats]:
    """A row of the table, the factors in their plane, and points along the curve if there is
    one."""
    distances = {degree: held_out_distances(factors, quantity, degree, rng) for degree in _NAMES}
    line, conic = distances[1][0], distances[2][0]
    degree = 1 if line <= PREDICTS and (line <= _NEGLIGIBLE or line <= 2 * conic) else 2
    own, shuffled = distances[degree][0], distances[degree][1:]
    plane = _in_plane(factors, factors)
    name, equation, curve = "none", "", plane[:0]
    if own <= PREDICTS and own < shuffled.min():
        signature = Signature.fit(plane, degree, nullity=1)
        path = np.vstack([plane, plane[:1]]) if quantity.period else plane
        steps = np.linspace(path[:-1], path[1:], 5, axis=1).reshape(-1, 2)
        name, (equation,), curve = _NAMES[degree], signature.equations(2), _onto(signature, steps)
    share = principal_components(factors)[0][:2].sum()
    return (name, equation, own, shuffled.mean(), line, conic, share), plane, curve


def held_out_distances(
    factors: Floats, quantity: Quantity, degree: int, rng: np.random.Generator
) -> Floats:
    """The held-out values' distance from their predictions, over their distance from the centre.

    The first figure is for the values' true order, and the others for shuffled orders.
    """
    errors, spread = np.zeros(1 + _SHUFFLES), 0.0
    for held, before, after, weight in _folds(quantity):
        trained = np.setdiff1d(np.arange(len(factors)), held)
        plane = _in_plane(factors, factors[trained])
        signature = Signature.fit(plane[trained], degree, nullity=1)
        # In a shuffled order, any two values may be a value's neighbours.
        first, second = (
            np.vstack([own, rng.choice(trained, (_SHUFFLES, len(held)))]) for own in (before, after)
        )
        between = plane[first] + weight[:, None] * (plane[second] - plane[first])
        predicted = _onto(signature, between.reshape(-1, 2)).reshape(between.shape)
        errors += ((predicted - plane[held]) ** 2).sum(axis=(1, 2))
        spread += float((plane[held] ** 2).sum())
    return np.asarray(np.sqrt(errors / max(spread, 1e-30)))


def _folds(quantity: Quantity) -> Iterator[tuple[Any, Any, Any, Floats]]:
    """Held-out values, their two neighbours, and how far each lies from the first to the second."""
    numbers, count = quantity.numbers, len(quantity.numbers)
    inner = np.arange(count) if quantity.period else np.arange(1, count - 1)
    # Around a circle the last value neighbours the first, so it gets a fold of its own.
    fold_of = np.where(inner == count - 1, _FOLDS, inner % _FOLDS)
    for fold in np.unique(fold_of):
        held = inner[fold_of == fold]
        before, after = (held - 1) % count, (held + 1) % count
        back, on = (quantity.gaps(numbers[held], numbers[side]) for side in (before, after))
        yield held, before, after, back / np.maximum(back + on, 1e-30)


def _in_plane(points: Floats, fitted: Floats) -> Floats:
    """In the two leading components of `fitted`, scaled so that its mean squared radius is 1."""
    centre = fitted.mean(axis=0)
    axes = principal_components(fitted - centre)[1][:, :2]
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
