import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from composcope.analyses.geometry import principal_components, rank95
from composcope.core.additive import AdditiveFit, Moments, fit_points, probe_span
from composcope.core.design import design_rank, full_rank, one_hot
from composcope.core.uncertainty import Estimate
from planted import additive, grid, random_factors, summed

SIZES = (5, 4, 3)


@given(st.integers(0, 10**6), st.integers(12, 60))
def test_incomplete_grids_give_the_true_factors(seed, count):
    rng = np.random.default_rng(seed)
    factors = random_factors(grid(*SIZES), 7, rng)
    labels = grid(*SIZES).sample(count, random_state=seed)
    assume(design_rank(labels.to_numpy(), SIZES) == full_rank(SIZES))
    fit = fit_points(summed(labels, factors) + 3, labels.to_numpy(), SIZES)
    assert np.allclose(fit.factors, np.vstack(factors))
    assert np.allclose(fit.intercept, 3)


def test_moments_subtract_and_weights_stand_for_repeated_rows():
    codes = grid(*SIZES).to_numpy()
    points, weights = np.random.default_rng(0).normal(size=(60, 5)), np.arange(60) % 3 + 1
    repeated = Moments.of([(points.repeat(weights, 0), codes.repeat(weights, 0))], SIZES)
    repeated -= Moments.of([(points, codes, weights - 1.0)], SIZES)
    fit, design = AdditiveFit(repeated), one_hot(codes, SIZES).toarray()
    residuals = points - design @ np.linalg.lstsq(design, points)[0]
    assert np.allclose(fit.residual(), residuals.T @ residuals)
    assert np.allclose(fit.predict(codes), points - residuals)


def test_the_interval_of_a_plain_mean_is_students():
    scores = np.random.default_rng(0).normal(size=12)
    found = Estimate.of_mean(scores, np.arange(12), np.zeros(12, int)).row((None, None))
    assert found[1:] == pytest.approx(stats.ttest_1samp(scores, 0).confidence_interval())
    # Each unit twice is no more evidence.
    twice = Estimate.of_mean(scores.repeat(2), np.arange(12).repeat(2), np.zeros(24, int))
    assert twice.row((None, None)) == pytest.approx(found)


def test_a_perfect_score_is_as_unsure_as_its_small_cells_make_it():
    cell_of = np.repeat([0, 1], [10, 990])
    low = Estimate.of_mean(np.ones(1000), np.arange(1000), cell_of).row((0, 1))[1]
    assert low == pytest.approx(1 + np.log(0.05) * (1 / 10 + 1 / 990) / 4)


def test_every_r2_equals_a_naive_computation_in_any_blocks():
    labels = grid(*SIZES).sample(45, random_state=0)
    points, codes = additive(labels, noise=1.5) + 2, labels.to_numpy()
    heads = [np.random.default_rng(size).normal(size=(size, 24)) for size in SIZES]
    blocks = zip(np.array_split(points, 4), np.array_split(codes, 4), strict=True)
    fit = AdditiveFit(Moments.of(blocks, SIZES, probe_span(heads)))

    def r2(values):
        design = one_hot(codes, SIZES).toarray()
        residual = values - design @ np.linalg.lstsq(design, values)[0]
        return 1 - (residual**2).sum() / ((values - values.mean(axis=0)) ** 2).sum()

    projected = points @ np.linalg.pinv(np.vstack(heads)) @ np.vstack(heads)
    whitened = np.linalg.svd(projected - projected.mean(axis=0))[0][:, : sum(SIZES)]
    logits = points @ heads[0].T
    assert fit.r2_raw() == pytest.approx(r2(points))
    assert fit.r2_projected() == pytest.approx(r2(projected))
    assert fit.r2_whitened() == pytest.approx(r2(whitened))
    assert fit.r2_logit(heads[0]) == pytest.approx(r2(logits - logits.mean(axis=1, keepdims=True)))


@pytest.mark.parametrize(("variances", "rank"), [((96, 3, 1), 1), ((94, 5, 1), 2), ((1, 1, 1), 3)])
def test_rank95_of_a_planted_spectrum(variances, rank):
    rows = np.diag(np.sqrt(variances))
    assert rank95(principal_components(np.vstack([rows, -rows]))[0]) == rank


def test_the_interval_over_folds_is_students_widened_for_shared_training_rows():
    values = np.array([0.2, 0.5, 0.4, 0.9, 0.3])
    plain = stats.ttest_1samp(values, 0).confidence_interval()
    # Nadeau and Bengio: the variance is 1/5 + 1/4 of the folds', not 1/5.
    half = (plain.high - plain.low) / 2 * np.sqrt((1 / 5 + 1 / 4) / (1 / 5))
    found = Estimate.over_folds(values, 5).row((None, None))
    assert found == pytest.approx((0.46, 0.46 - half, 0.46 + half))
