"""Each readout and the field's metrics, against their definitions."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp
from sklearn.linear_model import LogisticRegression

from composcope.core.additive import AdditiveFit
from composcope.core.design import full_grid
from composcope.core.discriminants import noise_root
from composcope.core.probe import Probe
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.repair import baselines
from composcope.repair.linking import Link
from composcope.repair.methods import Training
from composcope.repair.readout import Joint
from composcope.repair.sweep import Outcome, TopCells
from planted import additive, entangled, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def training_on(points, labels):
    sample = Sample(points, *encode_labels(pd.DataFrame(labels))).compact
    return Training.of(sample, Link(sample, (0, 1)), np.ones(len(points), bool))


def outcome_of(scores, truth, seen, candidates):
    (top_cells,) = TopCells.of(lambda block: block, scores, seen, [~seen & candidates])
    return Outcome(top_cells, truth, seen[truth])


@pytest.mark.parametrize("candidates", [np.arange(24) < 20, np.ones(24, bool)])
def test_the_published_sweep_agrees_with_a_naive_loop(candidates):
    rng, seen, truth = np.random.default_rng(0), np.arange(24) < 12, np.arange(600) % 20
    scores = np.where(candidates, rng.normal(size=(600, 24)) + 2 * np.eye(24)[truth] + seen, -1e9)

    def right(bias):
        return (scores + bias * ~seen).argmax(axis=1) == truth

    leads = scores[:, seen].max(axis=1) - scores[np.arange(600), truth] - 1e-4
    turning = np.sort(leads[~seen[truth] & right(1000)])
    biases = [*turning[:: max(len(turning) // 20, 1)], 1000]
    old, new = (
        np.array([right(b)[side].mean() for b in biases]) for side in (seen[truth], ~seen[truth])
    )
    expected = {
        "best_seen": old.max(),
        "best_unseen": new.max(),
        "best_harmonic_mean": (2 * old * new / (old + new)).max(),
        "auc": np.trapezoid(old, new),
    }
    figures = outcome_of(scores, truth, seen, candidates).figures(np.ones((1, 600)), 1 * seen)
    assert {name: figures[name].item() for name in expected} == pytest.approx(expected)


@given(st.integers(0, 10**6))
def test_the_exact_curve_agrees_with_a_naive_loop(seed):
    rng, seen, truth = np.random.default_rng(seed), np.arange(6) < 4, np.arange(36) % 6
    scores = rng.normal(size=(36, 6)) + np.eye(6)[truth]
    outcome, curve = outcome_of(scores, truth, seen, True), []
    for bias in np.sort(np.r_[-99, outcome.top_cells.margin + 1e-9]):
        right = (scores + bias * ~seen).argmax(axis=1) == truth
        curve.append((right[seen[truth]].mean(), right[~seen[truth]].mean()))
    assert outcome.exact_area(np.ones((1, 36))).item() == pytest.approx(
        np.trapezoid(*np.array(curve).T)
    )


def test_the_geodesic_method_recovers_a_planted_decomposition():
    labels = grid(4, 4)
    tangents = np.pad(0.1 * additive(labels, 9), [(0, 0), (1, 0)])
    angles = np.linalg.norm(tangents, axis=1, keepdims=True)
    units = np.cos(angles) * np.eye(10)[0] + np.sin(angles) * tangents / angles
    scorer = baselines.geodesic(units, labels.to_numpy(), (4, 4))
    assert np.allclose(scorer(units), units @ units.T, atol=0.01)
    words = baselines.ideal_words(units, labels.to_numpy(), (4, 4))(units)
    means = [pd.DataFrame(units).groupby(labels[name]).transform("mean") for name in "ab"]
    assert np.ptp(words - units @ sum(means).T.to_numpy(), axis=1).max() < 1e-12


def test_crm_agrees_with_its_definition_in_torch():
    points, labels, split = entangled(12)
    points, codes = (
        0.3 * points[split == "train"] + np.random.default_rng(0).normal(size=(72, 16)),
        labels.to_numpy()[split == "train"],
    )
    cells, cell_of = np.unique(codes @ [4, 1], return_inverse=True)
    heads, free = (torch.zeros(shape, dtype=float, requires_grad=True) for shape in ((8, 16), 12))
    pairs = torch.tensor([*product(range(4), range(4, 8))])
    optimiser = torch.optim.LBFGS([heads, free], max_iter=2000, line_search_fn="strong_wolfe")

    def energies():
        return torch.tensor(points) @ heads[pairs].sum(dim=1).T

    def loss():
        optimiser.zero_grad()
        value = torch.nn.functional.cross_entropy(
            energies()[:, cells] + free, torch.tensor(cell_of)
        )
        value = value + 1e-4 * points.var(axis=0).mean() * (heads**2).sum() / 2
        value.backward()
        return value

    optimiser.step(loss)
    scores = energies().detach().numpy()
    denominators = logsumexp(scores[:, cells] + free.detach().numpy(), axis=1, keepdims=True)
    expected = scores - logsumexp(scores - denominators, axis=0)
    ours = next(training_on(points, codes).crm([1e-4])).scores(points - points.mean(axis=0))
    assert (ours.argmax(axis=1) == expected.argmax(axis=1)).mean() > 0.95


def test_ideal_words_counts_each_pair_once():
    points, labels, _ = entangled(3)
    again = np.r_[np.arange(48), np.tile(np.arange(3), 30)]
    plain, repeated = (
        baselines.ideal_words(points[rows], labels.to_numpy()[rows], (4, 4))(points)
        for rows in (slice(None), again)
    )
    assert np.allclose(plain, repeated)


@given(st.integers(0, 10**6))
def test_probabilities_and_best_cells_agree_with_a_naive_loop(seed):
    rng, sizes = np.random.default_rng(seed), (2, 3, 4)
    heads, points = (
        Probe(rng.normal(size=(9, 5)), rng.normal(size=9), sizes),
        rng.normal(size=(7, 5)),
    )
    joint, logits = Joint.of((0, 1, 2), full_grid(sizes), heads), heads.logits(points)
    scores = np.zeros((7, *sizes))
    for a, b, c in np.ndindex(sizes):
        scores[:, a, b, c] = logits[:, a] + logits[:, 2 + b] + logits[:, 5 + c]
    chances = np.exp(scores).sum(axis=(1, 3))
    assert np.allclose(joint.probabilities(points)[1], chances / chances.sum(axis=1, keepdims=True))
    assert np.allclose(joint.cell_scores((0, 2))(points), scores.max(axis=2).reshape(7, 8))


def test_the_gaussian_scores_a_pair_by_its_mahalanobis_distance():
    points, labels, split = entangled(12)
    training = training_on(points[split == "train"], labels[split == "train"])
    sample = training.sample
    fit = AdditiveFit(sample.total)
    gaps = (points - sample.reader.mean)[:, None] - fit.predict(grid(4, 4).to_numpy())
    distances = (np.linalg.solve(noise_root(fit, 16), gaps[..., None]) ** 2).sum(axis=(2, 3))
    scores = training.gaussians().joint.scores(points - sample.reader.mean)
    assert np.ptp(scores + distances / 2, axis=1).max() < 1e-6


def test_reweighted_is_scikit_learns_logistic_regression_with_weights():
    labels = grid(3, 3).loc[np.repeat(range(9), [80, 5, 9, 4, 60, 7, 12, 3, 90])]
    points = additive(labels, 6, noise=2)
    weights = 1 / labels.groupby(["a", "b"])["a"].transform("size").to_numpy()
    strength = 1 / (0.01 * points.var(axis=0).mean() * weights.sum())
    joint = next(training_on(points, labels).reweighted([0.01]))
    for name, ours in zip(labels, joint.probabilities(points - points.mean(axis=0)), strict=True):
        theirs = LogisticRegression(C=strength, tol=1e-8).fit(points, labels[name], weights)
        assert np.allclose(ours, theirs.predict_proba(points), atol=0.01)
