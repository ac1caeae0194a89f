"""How well editing works: is the nearest real image to an edited embedding the intended one?"""

import numpy as np
import pandas as pd

from composcope.arrays import Floats, Integers, Mask
from composcope.concepts.design import concept_slices, distinct_combinations
from composcope.evaluation.rows import Rows
from composcope.evaluation.sample import Sample
from composcope.evaluation.uncertainty import Estimate, mean_of
from composcope.readouts.calibration import Calibrator
from composcope.results import Results

_MOST_QUERIES = 300
_MOST_EXAMPLES = 6


def measure_editing(sample: Sample, rows: Rows, trained: Mask, tested: Mask, seed: int) -> Results:
    """Fit on the `trained` rows. Edit one concept of a `tested` row, and search the tested rows of
    other groups. Only edits whose intended combination is among those are tried."""
    rng, names = np.random.default_rng([seed, 13]), sample.space.names
    training, gallery = np.flatnonzero(trained), np.flatnonzero(tested)
    if len(training) < 4 or len(gallery) < 2:
        return Results()
    model, seen = rows.gaussian(training)
    factors = [model.factors[own] for own in concept_slices(model.sizes)]
    readout = Calibrator(rows, training, range(len(names)), seed).readout()

    points, codes, units = rows.reduced[gallery], rows.codes[gallery], rows.units[gallery]
    estimates: dict[tuple[str, str], Estimate] = {}
    examples = []
    for concept, name in enumerate(names):
        queries, partners = _partners(codes, units, concept, seen[concept], rng)
        if not len(queries):
            continue
        now = readout.predict(points[queries])[:, concept]
        old, new = (
            np.searchsorted(seen[concept], each) for each in (now, codes[partners, concept])
        )
        edited = points[queries] - factors[concept][old] + factors[concept][new]
        nearest = {}
        for metric, vectors in (("edited", edited), ("unedited", points[queries])):
            nearest[metric] = _nearest(vectors, points, units[queries][:, None] == units)
            right = (codes[nearest[metric]] == codes[partners]).all(axis=1)
            deviations = np.bincount(units[queries], right - right.mean(), rows.unit_count) / len(
                right
            )
            freedom = len(np.unique(units[queries])) - 1
            estimates[name, metric] = Estimate(
                float(right.mean()), np.asarray(deviations), freedom, 3 / len(right)
            )
        if concept < _MOST_EXAMPLES:
            wanted = sample.space.values[concept][codes[partners[0], concept]]
            for role, row in (("original", queries[0]), ("nearest", nearest["edited"][0])):
                right = bool((codes[row] == codes[partners[0]]).all())
                examples.append((name, wanted, role, right, int(rows.numbers[gallery[row]])))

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
