"""How many dimensions each concept's factors use, and where they lie in them."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from composcope.common.arrays import Floats
from composcope.common.results import Results
from composcope.concepts.design import concept_slices
from composcope.evaluation.sample import Sample
from composcope.evaluation.summary import metric_results, summarise
from composcope.evaluation.views import View, measured_rows
from composcope.geometry.additive import AdditiveFit
from composcope.geometry.rank import principal_components, rank95

_POINTS_SHOWN = 300


def measure_rank(sample: Sample, views: Sequence[View]) -> Results:
    names, splits = sample.space.names, [view.split for view in views]
    scores, spectra = [], []
    for view in views:
        ranks = dict.fromkeys(names, np.nan)
        spectrum = []
        for name, factors in zip(names, view.factors or [], strict=False):
            shares, _ = principal_components(factors)
            ranks[name] = rank95(shares)
            reached = np.cumsum(shares)[: len(factors) - 1]
            spectrum += [(name, index + 1, share) for index, share in enumerate(reached)]
        scores.append([("rank95", name, rank) for name, rank in ranks.items()])
        spectra.append(spectrum)
    keys = ["concept", "component"]
    tables = metric_results(splits, scores).tables
    tables["spectra"] = summarise(splits, spectra, keys, (0, 1))
    if views[0].fit and views[0].fit.identified:
        tables["components"] = _components(sample, views[0], views[0].fit)
    return Results(tables)


def _components(sample: Sample, view: View, fit: AdditiveFit) -> pd.DataFrame:
    """Factors and some measured images, in the first three components of each concept's factors."""
    rows = measured_rows(sample, view.split, view.held_out)[1]
    # Not evenly spaced: a stride would alias with the grid and show only some values.
    shown = np.sort(np.random.default_rng(0).permutation(rows)[:_POINTS_SHOWN])
    points = fit.in_span(sample.take(shown) - fit.intercept)
    space, records = sample.space, []
    blocks = zip(fit.factors_in_span(), concept_slices(space.sizes), strict=True)
    for concept, (factors, head) in enumerate(blocks):
        _, axes = principal_components(factors)
        present = np.flatnonzero(fit.present[head])
        for kind, codes, vectors in (
            ("factor", present, factors),
            ("image", sample.codes[shown, concept], points),
        ):
            coordinates = _first_three(vectors @ axes[:, : len(factors) - 1])
            records += [
                (space.names[concept], kind, space.values[concept][code], code, *position)
                for code, position in zip(codes, coordinates, strict=True)
            ]
    return pd.DataFrame(records, columns=["concept", "kind", "label", "code", "pc1", "pc2", "pc3"])


def _first_three(coordinates: Floats) -> Floats:
    return np.pad(coordinates, [(0, 0), (0, 3)])[:, :3]
