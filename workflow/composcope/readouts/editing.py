"""How well editing works: is the nearest real image to an edited embedding the intended one?"""

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices, distinct_combinations
from composcope.evaluation.folds import Fold
from composcope.evaluation.sample import Sample
from composcope.evaluation.training import raw_points
from composcope.evaluation.uncertainty import Estimate, mean_of
from composcope.geometry.additive import AdditiveFit
from composcope.readouts.calibration import Calibrator
from composcope.results import Results, note

_MOST_QUERIES = 300
_MOST_EXAMPLES = 6


def measure_editing(sample: Sample, fold: Fold, row_numbers: Integers, seed: int) -> Results:
    """Fit on the training rows. Edit one concept of a test row, and search the test rows of other
    groups. Only edits whose intended combination is among those are tried."""
    rng, names = np.random.default_rng([seed, 13]), sample.space.names
    training, gallery = np.flatnonzero(fold.train), np.flatnonzero(fold.test)
    if len(training) < 4 or len(gallery) < 2:
        return note("Editing is left out, as there are too few images to hold any out")
    fit, heads = AdditiveFit(sample.moments(fold.train)), concept_slices(sample.space.sizes)
    readout = Calibrator(sample, training, range(len(names)), seed).readout()

    points, codes, units = raw_points(sample, gallery), sample.codes[gallery], sample.units[gallery]
    estimates: dict[tuple[str, str], Estimate] = {}
    examples = []
    for concept, name in enumerate(names):
        known = np.flatnonzero(fit.present[heads[concept]])
        queries, partners = _partners(codes, units, concept, known, rng)
        if not len(queries):
            continue
        now = readout.predict(points[queries])[:, concept]
        factors = fit.factors[heads[concept]]
        edited = points[queries] - factors[now] + factors[codes[partners, concept]]
        nearest = {}
        for metric, vectors in (("edited", edited), ("unedited", points[queries])):
            nearest[metric] = _nearest(vectors, points, units[queries][:, None] == units)
            right = (codes[nearest[metric]] == codes[partners]).all(axis=1)
            scores = np.full(len(gallery), np.nan)
            scores[queries] = right
            estimates[name, metric] = Estimate.of_mean(scores, units, np.zeros_like(units))
        if concept < _MOST_EXAMPLES:
            wanted = sample.space.values[concept][codes[partners[0], concept]]
            for role, row in (("original", queries[0]), ("nearest", nearest["edited"][0])):
                right = bool((codes[row] == codes[partners[0]]).all())
                examples.append((name, wanted, role, right, int(row_numbers[gallery[row]])))

    overall = {
        ("", metric): mean_of([each for (_, own), each in estimates.items() if own == metric])
        for metric in ("edited", "unedited")
        if estimates
    }
    records = [(*key, *each.row((0, 1))) for key, each in (overall | estimates).items()]
    return Results(
        {
            "editing": pd.DataFrame(records, columns=["concept", "metric", "value", "low", "high"]),
            "edit_examples": pd.DataFrame(
                examples, columns=["concept", "label", "role", "as_intended", "row"]
            ),
        }
    )


def _partners(
    codes: Integers, units: Integers, concept: int, known: Integers, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Random rows, each with a row of another group that differs from it in this concept alone."""
    rest = distinct_combinations(np.delete(codes, concept, axis=1))[1]
    usable = np.isin(codes[:, concept], known)
    found = []
    for query in rng.permutation(len(codes))[:_MOST_QUERIES]:
        fits = usable & (rest == rest[query]) & (codes[:, concept] != codes[query, concept])
        if len(options := np.flatnonzero(fits & (units != units[query]))):
            found.append((query, rng.choice(options)))
    queries, partners = np.array(found, dtype=np.intp).reshape(-1, 2).T
    return queries, partners


def _nearest(queries: Floats, points: Floats, barred: Mask) -> Integers:
    distances = np.einsum("ij,ij->i", points, points) - 2 * queries @ points.T
    return np.asarray(np.where(barred, np.inf, distances).argmin(axis=1))
