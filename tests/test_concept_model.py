"""`ConceptModel`."""

import h5py
import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import KFold, cross_val_score

from composcope import ConceptModel, audit, cli
from planted import additive, entangled, grid
from workflows import ROOT, Project

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
STORED = [ROOT / f"tests/stored/format-{n}/concept-model.h5" for n in (1, 2)]
CODES = grid(4, 3, 3, repeats=2)
LABELS = CODES.assign(a=np.array(["red", "blue", "none", "007"])[CODES["a"]], c=CODES["c"] / 2)
POINTS = additive(CODES) + 5
SEEN = ((CODES["a"] - CODES["b"]) % 4 != 0).to_numpy()


@pytest.fixture(scope="module")
def model():
    return ConceptModel().fit(POINTS[SEEN], LABELS[SEEN])


def test_additive_data_is_read_composed_and_edited_exactly(model):
    pd.testing.assert_frame_equal(model.predict(POINTS), LABELS)
    assert np.allclose(model.compose(LABELS), POINTS)
    assert np.allclose(model.compose({"a": "red", "b": 0, "c": 0}), POINTS[0])
    assert np.allclose(model.compose({"b": 2}), POINTS[CODES["b"] == 2].mean(axis=0))
    assert np.allclose(
        model.factors_["a"].loc["none"], POINTS[CODES["a"] == 2].mean(axis=0) - model.mean_
    )
    assert np.allclose(model.edit(POINTS, {"a": "blue"}), model.compose(LABELS.assign(a="blue")))
    assert np.allclose(model.edit(POINTS, LABELS[::-1]), POINTS[::-1])


def test_forty_concepts_need_no_grid():
    rng = np.random.default_rng(0)
    codes = rng.integers(2, size=(400, 40))
    codes[:300, 1] &= codes[:300, 0]
    points = codes @ rng.normal(size=(40, 64))
    fitted = ConceptModel().fit(points[:300], codes[:300])
    assert np.array_equal(fitted.predict(points[300:]), codes[300:])
    assert list(fitted.factors_) == [*range(40)]


def test_erasing_leaves_chance_and_spares_the_other_concepts():
    labels = grid(3, 4, 3, repeats=150).sample(frac=1, random_state=0)
    points = additive(labels, 48, noise=1.5)
    erased = ConceptModel().fit(points[:3400], labels[:3400]).erase(points, "a")

    def accuracy(features, concept):
        probe = LogisticRegression().fit(features[:3400], labels[concept][:3400])
        return probe.score(features[3400:], labels[concept][3400:])

    assert accuracy(points, "a") > 0.95
    assert accuracy(erased, "a") == pytest.approx(1 / 3, abs=0.03)
    assert all(accuracy(erased, each) > accuracy(points, each) - 0.01 for each in "bc")

    centred = points[:3400] - points[:3400].mean(axis=0)
    variances, axes = np.linalg.eigh(centred.T @ centred)
    whitening = axes / np.sqrt(variances) @ axes.T
    crossed = whitening @ centred.T @ np.eye(3)[labels["a"][:3400]]
    removal = np.linalg.inv(whitening) @ crossed @ np.linalg.pinv(crossed, 1e-9) @ whitening
    assert np.allclose(erased[:3400], points[:3400] - centred @ removal.T, atol=1e-5)


def test_it_is_saved_loaded_and_exported(model, tmp_path):
    model.save(tmp_path / "model.h5")
    for loaded in map(ConceptModel.load, (tmp_path / "model.h5", *STORED)):
        # The stored models have a value "NA", and keep it.
        pd.testing.assert_frame_equal(loaded.predict(POINTS).replace("NA", "none"), LABELS)
        means = pd.DataFrame(loaded.erase(POINTS, "b"))[SEEN].groupby(LABELS["b"]).mean()
        assert np.allclose(means, POINTS[SEEN].mean(axis=0), atol=1e-5)
    loaded = ConceptModel.load(tmp_path / "model.h5")
    assert np.allclose(loaded.erase(POINTS, "b"), model.erase(POINTS, "b"))
    with h5py.File(tmp_path / "model.h5", "r+") as file:
        file.attrs["format_version"] = 99
    with pytest.raises(ValueError, match="newer release"):
        ConceptModel.load(tmp_path / "model.h5")


def test_it_is_a_scikit_learn_estimator(model):
    with pytest.raises(NotFittedError):
        clone(model).predict(POINTS)
    folds = KFold(3, shuffle=True, random_state=0)
    assert cross_val_score(ConceptModel(), POINTS, LABELS, cv=folds).tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda model: model.compose({"a": "rde"}), "Did you mean 'red'"),
        (lambda model: model.erase(POINTS, "z"), "Unknown concept 'z'"),
        (
            lambda model: model.predict(POINTS[:, :5]),
            "5 dimensions, but the model was fitted on 24",
        ),
        (lambda model: model.predict(POINTS * np.nan), "NaN"),
        (lambda model: model.edit(POINTS, {"b": [0, 1]}), "2 values for 72"),
        (lambda model: clone(model).fit(POINTS, LABELS, split=["trian"] * 72), "not 'trian'"),
        (lambda _: audit(POINTS, LABELS, split=[0, 1] * 36), "no test rows"),
        (
            lambda _: audit(POINTS, LABELS, split=[0, 2] * 36, groups=np.arange(72) // 2),
            "groups '0'",
        ),
    ],
)
def test_bad_input_names_its_cause(model, call, cause):
    with pytest.raises(ValueError, match=cause):
        call(model)


@pytest.mark.workflow
def test_the_commands_and_the_workflow_fit_one_model(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    points, labels, split = entangled(12)
    labels.assign(part=split).to_csv("labels.csv", index=False)
    np.savez(
        "x.npz", x=(points := points.astype(np.float32)), names=[f"{row}.png" for row in range(192)]
    )
    expected = ConceptModel().fit(points, labels, split=split).predict(points)

    fit = ["fit", "x.npz", "--labels", "labels.csv", "--split", "part"]
    assert [cli.main(fit), cli.main(fit)] == [0, 2]
    assert "model.h5 exists already" in capsys.readouterr().err
    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": "x.npz", "split": "part"}
    project = Project(tmp_path, run={"datasets": ["d"], "repair": True}, datasets={"d": dataset})
    project.run()
    for path in ("model.h5", "results/readouts/d/x.h5"):
        assert cli.main(["predict", path, "x.npz", "--out", "read.csv", "--force"]) == 0
        pd.testing.assert_frame_equal(pd.read_csv("read.csv").drop(columns="names"), expected)
    direct = audit(points, labels, "additive", shuffles=0, experiments=[], split=split).tables
    assert np.allclose(project.table("tables/benchmark.csv")["value"], direct["benchmark"]["value"])
    assert (tmp_path / "results/figures/d--benchmark.png").exists()


def test_the_factors_use_every_row_and_a_sample_is_recorded(monkeypatch, tmp_path):
    labels = grid(3, 4, repeats=50)
    points = additive(labels, noise=1)
    whole = ConceptModel().fit(points, labels)
    monkeypatch.setattr("composcope.repair.methods.MOST_ITERATED", 120)
    ConceptModel().fit(points, labels).save(tmp_path / "model.h5")
    sampled = ConceptModel.load(tmp_path / "model.h5")
    assert sampled.rows_ == {"summed": 600, "iterated": 120}
    assert np.allclose(sampled.factors_["a"], whole.factors_["a"])
    assert np.allclose(sampled.erase(points, "a"), whole.erase(points, "a"))


def test_an_arrays_concepts_keep_their_numbers_beside_a_column_of_groups():
    labels = np.c_[np.arange(len(CODES)) % 5, CODES]
    assert [*ConceptModel().fit(POINTS, labels, groups=0).factors_] == [*range(1, labels.shape[1])]
