"""Every checkable claim of the first paper, with the tables behind its figures."""

import numpy as np
import pandas as pd

from composcope.common.results import Results
from composcope.experiments import designs, margins, packing


def run(seed: int) -> Results:
    rng = np.random.default_rng(seed)
    tables = {
        "descent": margins.descent(rng),
        "instability": margins.instability(),
        "boundaries": margins.boundaries(),
        "regions": packing.regions(rng),
        "packings": packing.example_points(),
        "designs": designs.design_table(),
        "shifted_factors": designs.shifted_factors(rng),
        "pattern_ranks": designs.pattern_ranks(),
    }
    claims = [
        *margins.claims(tables["descent"], tables["instability"]),
        *packing.claims(tables["regions"], tables["packings"], rng),
        *designs.recovery_claims(rng),
        *designs.pattern_claims(rng),
    ]
    return Results({"theory/claims": pd.DataFrame(claims), **tables})
