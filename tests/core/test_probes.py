import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression

from composcope import AuditWarning, audit
from composcope.core import logistic
from composcope.core.adam import fit_adam
from composcope.core.design import concept_slices, one_hot
from composcope.core.discriminants import SHRINKAGES, fit_lda
from composcope.core.probe import PrincipalAxes
from planted import additive, grid

SIZES = (4, 3, 2)


def problem(dimension=20, noise=2.0):
    labels = grid(*SIZES, repeats=8).iloc[15:]
    points = additive(labels, dimension, noise) * np.geomspace(1, 0.02, dimension)
    return points - points.mean(axis=0), labels.to_numpy()


@pytest.mark.parametrize("dimension", [5, 20, 400])
def test_logistic_agrees_with_scikit_learn(dimension):
    points, codes = problem(dimension)
    probe = logistic.fit_logistic(points, codes, SIZES)
    strength = 1e-4 * points.var(axis=0).mean() * len(points)
    assert probe.unconverged == ()
    for rows, column, size in zip(concept_slices(SIZES), codes.T, SIZES, strict=True):
        # For two classes scikit-learn fits the difference of the rows, whose norm is twice theirs.
        theirs = LogisticRegression(
            C=(2 if size == 2 else 1) / strength, solver="newton-cg", tol=1e-10
        )
        theirs.fit(points, column)
        ours = probe.weights[rows] if size > 2 else np.diff(probe.weights[rows], axis=0)
        assert np.linalg.norm(ours - theirs.coef_) < 0.01 * np.linalg.norm(theirs.coef_)
        assert np.allclose(
            softmax(probe.logits(points)[:, rows], axis=1), theirs.predict_proba(points), atol=3e-3
        )


def test_logistic_reaches_the_optimum_when_its_preconditioner_only_samples_the_rows():
    labels = grid(4, 3, 2, repeats=200)
    points = additive(labels, 12, noise=0.5) * np.geomspace(1, 0.01, 12)
    points -= points.mean(axis=0)
    probe = logistic.fit_logistic(points, labels.to_numpy(), SIZES)
    strength = 1e-4 * points.var(axis=0).mean() * len(points)
    theirs = LogisticRegression(C=1 / strength, solver="newton-cg", tol=1e-10).fit(
        points, labels["a"]
    )
    assert np.linalg.norm(probe.heads[0] - theirs.coef_) < 0.005 * np.linalg.norm(theirs.coef_)


@pytest.mark.parametrize("seed", range(3))
def test_logistic_on_few_rows_gives_new_images_the_logits_of_the_optimum(seed):
    labels = grid(4, 3, 3, repeats=3)
    points = additive(labels, 300, noise=4, seed=seed) * np.geomspace(1, 1e-3, 300)
    new = np.arange(len(labels)) % 5 == 0
    points -= points[~new].mean(axis=0)
    codes = labels.to_numpy()[~new]
    probe = logistic.fit_logistic(points[~new], codes, (4, 3, 3))
    strength = 1e-4 * points[~new].var(axis=0).mean() * len(codes)
    assert probe.unconverged == ()
    for rows, column in zip(concept_slices((4, 3, 3)), codes.T, strict=True):
        theirs = LogisticRegression(C=1 / strength, solver="newton-cg", tol=1e-10)
        expected = theirs.fit(points[~new], column).decision_function(points[new])
        assert np.abs(np.diff(probe.logits(points[new])[:, rows] - expected)).max() < 0.02


def test_logistic_converges_on_tiny_separable_data():
    for seed in range(40):
        rng = np.random.default_rng(seed)
        size, dimension = rng.integers(2, 8), rng.integers(10, 500)
        codes = np.arange(size * rng.integers(2, 8)) % size
        points = rng.normal(size=(size, dimension))[codes]
        points += rng.choice([0, 0.01, 0.3]) * rng.normal(size=points.shape)
        probe = logistic.fit_logistic(points - points.mean(axis=0), codes[:, None], [size])
        assert probe.unconverged == (), seed


def test_lda_equals_the_textbook_formula_at_the_best_ridge():
    points, codes = problem()
    design = one_hot(codes, SIZES)
    probe = fit_lda(
        PrincipalAxes.from_rows(points), design.T @ points, design.sum(axis=0), SIZES, 20
    )
    count, dimension = points.shape
    for rows, column in zip(concept_slices(SIZES), codes.T, strict=True):
        targets = design.toarray()[:, rows]
        priors = targets.mean(axis=0)
        scaled = (targets - priors) / np.sqrt(priors)

        def generalised_error(ridge, scaled=scaled):
            gram = points.T @ points + count * ridge * np.eye(dimension)
            hat = points @ np.linalg.solve(gram, points.T)
            return ((scaled - hat @ scaled) ** 2).sum() / (count - 1 - np.trace(hat)) ** 2

        ridge = min(SHRINKAGES * points.var(axis=0).mean(), key=generalised_error)
        means = np.array([points[column == value].mean(axis=0) for value in range(len(priors))])
        within = (points - means[column]).T @ (points - means[column]) / count
        weights = np.linalg.solve(within + ridge * np.eye(dimension), means.T).T
        logits = points @ weights.T - (weights * means).sum(axis=1) / 2 + np.log(priors)
        assert np.allclose(softmax(probe.logits(points)[:, rows], axis=1), softmax(logits, axis=1))


def test_adam_follows_torch_step_by_step():
    points, codes = problem()
    points, codes = np.tile(points, (2, 1)), np.tile(codes, (2, 1))
    probe = fit_adam(points, codes, SIZES, np.random.default_rng(1), epochs=20)

    rng = np.random.default_rng(1)
    start = rng.uniform(-(20**-0.5), 20**-0.5, (sum(SIZES), 21))
    parameters = torch.tensor(start, requires_grad=True)
    optimiser = torch.optim.Adam([parameters], lr=1e-2)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 20)
    for _ in range(20):
        for rows in torch.tensor(rng.permutation(len(points))).split(256):
            logits = torch.tensor(points)[rows] @ parameters[:, :-1].T + parameters[:, -1]
            heads = zip(logits.split(SIZES, dim=1), torch.tensor(codes)[rows].T, strict=True)
            optimiser.zero_grad()
            sum(torch.nn.functional.cross_entropy(*head) for head in heads).backward()
            optimiser.step()
        schedule.step()
    assert np.allclose(probe.weights, parameters[:, :-1].detach(), atol=1e-4)


def test_a_probe_that_did_not_converge_says_so(monkeypatch):
    monkeypatch.setattr(logistic, "MAX_ITERATIONS", 2)
    labels = grid(4, 4, 4)
    with pytest.warns(AuditWarning, match="'a', 'b', 'c' did not converge"):
        audit(additive(labels, noise=1), labels, shuffles=0, supports=[])
