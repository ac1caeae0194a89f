"""Points on known shapes; a circle from an arc, and the concept of a circle from a few."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from composcope.core.arrays import Floats, Integers
from composcope.core.results import Results
from composcope.signatures import Family, Signature

# Synthetic points on known curves and surfaces.

Shape = Callable[[int, np.random.Generator], Floats]


def arc(angles: Floats, width: float = 1.0, height: float | None = None) -> Floats:
    """Return the points at these angles on an ellipse about 0, or on a circle without `height`."""
    return np.column_stack([width * np.cos(angles), (height or width) * np.sin(angles)])


def ellipse(width: float, height: float, count: int, rng: np.random.Generator) -> Floats:
    """Return random points of the ellipse about the origin that has these semi-axes."""
    return arc(rng.uniform(0, 2 * np.pi, count), width, height)


def circle(radius: float, count: int, rng: np.random.Generator) -> Floats:
    """Return random points of a circle about the origin."""
    return ellipse(radius, radius, count, rng)


def parabola(shift: float, count: int, rng: np.random.Generator) -> Floats:
    """Return random points of y = x² + shift, for x from −1 to 1."""
    x = rng.uniform(-1, 1, count)
    return np.column_stack([x, x**2 + shift])


def sphere(radius: float, count: int, rng: np.random.Generator, dimension: int = 3) -> Floats:
    """Return random points of a sphere about the origin."""
    points = rng.normal(size=(count, dimension))
    return np.asarray(radius * points / np.linalg.norm(points, axis=1, keepdims=True))


def circles(n: int) -> list[Shape]:
    """Return the circles of radius 1 to n."""
    return [partial(circle, radius) for radius in range(1, n + 1)]


def circles_and_parabolas(n: int) -> list[Shape]:
    """Return the circles of radius 1 to n, and then n parabolas a unit apart."""
    parabolas = [partial(parabola, shift + 0.5) for shift in range(n)]
    return [*circles(n), *parabolas]


def mixture(
    shapes: Sequence[Shape],
    count: int,
    rng: np.random.Generator,
    noise: float = 0.0,
    outliers: float = 0.0,
) -> tuple[Floats, Integers]:
    """Return shuffled points, equally many from each shape, and each one's shape (−1: outlier)."""
    truth = rng.permutation(np.arange(count) % len(shapes))
    pieces = [shape(int((truth == index).sum()), rng) for index, shape in enumerate(shapes)]
    points = np.empty((count, pieces[0].shape[1]))
    points[np.argsort(truth, kind="stable")] = np.vstack(pieces)
    points += noise * rng.normal(size=points.shape)
    strays = round(outliers * count)
    points[:strays] = rng.uniform(points.min(axis=0), points.max(axis=0), (strays, points.shape[1]))
    truth[:strays] = -1
    return points, truth


def matched(assigned: Integers, truth: Integers) -> Integers:
    """Rename entries to the shapes that they best match, one to one; −2 for all else."""
    scored = (assigned >= 0) & (truth >= 0)
    counts = np.zeros((assigned.max() + 1, truth.max() + 1))
    np.add.at(counts, (assigned[scored], truth[scored]), 1)
    names = np.full(len(counts) + 1, -2)
    entries, shapes = linear_sum_assignment(counts, maximize=True)
    names[entries] = shapes
    return names[assigned]


# From a short arc to a circle, and from a few circles to the concept "circle".

_RADII = (1, 2, 3)
_TRIALS = 50


def run(seed: int) -> Results:
    """Return the tables of the circle fitted to an arc, and of the family of circles."""
    rng = np.random.default_rng(seed)
    return Results({"signatures/circles": _concept(rng), "arcs": _arcs(rng)})


def _arcs(rng: np.random.Generator) -> pd.DataFrame:
    """How far the rest of the unit circle lies from the curve fitted to 6 points of an arc."""
    whole = arc(np.linspace(0, 2 * np.pi, 60))
    records = []
    for length in (0.03, 0.1, 0.3, 1.0, 3.0):
        for precision in ("float64", "float32"):
            errors = np.empty(_TRIALS)
            for trial in range(_TRIALS):
                points = arc(rng.uniform(0, length, 6)).astype(precision)
                errors[trial] = Signature.fit(points, nullity=1).distance(whole).max()
            records.append((length, precision, np.median(errors), (errors < 1e-3).mean()))
    return pd.DataFrame(records, columns=["arc", "precision", "median_error", "recovered"])


def _concept(rng: np.random.Generator) -> pd.DataFrame:
    """Return how far circles and other curves lie from the family of three circles."""
    family = Family([Signature.fit(circle(radius, 30, rng)) for radius in _RADII])
    shapes = {
        "circle": circle,
        "ellipse 1 : 1.05": lambda size, *rest: ellipse(size, 1.05 * size, *rest),
        "ellipse 1 : 2": lambda size, *rest: ellipse(size, 2 * size, *rest),
        "parabola": parabola,
    }
    records = []
    for name, shape in shapes.items():
        for size in np.arange(1.25, 10, 0.5):
            signature = Signature.fit(shape(size, 30, rng))
            records.append((name, size, family.distance(signature), family.contains(signature)))
    return pd.DataFrame(records, columns=["shape", "size", "distance", "accepted"])
