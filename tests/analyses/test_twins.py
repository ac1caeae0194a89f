"""The gap between seen and new pairs is tested against that of an exact sum."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from composcope import audit
from composcope.analyses.twin_rows import TwinMaker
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


def fit_and_residuals(points, codes):
    design = np.hstack([np.eye(column.max() + 1)[column] for column in codes.T])
    fitted = design @ np.linalg.lstsq(design, points - points.mean(axis=0))[0]
    return fitted, points - points.mean(axis=0) - fitted


def twins_of(points, labels, groups=None):
    """With the data in the twins' own axes, and their codes."""
    sample = Sample(points, *encode_labels(labels), groups=groups).canonical
    own = sample.residuals.fit.predict(sample.codes) + sample.residuals.matrix
    maker = TwinMaker(sample, np.random.default_rng(0))
    return own, sample.codes, lambda: maker.draw().reader.take(np.arange(len(points)))


@given(st.integers(0, 10**6))
def test_a_twin_keeps_the_fit_and_the_scatter_exactly(seed):
    rng = np.random.default_rng(seed)
    labels = pd.DataFrame(rng.integers([3, 4, 2], size=(60, 3)), columns=[*"abc"])
    own, codes, draw = twins_of(rng.normal(size=(60, 5)), labels)
    fitted, residuals = fit_and_residuals(own, codes)
    twin_fitted, twin_residuals = fit_and_residuals(draw(), codes)
    assert np.allclose(twin_fitted, fitted, atol=1e-5)
    assert np.allclose(twin_residuals.T @ twin_residuals, residuals.T @ residuals, atol=1e-4)
    assert not np.allclose(twin_residuals, residuals, atol=0.1)


def test_twins_average_to_the_additive_fit_and_keep_the_differences_within_a_group():
    labels, groups = grid(3, 3, repeats=20), np.arange(180) // 4
    own, codes, draw = twins_of(
        with_interaction(additive(labels, noise=1), labels, 2), labels, groups
    )
    twins = np.array([draw() for _ in range(300)])

    def within_groups(points):
        return points - pd.DataFrame(points).groupby(groups).transform("mean").to_numpy()

    assert np.allclose(within_groups(twins[0]), within_groups(own), atol=1e-5)
    fitted, residuals = fit_and_residuals(own, codes)
    left = twins.mean(axis=0) - fitted - within_groups(own)
    assert left.std() < 0.1 * residuals.std()


def test_exact_sums_with_few_rows_in_many_dimensions_have_their_twins_gap():
    labels = grid(6, 6, repeats=5)
    results = [audited(additive(labels, 1024, noise=6.5, seed=seed), labels) for seed in range(5)]
    assert np.mean([figures(each, "pair_transfer_gap")["value"].mean() for each in results]) > 0.08
    excesses = pd.concat(figures(each, "pair_transfer_excess") for each in results)
    assert abs(excesses["value"].mean()) < 0.03


@pytest.mark.parametrize("counts", [[50] * 4, [700, 40, 12, 210]])
def test_noise_is_told_from_an_interaction(counts):
    labels = grid(2, 2).loc[np.repeat(range(4), counts)]
    sums = [additive(labels, 128, noise=5, seed=seed) for seed in range(6)]
    results = [audited(points, labels) for points in sums]
    assert np.mean([figures(each, "pair_transfer_gap")["value"].max() for each in results]) > 0.1
    assert sum("It breaks on" in said(each) for each in results) <= 1
    broken = [audited(with_interaction(points, labels, 1), labels) for points in sums]
    assert sum("It breaks on" in said(each) for each in broken) >= 5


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
