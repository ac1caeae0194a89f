"""The gap between seen and new pairs is tested against that of an exact sum."""

import numpy as np
import pytest

from composcope import audit
from composcope.analyses.twins import additive_twins
from composcope.core.design import PairTable
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from planted import additive, grid, said

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def audited(points, labels, **options):
    return audit(
        points, labels, "additive", shuffles=0, experiments=[], **{"repair": False} | options
    )


def figures(result, metric):
    return result.tables["pairs"].query(f"metric == '{metric}'")


def with_interaction(points, labels, size, pair="ab", seed=1):
    table = np.random.default_rng(seed).normal(size=(9, 9, points.shape[1]))
    return points + size * table[labels[pair[0]], labels[pair[1]]]


def test_a_twin_has_the_planted_factors_and_noise_but_no_interaction():
    labels = grid(3, 3, repeats=60)
    clean = additive(labels, 200)
    points = clean + 8 * np.random.default_rng(1).normal(size=clean.shape)
    sample = Sample(points, *encode_labels(labels))
    table = PairTable.of(sample.codes, (3, 3), (0, 1))
    twins = additive_twins(sample, table, np.random.default_rng(0))
    rows, unit = np.arange(540), np.sqrt(points.var(axis=0).sum())
    mean = unit * np.mean([next(twins).reader.take(rows) for _ in range(1000)], axis=0)
    # The estimated factors are half as long again, in squares.
    assert mean.var(axis=0).sum() == pytest.approx(clean.var(axis=0).sum(), rel=0.15)
    assert (unit * next(twins).reader.take(rows) - mean).std() == pytest.approx(8, rel=0.02)


@pytest.mark.parametrize("counts", [[50] * 4, [700, 40, 12, 210]])
def test_noise_is_told_from_an_interaction(counts):
    labels = grid(2, 2).loc[np.repeat(range(4), counts)]
    sums = [additive(labels, 128, noise=5, seed=seed) for seed in range(6)]
    results = [audited(points, labels) for points in sums]
    assert np.mean([figures(each, "pair_transfer_gap")["value"].max() for each in results]) > 0.1
    assert sum("is the embedding's" in said(each) for each in results) <= 1
    broken = [audited(with_interaction(points, labels, 1), labels) for points in sums]
    assert sum("is the embedding's" in said(each) for each in broken) >= 5


def test_a_faint_concept_does_not_hide_a_break():
    labels = grid(4, 4, 2, repeats=12)
    points = with_interaction(additive(labels[["a", "b"]], 64, noise=1), labels, 1.2)
    points[:, 0] += 1.2 * labels["c"]
    result = audited(points, labels, repair=True)
    assert result.value("pair_transfer", "c") < min(result.value("pair_transfer", x) for x in "ab")
    for table in (
        result.tables["weakest_pairs"].query("chosen"),
        result.tables["benchmark"],
        result.tables["pair_examples"],
    ):
        assert {*table[["concept", "other"]].to_numpy().ravel()} == {"a", "b"}
    asked = audited(points, labels, repair=["a", "c"]).tables["benchmark"]
    assert {*asked[["concept", "other"]].to_numpy().ravel()} == {"a", "c"}


def test_without_two_encoded_concepts_nothing_is_repaired():
    labels = grid(3, 3, repeats=30)
    result = audited(additive(labels[["a"]], noise=0.5), labels, repair=True)
    assert "benchmark" not in result.tables
    assert not result.tables["weakest_pairs"]["chosen"].any()
