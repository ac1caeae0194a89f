"""Binding, on planted codes whose scores are known."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import safetensors.numpy

from composcope import audit, cli
from composcope.data.source import read_source
from planted import said
from workflows import Project

OBJECTS = {"colour": ["colour_1", "colour_2"], "shape": ["shape_1", "shape_2"]}
COLUMNS = ["colour_1", "shape_1", "colour_2", "shape_2"]
SCENES = pd.DataFrame([*product(range(6), range(5), repeat=2)], columns=COLUMNS)


def planted(code, seed=0, labels=SCENES, noise=0.3):
    rng = np.random.default_rng(seed)
    a1, b1, a2, b2 = labels[COLUMNS].to_numpy().T
    u, objects = rng.normal(size=(4, 6, 48)), rng.normal(size=(6, 5, 48))
    codes = {
        "concepts": u[0, a1] + u[0, a2] + u[1, b1] + u[1, b2],
        "objects": objects[a1, b1] + objects[a2, b2],
        "slots": u[0, a1] + u[1, b1] + u[2, a2] + u[3, b2],
        "noise": 0,
    }
    return codes[code] + noise * rng.normal(size=(len(labels), 48))


def interval(result, metric):
    return result.metrics.set_index("metric").loc[metric, ["low", "high"]].tolist()


@pytest.mark.parametrize(
    ("code", "binding", "unseen", "words"),
    [
        ("concepts", 0, 0, "bag of concepts"),
        ("objects", 1, 0, "bag of memorised objects"),
        ("slots", 1, 1, "carries over to new objects"),
        ("noise", 0, 0, "does not even show the values"),
    ],
)
def test_planted_codes(code, binding, unseen, words):
    result = audit(planted(code), SCENES, objects=OBJECTS, ordered=True)
    for metric, known in (("binding", binding), ("binding_unseen", unseen)):
        low, high = interval(result, metric)
        assert low <= known <= high and high - low < 0.6
    assert words in said(result)


def test_r2_equals_least_squares():
    points = planted("objects")
    result = audit(points, SCENES, objects=OBJECTS)
    a1, b1, a2, b2 = SCENES.to_numpy().T
    designs = {
        "r2_concepts": np.c_[np.eye(6)[a1] + np.eye(6)[a2], np.eye(5)[b1] + np.eye(5)[b2]],
        "r2_objects": np.eye(30)[5 * a1 + b1] + np.eye(30)[5 * a2 + b2],
    }
    for metric, design in designs.items():
        solution, _, rank, _ = np.linalg.lstsq(design, points)
        residual = ((points - design @ solution) ** 2).sum() / (len(points) - rank)
        assert result.value(metric) == pytest.approx(1 - residual / points.var(0, ddof=1).sum())


def test_on_noise_the_interval_holds_zero():
    runs = (audit(planted("noise", seed), SCENES, objects=OBJECTS) for seed in range(60))
    held = [low <= 0 <= high for low, high in (interval(each, "binding") for each in runs)]
    assert sum(held) >= 53  # Fewer has a probability of 1% if the interval holds 95% of the time.


def test_unequal_numbers_of_a_scene_and_its_swap_give_nothing_away():
    rare = (SCENES["colour_1"] < SCENES["colour_2"]) == (SCENES["shape_1"] < SCENES["shape_2"])
    labels = SCENES.loc[SCENES.index.repeat(np.where(rare, 1, 6))]
    result = audit(planted("concepts", labels=labels, noise=0), labels, objects=OBJECTS)
    assert result.value("binding") == pytest.approx(0, abs=1e-9)


@pytest.mark.parametrize("grouped", [False, True])
def test_no_score_depends_on_slots_names_or_the_order_of_rows(grouped):
    rng = np.random.default_rng(1)
    points, captions = planted("objects", noise=5), planted("slots", noise=0)
    labels = SCENES.assign(room=rng.integers(30, size=len(SCENES))) if grouped else SCENES
    options = {"objects": OBJECTS, "groups": "room" if grouped else None}
    expected = audit(points, labels, caption_embeddings=captions, **options).metrics
    assert 0.2 < expected["value"][0] < 0.9
    order = rng.permutation(len(labels))
    other = labels.iloc[order].rename(columns=dict(zip(COLUMNS, np.roll(COLUMNS, 2), strict=True)))
    other[COLUMNS] = other[COLUMNS].map("zyxwvu".__getitem__)
    found = audit(points[order], other, caption_embeddings=captions[order], **options).metrics
    pd.testing.assert_frame_equal(found, expected, atol=1e-6)


def test_a_map_repairs_captions_that_are_turned_away(tmp_path):
    images = planted("objects", noise=0.3)
    turn = np.linalg.qr(np.random.default_rng(1).normal(size=(48, 48)))[0]
    captions = planted("objects", noise=0)
    aligned = audit(images, SCENES, objects=OBJECTS, caption_embeddings=captions)
    assert aligned.value("binding_text") == 1
    for name, array in (("images", images), ("captions", captions @ turn)):
        np.save(tmp_path / name, array)
    SCENES.to_csv(tmp_path / "scenes.csv", index=False)
    flags = [f"--objects={name}={','.join(columns)}" for name, columns in OBJECTS.items()]
    flags += [f"--labels={tmp_path}/scenes.csv", f"--caption-embeddings={tmp_path}/captions.npy"]
    assert cli.main(["audit", str(tmp_path / "images.npy"), *flags, f"--out={tmp_path}/out"]) == 0
    values = pd.read_csv(tmp_path / "out/metrics.csv").set_index("metric")["value"]
    assert abs(values["binding_text"]) < 0.4 and values["binding_text_mapped"] > 0.99
    assert "text tower cannot reach" in (tmp_path / "out/report.html").read_text()
    saved = safetensors.numpy.load_file(
        tmp_path / "out/readouts/scenes/images-captions.safetensors"
    )
    unit = captions / np.linalg.norm(captions, axis=1, keepdims=True)
    assert np.abs(unit @ turn @ saved["weight"].T + saved["bias"] - unit).mean() < 0.02


def test_the_map_never_sees_the_bags_that_it_is_scored_on():
    captions = np.random.default_rng(2).normal(size=(len(SCENES), 1000))
    images = np.random.default_rng(3).normal(size=captions.shape)
    result = audit(images, SCENES, objects=OBJECTS, caption_embeddings=captions)
    assert abs(result.value("binding_text_mapped")) < 0.2


def test_each_pair_of_three_concepts_has_its_own_score():
    rng = np.random.default_rng(0)
    labels = SCENES.sample(3000, replace=True, random_state=0, ignore_index=True)
    labels[["size_1", "size_2"]] = rng.integers(3, size=(3000, 2))
    sizes = rng.normal(size=(3, 48))[labels[["size_1", "size_2"]].to_numpy()].sum(axis=1)
    objects = OBJECTS | {"size": ["size_1", "size_2"]}
    result = audit(planted("objects", labels=labels) + sizes, labels, objects=objects)
    values = result.tables["pairs"].query("metric == 'binding'")["value"]
    assert values.to_numpy() == pytest.approx([1, 0, 0], abs=0.15)
    assert result.value("binding") == pytest.approx(values.mean())


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"objects": {"colour": ["a", "b", "c"], "shape": ["d", "e", "f"]}}, "More than two"),
        ({"objects": {"colour": OBJECTS["colour"]}}, "two or more concepts"),
        ({"objects": OBJECTS | {"shape": ["shape_1", "shape2"]}}, "Did you mean 'shape_2'"),
        ({"objects": OBJECTS, "targets": ["colour"]}, "does not apply to scenes"),
        ({"objects": OBJECTS, "caption_embeddings": np.eye(48)}, "48 captions"),
        ({"ordered": True}, "needs `objects`"),
    ],
)
def test_bad_input_is_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        audit(planted("noise"), SCENES, **options)


def test_a_table_without_swaps_is_told_what_to_add():
    labels = SCENES.query("colour_1 < colour_2 and shape_1 < shape_2")
    with pytest.raises(ValueError, match="Add scenes such as '1 0 and 0 1'"):
        audit(planted("noise", labels=labels), labels, objects=OBJECTS)


def test_ordered_scenes_keep_each_object_on_its_side():
    source = read_source({"kind": "scenes", "ordered": True, "resolution": 32})
    rows = np.flatnonzero(
        (source.labels["colour_1"] == "red") & (source.labels["colour_2"] == "blue")
    )
    images = np.array([*source.images(rows)])
    assert not images[:, :, 17:, 0].any() and not images[:, :, :15, 2].any()
    assert (images.max(axis=(1, 2))[:, [0, 2]] > 200).all()


@pytest.mark.workflow
def test_scenes_beside_other_data_in_the_workflow(tmp_path):
    scenes = {"kind": "scenes", "ordered": True, "resolution": 16}
    project = Project(tmp_path, run={"datasets": ["small", "two"]}, datasets={"two": scenes})
    project.run()
    metrics = pd.read_csv(tmp_path / "results/metrics.csv").groupby("dataset")["metric"].agg(set)
    assert "binding" in metrics["two"] - metrics["small"]
    assert "pair_transfer" in metrics["small"] - metrics["two"]
    assert (tmp_path / "results/figures/two--swap.png").exists()
