"""From a short arc to a circle, and from a few circles to the concept "circle"."""

import numpy as np
import pandas as pd

from composcope.common.results import Results
from composcope.experiments.shapes import arc, circle, ellipse, parabola
from composcope.signatures import Family, Signature

_RADII = (1, 2, 3)
_TRIALS = 50


def run(seed: int) -> Results:
    rng = np.random.default_rng(seed)
    return Results({"signatures/circles": _concept(rng), "arcs": _arcs(rng)})


def _arcs(rng: np.random.Generator) -> pd.DataFrame:
    """How far the rest of the unit circle lies from the curve fitted to 6 points of an arc."""
    whole, records = arc(np.linspace(0, 2 * np.pi, 60)), []
    for length in (0.03, 0.1, 0.3, 1.0, 3.0):
        for precision in ("float64", "float32"):
            draws = (arc(rng.uniform(0, length, 6)).astype(precision) for _ in range(_TRIALS))
            errors = np.array(
                [Signature.fit(points, nullity=1).distance(whole).max() for points in draws]
            )
            records.append((length, precision, np.median(errors), (errors < 1e-3).mean()))
    return pd.DataFrame(records, columns=["arc", "precision", "median_error", "recovered"])


def _concept(rng: np.random.Generator) -> pd.DataFrame:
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
