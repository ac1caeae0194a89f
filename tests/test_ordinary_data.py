"""Seeded mixtures of ordinary kinds of data, with the product beside scikit-learn's own methods.

A rule that mends one kind of data tends to harm a mixture that nobody thought of. Each seed draws a
design, a way of sampling, a form of the features and some blanks. The truth is always a sum.
"""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy.sparse import csr_array
from sklearn.decomposition import PCA
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from composcope import ConceptModel, audit
from composcope.analyses.twins import is_clear

pytestmark = pytest.mark.filterwarnings("ignore")
SEEDS = range(24)
DESIGNS = [(3, 3), (4, 3), (3, 3, 2), (2, 4, 3)]
FORMS = ["plain", "components", "mixed units", "counts", "sparse", "rounded"]
LINEAR_FORMS = {"plain", "components", "mixed units", "rounded"}
SAMPLINGS = ["independent", "copies", "groups within cells", "groups across cells"]


class Case:
    def __init__(self, seed, informative=True):
        self.rng = rng = np.random.default_rng([seed, informative])
        self.form = FORMS[seed % len(FORMS)]
        self.sampling = SAMPLINGS[seed // len(FORMS) % len(SAMPLINGS)]
        self.sizes = DESIGNS[rng.integers(len(DESIGNS))]
        self.dimension = int(rng.choice([12, 60, 240]))
        length = informative * rng.uniform(1.6, 2.6) / self.dimension**0.4
        self.factors = [length * rng.normal(size=(size, self.dimension)) for size in self.sizes]
        self.units = 10 ** rng.uniform(-2, 2, self.dimension)

        grid = np.array([*np.ndindex(self.sizes)])
        counts = np.ceil(rng.lognormal(np.log(200 / len(grid)), 0.4, len(grid))).astype(int)
        self.codes = np.repeat(grid, counts, axis=0)
        latent, self.groups = self.latent(self.codes), None
        if self.sampling in ("copies", "groups within cells"):
            source = np.repeat(np.arange(len(latent)), 2)
            jitter = 0.01 if self.sampling == "copies" else 0.4
            self.codes, latent = self.codes[source], latent[source]
            latent += jitter * rng.normal(size=latent.shape)
            self.groups = None if self.sampling == "copies" else source
        elif self.sampling == "groups across cells":
            self.groups = rng.integers(20, size=len(latent))
            latent += 0.4 * rng.normal(size=(20, self.dimension))[self.groups]
        self.components = PCA().fit(latent)
        self.points = self.features(latent)
        if self.sampling == "copies" and self.form == "counts":
            self.points[1::2] = self.points[::2]

        self.labels = pd.DataFrame(self.codes, columns=[*"abc"[: len(self.sizes)]])
        if rng.random() < 0.4:
            last = self.labels.columns[-1]
            self.labels[last] = self.labels[last].where(rng.random(len(latent)) < 0.7)

    def latent(self, codes):
        signal = sum(own[column] for own, column in zip(self.factors, codes.T, strict=True))
        return signal + self.rng.normal(size=signal.shape)

    def features(self, latent):
        return {
            "plain": lambda: latent,
            "components": lambda: self.components.transform(latent),
            "mixed units": lambda: (latent + 5) * self.units,
            "counts": lambda: self.rng.poisson(3 * np.exp(latent / 2)),
            "sparse": lambda: np.maximum(latent - 1, 0),
            "rounded": lambda: np.round(4 * latent).astype(np.int16),
        }[self.form]()

    @property
    def given(self):
        return csr_array(self.points) if self.form == "sparse" else self.points

    def fresh(self):
        codes = self.rng.integers(self.sizes, size=(600, len(self.sizes)))
        return self.features(self.latent(codes)), codes

    def plain_accuracy(self, train, fresh, truth):
        """Of the first concept, by the better of logistic regression with and without scaling."""
        probes = [
            make_pipeline(*steps, LogisticRegression(C=0.1, class_weight="balanced"))
            for steps in ([], [StandardScaler()])
        ]
        fits = (probe.fit(self.points[train], self.codes[train, 0]) for probe in probes)
        return max(fit.score(fresh, truth[:, 0]) for fit in fits)

    def audit(self):
        options = {"shuffles": 0, "repair": False, "experiments": [], "missing": "skip"}
        return audit(self.given, self.labels, "additive", groups=self.groups, **options)


@cache
def audited(seed):
    case = Case(seed)
    return case, case.audit()


@pytest.mark.parametrize("seed", SEEDS)
def test_the_score_on_seen_pairs_is_near_a_plain_probes_on_fresh_rows(seed):
    case, result = audited(seed)
    plain = case.plain_accuracy(slice(None), *case.fresh())
    ours = 1 / case.sizes[0] + (1 - 1 / case.sizes[0]) * result.value("pair_transfer_seen", "a")
    # Ours trains on a half or three quarters of the rows, and is the lowest entry of its concept.
    assert plain - 0.2 < ours < plain + 0.15


def test_sums_are_seldom_blamed():
    blamed = []
    for case, result in map(audited, SEEDS):
        if case.form in LINEAR_FORMS:
            excesses = result.tables["pairs"].query("metric == 'pair_transfer_excess'")
            blamed.append(any(map(is_clear, excesses["value"], excesses["low"])))
    # At the promised 5%, three or more of these 16 would happen once in 23 tries.
    assert len(blamed) == 16 and sum(blamed) <= 2


def test_noise_scores_as_noise():
    scores = [Case(seed, informative=False).audit().value("pair_transfer_seen") for seed in SEEDS]
    assert np.mean(scores) < 0.04 and max(scores) < 0.15


@pytest.mark.parametrize("seed", SEEDS)
def test_the_readout_keeps_up_with_a_plain_probe_and_is_as_sure_as_it_is_right(seed):
    case = Case(seed)
    train = (case.codes[:, 0] != case.codes[:, 1]) | (case.codes[:, 0] > 1)
    groups = None if case.groups is None else case.groups[train]
    model = ConceptModel().fit(
        case.given[train], case.labels[train], groups, missing="skip", targets=["a"]
    )
    fresh, truth = case.fresh()
    accuracy = (model.predict(fresh)["a"] == truth[:, 0]).mean()
    assert accuracy > case.plain_accuracy(train, fresh, truth) - 0.1
    assert model.predict_proba(fresh)["a"].max(axis=1).mean() == pytest.approx(accuracy, abs=0.2)
