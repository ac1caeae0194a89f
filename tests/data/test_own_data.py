import shutil

import numpy as np
import pytest

from composcope.data.generated import read_digits
from composcope.data.own import read_folder
from composcope.io.archive import open_embeddings
from planted import additive, grid
from workflows import MUGS, Project, write_mugs

pytestmark = pytest.mark.workflow


def test_table_folder_and_embeddings_reach_one_report(tmp_path):
    write_mugs(tmp_path / "mugs")
    shutil.copy(tmp_path / "mugs/red/star_0.png", tmp_path / "mugs/red/star_20.png")
    labels = grid(4, 5, 6)
    labels.to_csv(tmp_path / "words.csv", index=False)
    np.save(tmp_path / "bert.npy", additive(labels))
    datasets = {
        "mugs": MUGS,
        "paths": {"kind": "folder", "path": "mugs", "pattern": "{colour}/{shape}_{pose}.png"},
        "words": {
            "kind": "embeddings",
            "labels": "words.csv",
            "embeddings": "bert.npy",
            "drop": {"a": [1]},
        },
    }
    project = Project(tmp_path, run={"datasets": list(datasets)}, datasets=datasets)
    assert "1 images have the same pixels" in project.run().output

    values = project.table("metrics.csv").set_index(["dataset", "metric", "concept"]).sort_index()
    assert np.allclose(
        values.loc["mugs", "value"], values.loc["paths", "value"], atol=1e-6, equal_nan=True
    )
    assert values.loc[("words", "r2_raw", ""), ["model", "value"]].tolist() == [
        "bert",
        pytest.approx(1),
    ]
    with open_embeddings(tmp_path / "results/embeddings/words/bert.h5") as file:
        assert np.allclose(file.vectors, additive(labels)[labels["a"] != 1], atol=1e-6)
    assert project.table("tables/duplicates.csv")["image"].tolist() == ["red/star_20.png"] * 2
    assert (tmp_path / "results/figures/mugs--contact_sheet.png").exists()


def test_bad_images_are_listed_together_before_any_encoder(tmp_path):
    write_mugs(tmp_path / "mugs")
    (tmp_path / "mugs/red/star_0.png").unlink()
    (tmp_path / "mugs/blue/star_0.png").write_text("not an image")
    cut = tmp_path / "mugs/green/star_0.png"
    cut.write_bytes(cut.read_bytes()[:100])
    project = Project(tmp_path, run={"datasets": ["mugs"]}, datasets={"mugs": MUGS})
    run = project.run("embeddings", succeed=False)
    assert "3 of 48 items are missing or unreadable" in run.output
    assert all(f"{colour}/star_0.png: " in run.output for colour in ("red", "blue", "green"))
    assert "encode" not in run.rules

    project.change(datasets={"mugs": {"path": "cups"}})
    output = project.run("embeddings", succeed=False).output
    assert (
        f"All 48 files are missing. The first was sought at {tmp_path}/cups/red/square_0" in output
    )


def test_a_pattern_reports_what_it_leaves_out_and_what_is_ambiguous(tmp_path):
    for name in ("red_left.PNG", "cover.jpg", "._red_left.png", "notes.txt"):
        (tmp_path / name).touch()
    settings = {"path": tmp_path, "pattern": "{colour}_{pose}.png"}
    source = read_folder(settings)
    assert source.labels.to_dict("records") == [{"colour": "red", "pose": "left"}]
    assert source.warnings[0].endswith("left out: 'cover.jpg'.")
    (tmp_path / "dark_red_left.png").touch()
    with pytest.raises(ValueError, match="in two ways"):
        read_folder(settings)


def test_digits_has_different_images_in_each_combination():
    source = read_digits({})
    images = list(source.images(np.arange(len(source.labels))))
    assert set(source.labels.value_counts()) == {3}
    assert len({image.tobytes() for image in images}) == 10 * 4 * 3 * 4 * 3
