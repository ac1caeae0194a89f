"""Numeric concepts: their error in their own units, and the shape of their factors."""

import numpy as np
import pandas as pd
import pytest

from composcope import audit
from composcope.analyses.shapes import measure_shapes
from composcope.cli import main
from composcope.core.sample import Sample
from composcope.core.space import encode_labels
from planted import grid, sentences

BRIEF = {"probe": "additive", "shuffles": 2, "repair": False}


def embedded(labels, noise, seed, **curves):
    """Each concept's factors follow its curve, turned at random. Other concepts' are random."""
    rng = np.random.default_rng(seed)
    points = noise * rng.normal(size=(len(labels), 16))
    for name, column in labels.items():
        values, codes = np.unique(column, return_inverse=True)
        flat = curves[name](values) if name in curves else rng.normal(size=(len(values), 16))
        points += 3 * flat[codes] @ np.linalg.qr(rng.normal(size=(16, 16)))[0][: flat.shape[1]]
    return points


def ring(degrees):
    return np.column_stack([np.cos(np.radians(degrees)), np.sin(np.radians(degrees))])


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("circular", [None, {"a": 360}])
def test_a_line_a_circle_and_random_factors_are_named(seed, circular):
    labels = grid(18, 10, 12) * [20, 1, 1]
    points = embedded(labels, 0.5, seed, a=ring, b=lambda size: size[:, None] / 3)
    result = audit(points, labels, experiments=["shapes"], circular=circular, **BRIEF)
    shapes = result.tables["shapes"].set_index("concept")
    assert shapes["shape"].to_dict() == {"a": "conic", "b": "line", "c": "none"}
    assert (shapes.loc[["a", "b"], "shuffled"] > 0.8).all()
    assert shapes.loc["a", "equation"].startswith("x²")
    assert any("a lies on a conic" in sentence for sentence in sentences(result))


def test_random_factors_in_a_plane_have_no_shape():
    labels = grid(8, 9, 12)
    for seed in range(10):
        scattered = np.random.default_rng(seed).normal(size=(12, 2))
        curves = dict.fromkeys("abc", lambda values, own=scattered: own[: len(values)])
        sample = Sample(embedded(labels, 0.1, seed, **curves), *encode_labels(labels))
        result = measure_shapes(sample, seed=0, circular=None)
        assert set(result.tables["shapes"]["shape"]) == {"none"}


@pytest.mark.filterwarnings("ignore:No pair of values has two rows")
def test_the_error_of_360_angles_lies_between_the_noise_and_chance():
    labels = grid(360, 6)
    points = embedded(labels, 0.3, 0, a=ring)
    result = audit(points, labels, experiments=[], circular={"a": 360}, **BRIEF)
    row = result.metrics.query("metric == 'error' and concept == 'a'").iloc[0]
    # An angle's noise is 0.3 / 3 radians. Its mean size is 4.6°, which no readout can beat.
    assert 4.5 < row["value"] < row["chance"] / 5 and row["low"] < row["value"] < row["high"]
    assert row["chance"] == pytest.approx(90, abs=8)
    assert result.value("accuracy", "a") < 0.1
    assert any("Read as a number, a is off by" in sentence for sentence in sentences(result))
    assert audit(points, labels, experiments=[], **BRIEF).value("error", "a") > row["value"] + 1


@pytest.mark.parametrize(
    ("circular", "cause"),
    [
        ({"angel": 360}, "Did you mean 'angle'"),
        ({"kind": 360}, "no numbers"),
        ({"angle": 6.28}, "more than its period"),
        ({"angle": 0}, "positive number"),
        (["angle"], "maps concepts to periods"),
    ],
)
def test_a_bad_period_is_refused(circular, cause):
    labels = pd.DataFrame({"angle": [0, 90] * 4, "kind": [*"aabb"] * 2})
    with pytest.raises(ValueError, match=cause):
        audit(np.eye(8), labels, circular=circular)


def test_the_command_line_takes_periods(tmp_path, without_figures):
    labels = pd.DataFrame({"hour": [0, 23] * 20, "kind": [*"aabb"] * 10})
    labels.to_csv(tmp_path / "labels.csv", index=False)
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(40, 3)))
    files = [f"{tmp_path}/x.npy", f"--labels={tmp_path}/labels.csv", f"--out={tmp_path}/out"]
    assert main(["audit", *files, "--no-repair", "--no-supports", "--circular", "hour=24"]) == 0
    values = (
        pd.read_csv(tmp_path / "out/metrics.csv").query("concept == 'hour'").set_index("metric")
    )
    # Every mistake is one hour.
    assert values.loc["error", "value"] == pytest.approx(1 - values.loc["accuracy", "value"])
