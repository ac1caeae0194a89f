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
    """Edit one concept of a held-out row, and search the held-out rows of other groups. Only edits
    whose intended combination is among those are tried."""
    if len(points) < 2:
        return note("Editing is left out, as too few held-out rows have trained values")
    rng, space = np.random.default_rng([seed, 13]), trained.space
    names, heads, fit = space.names, concept_slices(space.sizes), trained.fit_factors()
    units = np.arange(len(points)) if groups is None else groups
    estimates: dict[tuple[str, str], Estimate] = {}
    examples = []
    for concept, name in enumerate(names):
        queries, partners = _partners(codes, units, concept, rng)
        if not len(queries):
            continue
        now = readout.predict(points[queries])[:, concept]
        factors = fit.factors[heads[concept]]
        edited = points[queries] - factors[now] + factors[codes[partners, concept]]
        nearest = {}
        for metric, vectors in (("edited", edited), ("unedited", points[queries])):
            barred = units[queries][:, None] == units
            nearest[metric] = _nearest(vectors, points, barred)
            right = (codes[nearest[metric]] == codes[partners]).all(axis=1)
            scores = np.full(len(points), np.nan)
            scores[queries] = right
            estimates[name, metric] = Estimate.of_mean(scores, units, np.zeros_like(units))
        if concept < _MOST_EXAMPLES:
            wanted = space.values[concept][codes[partners[0], concept]]
            for role, row in (("original", queries[0]), ("nearest", nearest["edited"][0])):
                right = bool((codes[row] == codes[partners[0]]).all())
                examples.append((name, wanted, role, right, int(row_numbers[row])))

    overall = {
        ("", metric): mean_of(
            [estimate for (_, own), estimate in estimates.items() if own == metric]
        )
        for metric in ("edited", "unedited")
        if estimates
    }
    records = [(*key, *estimate.row((0, 1))) for key, estimate in (overall | estimates).items()]
    return Results(
        {
            "editing": pd.DataFrame(records, columns=["concept", "metric", "value", "low", "high"]),
            "edit_examples": pd.DataFrame(
                examples, columns=["concept", "label", "role", "as_intended", "row"]
            ),
        }
    )


def _partners(
    codes: Integers, units: Integers, concept: int, rng: np.random.Generator
) -> tuple[Integers, Integers]:
    """Random rows, each with a row of another group that differs from it in this concept alone."""
    rest = distinct_combinations(np.delete(codes, concept, axis=1))[1]
    found = []
    for query in rng.permutation(len(codes))[:_MOST_QUERIES]:
        fits = (rest == rest[query]) & (codes[:, concept] != codes[query, concept])
        if len(options := np.flatnonzero(fits & (units != units[query]))):
            found.append((query, rng.choice(options)))
    queries, partners = np.array(found, dtype=np.intp).reshape(-1, 2).T
    return queries, partners


def _nearest(queries: Floats, points: Floats, barred: Mask) -> Integers:
    distances = np.einsum("ij,ij->i", points, points) - 2 * queries @ points.T
    return np.asarray(np.where(barred, np.inf, distances).argmin(axis=1))
