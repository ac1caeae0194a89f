"""Against the papers' formulas in plain loops, and against other libraries."""

from itertools import combinations, permutations, product

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression

from composcope import audit
from composcope.analyses.accuracy import measure_accuracy
from composcope.analyses.geometry import (
    measure_factorization,
    measure_orthogonality,
    measure_rank,
    view_trials,
)
from composcope.analyses.pairs import measure_pairs
from composcope.core.probe import Probe, Protocol, Trial
from composcope.core.results import combine
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.splits import Split
from composcope.core.training import plan_splits, train
from planted import additive, grid


def paper_scores(sample, split, probe):
    trials = [Trial(split, probe)]
    views = view_trials(sample, trials, "paper")
    geometry = [
        each(sample, views) for each in (measure_factorization, measure_orthogonality, measure_rank)
    ]
    tables = combine([measure_accuracy(sample, trials), *geometry]).tables
    cosines = {
        "_vs_".join(sorted(pair)): value
        for *pair, value in tables["cosines"][["concept", "other", "value"]].to_numpy()
    }
    return tables["metrics"].set_index(["metric", "concept"])["value"].sort_index(), cosines


def test_paper_scoring_matches_the_papers_formulas_in_plain_loops():
    labels, rng = grid(4, 3, 5), np.random.default_rng(0)
    points = np.tanh(additive(labels, 20, noise=0.5)) + 3
    sample, held_out = Sample(points, *encode_labels(labels)), np.arange(60) % 7 == 0
    heads = [
        pd.DataFrame(points - 3).groupby(column).mean().to_numpy() + rng.normal(size=(n, 20)) / 2
        for (_, column), n in zip(labels.items(), (4, 3, 5), strict=True)
    ]
    weights = np.vstack(heads)
    probe = Probe(weights, -3 * weights.sum(axis=1), (4, 3, 5))
    scores, cosines = paper_scores(sample, Split(sample.combinations, held_out), probe)

    def factors(vectors):  # The paper averages, which is right on a full grid.
        centred = pd.DataFrame(vectors - vectors.mean(axis=0))
        return [centred.groupby(labels[name]).mean().to_numpy() for name in labels]

    def mean_cosine(pairs):
        return np.mean([abs(u @ v) / np.linalg.norm(u) / np.linalg.norm(v) for u, v in pairs])

    projected = points @ np.linalg.pinv(weights) @ weights
    whitened = PCA(12, whiten=True).fit_transform(projected)
    rebuilt = sum(
        block[labels[name]] for name, block in zip(labels, factors(whitened), strict=True)
    )
    blocks = factors(projected)
    expected = {
        ("r2_whitened", ""): 1 - ((whitened - rebuilt) ** 2).sum() / (whitened**2).sum(),
        ("cosine_within", ""): mean_cosine(p for block in blocks for p in combinations(block, 2)),
        ("cosine_across", ""): mean_cosine(
            p for two in combinations(blocks, 2) for p in product(*two)
        ),
    }
    for name, head, block in zip(labels, heads, blocks, strict=True):
        right = ((points - 3) @ head.T).argmax(axis=1) == labels[name]
        expected["accuracy", name] = right[held_out].mean()
        expected["rank95", name] = PCA(0.95).fit(block).n_components_
    assert 0.3 < expected["r2_whitened", ""] < 0.9
    assert {key: scores[key] for key in expected} == pytest.approx(expected)
    assert cosines["a_vs_c"] == pytest.approx(mean_cosine(product(blocks[0], blocks[2])))


def bent(sizes, repeats=1):
    """Sums that a nonlinearity has spoilt a little."""
    labels = grid(*sizes, repeats=repeats)
    points = np.tanh(additive(labels, 20, noise=0.8))
    return points, labels.to_numpy(), Sample(points, *encode_labels(labels))


def design_of(codes):
    return np.hstack([np.eye(column.max() + 1)[column] for column in codes.T])


def unexplained(design, points):
    return points - design @ np.linalg.lstsq(design, points)[0]


def test_our_adam_lands_where_torchs_does():
    (points, codes, sample), sizes = bent((4, 3, 5, 4)), (4, 3, 5, 4)
    split = Split(sample.combinations, np.arange(240) % 7 == 0)
    torch.manual_seed(0)
    layer = torch.nn.Linear(20, 16)
    optimiser = torch.optim.Adam(layer.parameters(), 0.01)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, 500)
    x, y = torch.tensor(points[~split.held_out]).float(), torch.tensor(codes[~split.held_out])
    for _ in range(500):  # All rows fit in one batch.
        optimiser.zero_grad()
        sum(map(torch.nn.functional.cross_entropy, layer(x).split(sizes, dim=1), y.T)).backward()
        optimiser.step(), schedule.step()
    theirs = Probe(*(each.detach().double().numpy() for each in layer.parameters()), sizes)
    found = [
        paper_scores(sample, split, p)[0] for p in (train(sample, "adam", ~split.held_out), theirs)
    ]
    for metric in ("cosine_within", "cosine_across", "accuracy"):
        assert found[0][metric, ""] == pytest.approx(found[1][metric, ""], abs=0.03)


def test_held_out_scoring_matches_scikit_learn_in_a_plain_loop():
    points, codes, sample = bent((4, 3, 5, 4))
    found = []
    for split in plan_splits(sample, Protocol(shuffles=0)):
        test, rows = split.held_out, ~split.held_out
        strength = 1 / (rows.sum() * 1e-4 * points[rows].var(axis=0).mean())
        fits = [
            LogisticRegression(C=strength, tol=1e-9, max_iter=5000).fit(points[rows], column)
            for column in codes[rows].T
        ]
        design, count = design_of(codes)[test], test.sum()

        def r2(values, design=design, count=count):
            left = (unexplained(design, values) ** 2).sum() / (count * values.var(axis=0).sum())
            return 1 - left * (count - 1) / (count - np.linalg.matrix_rank(design))

        logits = [points[test] @ fit.coef_.T for fit in fits]
        right = [fit.score(points[test], y) for fit, y in zip(fits, codes[test].T, strict=True)]
        whitened = PCA(12, whiten=True).fit_transform(np.hstack(logits))
        found.append([r2(whitened), np.mean([*map(r2, logits)]), np.mean(right)])
    result = audit(points, codes, shuffles=0, experiments=[], repair=False)
    measured = [result.value(metric) for metric in ("r2_whitened", "r2_logit", "accuracy")]
    assert measured == pytest.approx(np.mean(found, axis=0), abs=0.002)


def additive_answers(points, codes, rows, concept):
    """Linear discriminant analysis as docs/methods.md defines it."""
    design, (_, dimension) = design_of(codes)[rows], points.shape
    parts = np.split(
        np.linalg.lstsq(design, points[rows])[0], np.cumsum(codes.max(axis=0) + 1)[:-1]
    )
    centre, factors = sum(p.mean(axis=0) for p in parts), [p - p.mean(axis=0) for p in parts]
    rest, freedom = unexplained(design, points[rows]), rows.sum() - np.linalg.matrix_rank(design)
    noise = rest.T @ rest / freedom
    level, square = np.trace(noise) / dimension, (noise**2).mean()
    share = min((square + level**2) / (freedom + 1) / (square - level**2 / dimension), 1)
    noise = (1 - share) * noise + share * level * np.eye(dimension)
    noise += sum(u.T @ u / len(u) for other, u in enumerate(factors) if other != concept)
    gaps = points[:, None] - centre - factors[concept]
    return np.vecdot(gaps @ np.linalg.inv(noise), gaps).argmin(axis=1)


def test_the_verdict_matches_its_definitions_in_plain_loops():
    _, codes, _ = bent((3, 4, 2), repeats=10)
    rng, (a, b, _) = np.random.default_rng(0), codes.T
    points = design_of(codes) @ rng.normal(size=(9, 12)) + rng.normal(size=(3, 4, 12))[a, b]
    points += rng.normal(size=points.shape)
    table = measure_pairs(Sample(points, *encode_labels(codes)), 0, quick=True).tables["pairs"]
    found = table.query("concept == '0' and other == '1'").set_index("metric")["value"]

    recalls = []
    for partners in permutations(range(4), 3):
        held = np.take(partners, a) == b
        recalls.append((additive_answers(points, codes, ~held, 0) == a)[held].mean())
    assert found["pair_transfer"] == pytest.approx((np.mean(recalls) - 1 / 3) / (2 / 3))

    cells, rest = grid(3, 4).to_numpy(), unexplained(design_of(codes[:, 2:]), points)
    means = pd.DataFrame(rest).groupby([a, b]).mean().to_numpy()
    both, alone = (
        (unexplained(design_of(each), means) ** 2).sum() for each in (cells, cells[:, 1:])
    )
    noise = ((rest - means[4 * a + b]) ** 2).sum() / (240 - 12) / 20
    main = (alone - both - 2 * both / 6) / (12 - 4)
    assert found["parallelism"] == pytest.approx(main / (main + both / 6 - noise), abs=1e-5)
