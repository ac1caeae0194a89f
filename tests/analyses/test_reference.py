"""Against the first paper: its formulas in plain loops, and its own code's figures for real
embeddings that are kept outside the project."""

import json
from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from sklearn.decomposition import PCA

from composcope import audit
from composcope.analyses.accuracy import measure_accuracy
from composcope.analyses.geometry import (
    measure_factorization,
    measure_orthogonality,
    measure_rank,
    view_trials,
)
from composcope.analyses.pairs import measure_pairs
from composcope.core.probe import Probe, Trial
from composcope.core.results import combine
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.splits import Split
from composcope.core.training import train
from planted import additive, grid
from workflows import ROOT

FOLDER = ROOT.parent / "shared" / "reference"


def load(name):
    if not FOLDER.is_dir():
        pytest.skip("no reference embeddings beside the clone")
    stored = np.load(FOLDER / f"{name}.npz")
    labels = dict(zip(stored["concepts"], stored["labels"].T, strict=True))
    sample = Sample(stored["embeddings"], *encode_labels(labels))
    held_out = np.isin(np.arange(sample.count), sample.combination_of[stored["held_out_rows"]])
    return stored, labels, sample, Split(sample.combinations, held_out)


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
    scores, _ = paper_scores(sample, Split(sample.combinations, held_out), probe)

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


@pytest.mark.parametrize("name", ["dinov2-s", "random-b32"])
def test_paper_scoring_matches_the_authors_with_their_weights(name):
    stored, labels, sample, split = load(name)
    weights = np.vstack([stored[f"weights_{concept}"] for concept in labels]).astype(float)
    bias = np.concatenate([stored[f"bias_{concept}"] for concept in labels]).astype(float)
    scores, cosines = paper_scores(sample, split, Probe(weights, bias, sample.space.sizes))
    expected = json.loads((FOLDER / f"{name}.json").read_text())
    assert cosines == pytest.approx(expected.pop("cosine"), abs=0.005)
    for metric, values in expected.items():
        for concept, value in (values if isinstance(values, dict) else {"": values}).items():
            assert scores[metric, concept] == pytest.approx(value, abs=0.005)


@pytest.mark.parametrize(
    ("name", "known"),
    [("dinov2-s", (0.585, 0.486, 0.099, 0.999)), ("random-b32", (0.207, 0.538, 0.181, 0.622))],
)
def test_our_adam_lands_near_the_authors(name, known):
    _, _, sample, split = load(name)
    probe = train(sample, "adam", ~split.held_out[sample.combination_of])
    scores, _ = paper_scores(sample, split, probe)
    metrics = ("r2_whitened", "cosine_within", "cosine_across", "accuracy")
    assert [scores[metric, ""] for metric in metrics] == pytest.approx(known, abs=0.03)


@pytest.mark.parametrize(
    ("name", "known"), [("dinov2-s", (0.80, 0.93, 1.00)), ("random-b32", (0.40, 0.57, 0.78))]
)
@pytest.mark.slow
def test_logistic_lands_on_the_known_figures(name, known):
    stored, labels, _, _ = load(name)
    result = audit(stored["embeddings"], labels, shuffles=0, supports=[], repair=False)
    measured = [result.value(metric) for metric in ("r2_whitened", "r2_logit", "accuracy")]
    assert measured == pytest.approx(known, abs=0.03)


@pytest.mark.parametrize(
    ("name", "cut", "known"),
    [
        ("dinov2-s", None, (0.68, 0.58)),
        ("dinov2-s", "rows", (0.66, 0.61)),
        ("dinov2-s", "components", (0.18, 0.33)),
        ("random-b32", None, (0.38, 0.21)),
    ],
)
def test_the_verdict_lands_on_the_known_figures(name, cut, known):
    stored, labels, _, _ = load(name)
    points, (space, codes) = stored["embeddings"], encode_labels(labels)
    if cut == "rows":
        rows = np.random.default_rng(0).permutation(len(points))[:600]
        points, codes = points[rows], codes[rows]
    elif cut == "components":
        points = np.linalg.svd(points - points.mean(axis=0), full_matrices=False)[0][:, :2]
    metrics = measure_pairs(Sample(points, space, codes), 0, quick=True).tables["metrics"]
    values = metrics.query("concept == ''").set_index("metric")["value"]
    tolerance = 0.05 if cut == "rows" else 0.02
    assert values[["pair_transfer", "parallelism"]].tolist() == pytest.approx(known, abs=tolerance)
