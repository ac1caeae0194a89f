"""No split divides a group."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from composcope import AuditWarning, audit, cli
from composcope.analyses import desiderata, retrieval
from composcope.core.design import PairTable
from composcope.core.folds import image_folds, pair_folds
from composcope.core.probe import Protocol
from composcope.core.roles import halves
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from composcope.core.training import as_fold, plan_splits
from composcope.data.generated import read_digits
from planted import additive, grid
from workflows import Project

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")


def objects(each=12):
    """Objects of four categories, each in every pose and light."""
    labels = grid(4, each, 4, 3).set_axis(["category", "object", "pose", "light"], axis=1)
    return labels.assign(object=labels["category"] * each + labels["object"])


def test_near_duplicates_of_noise_score_chance_once_grouped():
    labels, rng = objects(40), np.random.default_rng(0)
    points = rng.normal(size=(160, 256))[labels["object"]] + 0.05 * rng.normal(size=(1920, 256))
    options = {"probe": "additive", "shuffles": 0, "experiments": [], "repair": False}
    leaking = audit(points, labels.drop(columns="object"), **options)
    grouped = audit(points, labels, groups="object", **options)
    assert min(leaking.value(metric, "category") for metric in ("accuracy", "pair_transfer")) > 0.95
    row = grouped.metrics.query("metric == 'accuracy' and concept == 'category'").iloc[0]
    assert row["low"] < 0.25 < row["high"] < 0.45
    # 160 objects are 160 trials, however many images they have.
    assert row["high"] - row["value"] > 1.96 * (0.25 * 0.75 / 160) ** 0.5
    assert grouped.value("pair_transfer", "category") < 0.1
    assert grouped.value("parallelism", "category") == 0


def test_no_probe_is_trained_on_a_group_that_it_is_scored_on(monkeypatch):
    labels = objects(4)
    groups = labels.pop("object").to_numpy()
    sample = Sample(additive(labels, noise=1), *encode_labels(labels), groups=groups)
    tested = []
    for split in plan_splits(sample, Protocol(shuffles=0)):
        fold = as_fold(sample, split)[1]
        tested.append(fold.test)
        assert not {*groups[fold.test]} & {*groups[fold.train]}
    assert (np.sum(tested, axis=0) == 1).all()

    table = PairTable.of(sample.codes, sample.space.sizes, (0, 1))
    folds = pair_folds(sample, table, 0)
    assert len(folds) == 2 * 24
    for fold in folds + image_folds(sample, 0):
        assert not {*groups[fold.train]} & {*groups[fold.test]}

    study = desiderata._Study(sample, "logistic", 0)
    assert not {*groups[study.trainable]} & {*groups[study.scored]}

    shared, scorers = [], retrieval._scorers

    def spy(drawn, trained, wanted):
        for method, score in scorers(drawn, trained, wanted):

            def checked(points, score=score):
                rows = cdist(points, drawn.reader.take(np.arange(drawn.count))).argmin(axis=1)
                shared.append({*drawn.groups[rows]} & {*drawn.groups[trained]})
                return score(points)

            yield method, checked

    monkeypatch.setattr(retrieval, "_scorers", spy)
    retrieval.measure_retrieval(sample, 0)
    assert shared and not any(shared)


@given(st.integers(0, 10**6), st.integers(2, 5))
def test_halves_keep_groups_whole_and_have_every_value(seed, each):
    labels = objects(each)
    groups = labels.pop("object").to_numpy()
    half_of = halves(groups, labels.to_numpy(), np.random.default_rng(seed))
    assert not {*groups[half_of == 0]} & {*groups[half_of == 1]}
    assert (labels.groupby(half_of).nunique() == [4, 4, 3]).all(axis=None)


def test_a_nested_concept_is_pointed_to_groups_and_nothing_impossible_is_asked_for():
    labels = objects(3)
    with pytest.warns(AuditWarning, match="'object' determines 'category'.* pass it as `groups`"):
        result = audit(
            additive(labels), labels, "additive", shuffles=0, experiments=[], repair=False
        )
    assert result.tables["to_collect"].empty
    assert not any("collect" in warning for warning in result.warnings)


@pytest.mark.parametrize(
    ("groups", "cause"),
    [
        ("objcet", "Did you mean 'object'"),
        ([0, 1], "groups has 2 values, but the labels have 96 rows"),
        ([0] * 96, "only one value"),
        ([None, *range(95)], "no label in row 0"),
        (objects(2)["category"], "Each value of 'category' occurs in one group only"),
    ],
)
def test_bad_groups_are_refused(groups, cause):
    with pytest.raises(ValueError, match=cause):
        audit(additive(objects(2)), objects(2), groups=groups)


@pytest.mark.workflow
def test_the_workflow_the_command_and_audit_agree(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    labels = objects(4)
    labels.to_csv("labels.csv", index=False)
    np.save("x.npy", points := additive(labels, noise=1).astype(np.float32))
    dataset = {
        "kind": "embeddings",
        "labels": "labels.csv",
        "embeddings": "x.npy",
        "groups": "object",
    }
    project = Project(tmp_path, run={"datasets": ["d"]}, datasets={"d": dataset})
    project.run("metrics")
    expected = audit(
        points, labels, "lda", shuffles=1, groups="object", experiments=[], repair=False
    ).metrics
    figures = ["value", "low", "high", "chance"]
    assert np.allclose(
        project.table("metrics.csv")[figures], expected[figures], atol=1e-5, equal_nan=True
    )

    options = [
        "--probe",
        "lda",
        "--shuffles",
        "1",
        "--no-supports",
        "--no-repair",
        "--out",
        "out/results",
    ]
    assert (
        cli.main(["audit", "x.npy", "--labels", "labels.csv", "--groups", "object", *options]) == 0
    )
    written = Project(tmp_path / "out").table("metrics.csv")
    assert np.allclose(written[figures], expected[figures], atol=1e-5, equal_nan=True)


def test_digits_groups_its_scans_once_they_repeat():
    assert read_digits({"images_each": 3}).roles == {}
    source = read_digits({"images_each": 4})
    scans = source.labels.assign(scan=source.roles["groups"]).groupby("scan")["digit"]
    assert (scans.size().max(), scans.nunique().max()) == (2, 1)
