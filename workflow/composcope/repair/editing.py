"""Does a row with one factor replaced find the rows that have the intended labels?"""

import numpy as np
import pandas as pd

from composcope.core.arrays import Floats, Integers, Mask
from composcope.core.design import concept_slices, distinct_combinations
from composcope.core.results import Results, note
from composcope.core.sample import Sample
from composcope.core.uncertainty import Estimate, mean_of
from composcope.repair.readout import Readout

# A share among so many edits is good to 0.03.
_MOST_QUERIES = 300
_MOST_EXAMPLES = 6


def measure_editing(
    trained: Sample,
    readout: Readout,
    points: Floats,
    codes: Integers,
    groups: Integers | None,
    row_numbers: Integers,
    seed: int,
) -> Results:
    """Edit one concept of a held-out point, and search the held-out points of other groups.

    Only edits whose intended combination is among those are tried. The `readout` reads the
    `points`, which are in the units of the `trained` rows.
    """
    if len(points) < 2:
        return note("Editing is left out, as too few held-out rows have trained values")
    rng = np.random.default_rng([seed, 13])
    space = trained.space
    all_factors = trained.fit_factors().factors
    units = np.arange(len(points)) if groups is None else groups
    estimates: dict[tuple[str, str], Estimate] = {}
    examples = []
    for concept, head in enumerate(concept_slices(space.sizes)):
        queries, partners = _partners(codes, units, concept, rng)
        if not len(queries):
            continue
        name = space.names[concept]
        intended = codes[partners]
        predicted = readout.predict(points[queries])[:, concept]
        factors = all_factors[head]
        edited = points[queries] - factors[predicted] + factors[intended[:, concept]]

        barred = units[queries][:, None] == units
        nearest = {
            "edited": _nearest(edited, points, barred),
            "unedited": _nearest(points[queries], points, barred),
        }
        for metric, found in nearest.items():
            scores = np.full(len(points), np.nan)
            scores[queries] = (codes[found] == intended).all(axis=1)
            estimates[name, metric] = Estimate.of_mean(scores, units, strata=np.zeros_like(units))
        if concept < _MOST_EXAMPLES:
            wanted = space.values[concept][intended[0, concept]]
            for role, row in (("original", queries[0]), ("nearest", nearest["edited"][0])):
                as_intended = bool((codes[row] == intended[0]).all())
                examples.append((name, wanted, role, as_intended, int(row_numbers[row])))

    columns = ["concept", "label", "role", "as_intended", "row"]
    example_table = pd.DataFrame(examples, columns=columns)
    return Results({"editing": _table(estimates), "edit_examples": example_table})


def _table(estimates: dict[tuple[str, str], Estimate]) -> pd.DataFrame:
    """Return the mean over the concepts, and then each concept's rows."""
    overall = {}
    if estimates:
        for metric in ("edited", "unedited"):
            of_concepts = [estimate for key, estimate in estimates.items() if key[1] == metric]
            overall["", metric] = mean_of(of_concepts)
    records = [(*key, *estimate.row((0, 1))) for key, estimate in (overall | estimates).items()]
    return pd.DataFrame(records, columns=["concept", "metric", "value", "low", "high"])


def _partners(
    codes: Integers, units: Integers, concept: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Draw rows, each with a row of another group that differs from it in this concept alone."""
    rest = distinct_combinations(np.delete(codes, concept, axis=1))[1]
    found = []
    for query in rng.permutation(len(codes))[:_MOST_QUERIES]:
        fits = (rest == rest[query]) & (codes[:, concept] != codes[query, concept])
        options = np.flatnonzero(fits & (units != units[query]))
        if len(options):
            found.append((query, rng.choice(options)))
    queries, partners = np.array(found, dtype=np.intp).reshape(-1, 2).T
    return queries, partners


def _nearest(queries: Floats, points: Floats, barred: Mask) -> Integers:
    distances = np.einsum("ij,ij->i", points, points) - 2 * queries @ points.T
    return np.asarray(np.where(barred, np.inf, distances).argmin(axis=1))
