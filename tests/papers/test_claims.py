"""The checks of the papers' claims fail when they are given something wrong."""

import numpy as np
import pytest

from composcope.papers import algebra_claims, designs
from composcope.papers.signature_claims import theorem_2_1
from composcope.signatures import Signature


def failing(check):
    rows = check(np.random.default_rng(0))
    return [row.quantity for row in rows if not row.holds and "as printed" not in row.claim]


def test_lemma_3_3_notices_a_straight_line(monkeypatch):
    assert failing(algebra_claims.lemma_3_3) == []
    fit = Signature.fit
    monkeypatch.setattr(Signature, "fit", lambda points, **_: fit(points, 1, nullity=1))
    assert failing(algebra_claims.lemma_3_3)[0].startswith("of 4 points")


def test_corollary_a_1_notices_a_wrong_similarity(monkeypatch):
    assert failing(algebra_claims.corollary_a_1) == []
    similarity = Signature.similarity
    monkeypatch.setattr(Signature, "similarity", lambda *both: similarity(*both) ** 0.5)
    assert len(failing(algebra_claims.corollary_a_1)) == 4


def test_theorem_2_1_notices_a_score_that_grows_linearly(monkeypatch):
    assert failing(theorem_2_1) == []
    monkeypatch.setattr(Signature, "score", Signature.distance)
    assert failing(theorem_2_1)[0].startswith("growth")


@pytest.mark.parametrize(
    ("alpha", "dimension", "possible"), [(0.4, 5, True), (0.4, 4, False), (1, 8, False)]
)
def test_the_lower_bounds_are_zero_where_vectors_exist_and_never_beaten(alpha, dimension, possible):
    logits = designs.pattern(2, 3, alpha, 0.1)
    bound = max(
        designs.least_error_in(logits, dimension), designs.least_error_of_unit_vectors(alpha, 0.1)
    )
    assert (bound < 1e-9) == possible
    assert bound <= designs.realise(logits, dimension, np.random.default_rng(0))[1] + 1e-9
