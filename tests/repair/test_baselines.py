"""Each readout and the field's metrics, against their definitions."""

from functools import partial
from itertools import product

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import logsumexp

from composcope.core.additive import AdditiveFit
from composcope.core.design import full_grid
from composcope.core.discriminants import noise_root
from composcope.core.probe import Probe, Spread
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.repair import baselines, tuning
from composcope.repair.benchmark import Outcome, TopCells
from composcope.repair.linking import Link
from composcope.repair.readout import Joint
from planted import additive, entangled, grid

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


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
    ours = next(
        baselines.crm(
            points,
            codes,
            partial(Joint.of, (0, 1), full_grid((4, 4))),
            (4, 4),
            16,
            Spread.from_rows(points),
            [1e-4],
        )
    ).scores(points)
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
    assert np.allclose(joint.maxima((0, 2))(points), scores.max(axis=2).reshape(7, 8))


def test_the_gaussian_scores_a_pair_by_its_mahalanobis_distance():
    points, labels, split = entangled(12)
    sample = Sample(points[split == "train"], *encode_labels(labels[split == "train"]))
    training = tuning.Training.of(sample, Link(sample, (0, 1)), np.ones(72, bool))
    fit = AdditiveFit(sample.total)
    gaps = (points - sample.reader.mean)[:, None] - fit.predict(grid(4, 4).to_numpy())
    distances = (np.linalg.solve(noise_root(fit, 16), gaps[..., None]) ** 2).sum(axis=(2, 3))
    scores = training.from_sums()[1].scores(points - sample.reader.mean)
    assert np.ptp(scores + distances / 2, axis=1).max() < 1e-6
