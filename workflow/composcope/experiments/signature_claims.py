"""Every checkable claim of the second paper."""

from composcope.common.results import Results
from composcope.experiments import algebra_claims, hierarchy_claims, manifold_claims
from composcope.experiments.claims import run_checks


def run(seed: int) -> Results:
    checks = [*manifold_claims.CHECKS, *algebra_claims.CHECKS, *hierarchy_claims.CHECKS]
    return Results({"signatures/claims": run_checks(checks, seed)})
