"""The field's data sets, generated in their published layouts. An image's colour is its label."""

import io
import pickle
import tarfile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import torch

import layouts
import publishers
from composcope.core.space import ConceptSpace
from composcope.data.prompts import pair_prompts, prompts
from composcope.data.selection import roles_of, select
from composcope.data.source import read_source
from composcope.io.archive import open_archive
from composcope.io.images import decode
from workflows import Project


def chosen(settings, files=()):
    """The labels, the roles and each image's first pixel."""
    source = read_source(settings, files)
    table = select(source, settings).table
    rows = table.index.to_numpy()
    data = (each if isinstance(each, bytes) else each.read_bytes() for each in source.images(rows))
    pixels = np.array([decode(io.BytesIO(each))[0, 0] for each in data])
    return table.astype(str), roles_of(source, settings, rows), np.rint(pixels / 50).astype(int)


@pytest.mark.workflow
def test_cards_by_download_archive_and_folder_are_the_same_data(tmp_path):
    top, digest = layouts.cards(tmp_path)
    with tarfile.open(tmp_path / "cards.tar.gz", "w:gz") as archive:
        archive.add(top, top.name)
    with publishers.serve({"c.tar.gz": (tmp_path / "cards.tar.gz").read_bytes()}) as (address, _):
        datasets = {
            "cards": {"url": f"{address}/c.tar.gz", "sha256": digest},
            "archive": {"kind": "cards", "path": "cards.tar.gz", "sha256": digest},
            "folder": {"kind": "cards", "path": top.name, "sha256": None},
        }
        project = Project(tmp_path, run={"datasets": list(datasets)}, datasets=datasets)
        output = project.run(*(f"results/data/{name}.h5" for name in datasets)).output
        assert "Tom White" in output
        found = set()
        for name in ("archive", "folder"):
            with open_archive(tmp_path / f"results/data/{name}.h5") as archive:
                found.add((archive.labels.digest(), archive.images_digest()))
        assert len(found) == 1
        project.change(datasets={"cards": {"sha256": "0" * 64}})
        assert "set `sha256: null`" in project.run("fetch", succeed=False).output


def test_cards_have_singular_shapes_and_boards_as_groups(tmp_path):
    top, digest = layouts.cards(tmp_path)
    files, settings = [top / "data/train-v2/labelled"], {"kind": "cards", "sha256": digest}
    labels, roles, pixels = chosen(settings | {"sample_groups": 3}, files)
    assert list(labels) == ["number", "colour", "shading", "shape"]
    assert labels["number"].value_counts().tolist() == [8, 8, 8]
    assert labels["shape"].tolist() == [["diamond", "oval"][code] for code in pixels[:, 2]]
    assert labels.groupby(np.array(roles["groups"]))["number"].nunique().tolist() == [1, 1, 1]
    assert roles["groups"][0].count("_") == 2
    assert chosen(settings | {"groups": None}, files)[1] == {}
    next(files[0].glob("*/*.jpg")).unlink()
    with pytest.raises(ValueError, match=r"The 47 images in .* are not the published cards"):
        read_source(settings, files)


@pytest.mark.parametrize(("zipped", "space"), [(True, " "), (False, "_")])
def test_the_layout_of_mit_states(tmp_path, zipped, space):
    layouts.czsl(tmp_path, zipped, space)
    labels, roles, pixels = chosen({"kind": "czsl", "path": str(tmp_path)})
    assert labels["attribute"].tolist() == [layouts.ATTRIBUTES[code] for code in pixels[:, 0]]
    assert labels["object"].tolist() == [layouts.OBJECTS[code] for code in pixels[:, 1]]
    assert roles["split"] == [layouts.PARTS[code] for code in pixels[:, 2]]
    # Of 9 pairs with 6 images each, one is in no list.
    assert len(labels) == 8 * 6


def test_a_t7_file_cannot_run_code(tmp_path):
    layouts.czsl(tmp_path)
    path = tmp_path / "metadata_compositional-split-natural.t7"
    for write in (
        lambda: torch.save([publishers.Bomb()], path),
        lambda: path.write_bytes(pickle.dumps(publishers.Bomb())),
    ):
        write()
        with pytest.raises(ValueError, match="pytest_fail, which is never loaded"):
            read_source({"kind": "czsl", "path": str(tmp_path)})


def test_waterbirds(tmp_path):
    layouts.waterbirds(tmp_path / "waterbird_complete95_forest2water2")
    labels, roles, pixels = chosen({"kind": "waterbirds", "path": str(tmp_path)})
    expected = [[["landbird", "waterbird"][y], ["land", "water"][place]] for y, place, _ in pixels]
    assert labels.to_numpy().tolist() == expected
    assert roles["split"] == [layouts.PARTS[code] for code in pixels[:, 2]]


def test_celeba(tmp_path):
    layouts.celeba(tmp_path)
    settings = {"kind": "celeba", "path": str(tmp_path)}
    assert chosen(settings)[0].shape == (36, 40)
    labels, roles, pixels = chosen(settings | {"concepts": ["Blond_Hair", "Male"]})
    assert np.array_equal(labels == "yes", pixels[:, :2] == 1)
    assert roles["split"] == [layouts.PARTS[code] for code in pixels[:, 2]]
    (tmp_path / "Eval/list_eval_partition.txt").write_text("000001.jpg 0\n")
    with pytest.raises(ValueError, match="gives no 0, 1 or 2 for '000002"):
        read_source(settings)


@pytest.mark.parametrize("form", ["files", "csv", "jsonl", "parquet"])
def test_hugging_face(tmp_path, form):
    layouts.huggingface(tmp_path, form)
    labels, roles, pixels = chosen({"kind": "huggingface", "path": str(tmp_path)})
    expected = [[["red", "blue"][colour], ["cup", "hat"][thing]] for colour, thing, _ in pixels]
    assert labels.to_numpy().tolist() == expected
    assert roles["split"] == [layouts.PARTS[code] for code in pixels[:, 2]]


def test_hugging_face_without_labelled_test_rows(tmp_path):
    layouts.huggingface(tmp_path, "files")
    path = next(tmp_path.glob("data/test-*"))
    table = pq.read_table(path)
    pq.write_table(table.set_column(1, "colour", pa.array([-1] * len(table))), path)
    settings = {"kind": "huggingface", "path": str(tmp_path)}
    source = read_source(settings)
    assert len(source.labels) == 24 and "have no labels" in " ".join(source.warnings)
    _, roles, pixels = chosen(settings)
    assert roles["split"] == [["train", "test"][code] for code in pixels[:, 2]]


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        ("czsl", "holds no metadata_compositional-split-natural.t7"),
        ("waterbirds", "holds no metadata.csv"),
        ("celeba", "holds no list_attr_celeba.txt"),
        ("huggingface", "holds no Parquet files"),
    ],
)
def test_the_wrong_folder_is_named(tmp_path, kind, cause):
    with pytest.raises(ValueError, match=cause):
        read_source({"kind": kind, "path": str(tmp_path)})


def test_celeba_with_its_lists_as_csv_files(tmp_path):
    layouts.celeba(tmp_path)
    settings = {"kind": "celeba", "path": str(tmp_path), "concepts": ["Blond_Hair", "Male"]}
    labels, roles, _ = chosen(settings)
    attributes, partition = sorted(tmp_path.glob("*/list_*.txt"))
    for path, options in ((attributes, {"skiprows": 1}), (partition, {"names": ["partition"]})):
        table = pd.read_csv(path, sep=r"\s+", **options)
        table.to_csv(path.with_suffix(".csv"), index_label="image_id")
        path.unlink()
    again = chosen(settings)
    assert again[0].equals(labels) and again[1] == roles


def test_prompts_name_the_attribute_and_lose_their_dots():
    faces = ConceptSpace(("Blond_Hair", "Male"), (("no", "yes"),) * 2)
    assert prompts("celeba", {}, faces) == {
        "Blond_Hair": [[f"a photo of a person {word} blond hair"] for word in ("without", "with")],
        "Male": [[f"a photo of a person who {word} male"] for word in ("is not", "is")],
    }
    shoes = ConceptSpace(("attribute", "object"), (("Faux.Fur", "Wool"), ("Boots.Ankle", "Clogs")))
    assert prompts("czsl", {}, shoes)["object"][0] == ["a photo of a boots ankle"]
    assert pair_prompts("czsl", {}, shoes, (0, 1))[0] == "a photo of a faux fur boots ankle"
