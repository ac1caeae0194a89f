"""Hugging Face data sets: our rows, labels and splits against the library's own."""

import io
import json
from itertools import count

import datasets
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import yaml
from PIL import Image

from composcope.data.inputs import check_labels
from composcope.data.source import read_source
from publishers import as_bytes

CLASSES = {"colour": ["red", "blue"], "thing": ["cup", "hat"]}
SHARD = "-00000-of-00001.parquet"


def build(root, tables, card=None):
    """Each table has 8 rows. An image's red level is its own, and so identifies its row."""
    levels = count()
    for name in tables:
        (path := root / name).parent.mkdir(parents=True, exist_ok=True)
        columns = {"colour": [0, 1] * 4, "thing": [0, 0, 1, 1] * 2}
        images = [Image.new("RGB", (4, 4), (next(levels), 0, 0)) for _ in range(8)]
        if path.stem != "metadata":
            data = [as_bytes(lambda file, each=each: each.save(file, "PNG")) for each in images]
            features = {key: datasets.ClassLabel(names=names) for key, names in CLASSES.items()}
            features = datasets.Features(features | {"image": datasets.Image()})
            columns["image"] = [{"bytes": each, "path": None} for each in data]
            table = pa.table(columns, features.arrow_schema)
            in_card = "dataset_info" in (card or {})
            pq.write_table(table.replace_schema_metadata() if in_card else table, path)
            continue
        frame = pd.DataFrame({key: [CLASSES[key][i] for i in columns[key]] for key in CLASSES})
        frame["file_name"] = [f"pictures/{row}.png" for row in range(8)]
        (path.parent / "pictures").mkdir()
        for file, image in zip(frame["file_name"], images, strict=True):
            image.save(path.parent / file)
        if path.suffix == ".csv":
            frame.to_csv(path, index=False)
        else:
            path.write_text("\n".join(map(json.dumps, frame.to_dict("records"))))
    if card:
        (root / "README.md").write_text(f"---\n{yaml.safe_dump(card)}---\n")
    return {"kind": "huggingface", "path": str(root)}


def ours(settings):
    source = read_source(settings)
    checked = check_labels(source, settings)
    files = (io.BytesIO(e) if isinstance(e, bytes) else e for e in source.images(checked.rows))
    levels = [Image.open(file).getpixel((0, 0))[0] for file in files]
    splits = checked.roles.get("split", ["train"] * len(levels))
    table = checked.selection.table
    return sorted(zip(levels, table["colour"], table["thing"], splits, strict=True))


def theirs(root, subset, cache):
    rows = []
    for split, part in datasets.load_dataset(str(root), subset, cache_dir=cache).items():
        for row in part:
            labels = [
                part.features[key].int2str(row[key]) if isinstance(row[key], int) else row[key]
                for key in CLASSES
            ]
            level = row["image"].getpixel((0, 0))[0]
            rows.append((level, *labels, split.replace("validation", "val")))
    return sorted(rows)


def listed(name, **files):
    return {"config_name": name, "data_files": [{"split": k, "path": v} for k, v in files.items()]}


CONFIGS = [
    f"{folder}/{split}{SHARD}" for folder in ("clean", "blur") for split in ("train", "test")
]
BY_FOLDER = {"configs": [{"config_name": name, "data_dir": name} for name in ("clean", "blur")]}
FEATURES = [{"name": k, "dtype": {"class_label": {"names": v}}} for k, v in CLASSES.items()]
LAYOUTS = {
    "shards": ([f"data/{split}{SHARD}" for split in ("train", "validation", "test")],),
    "several shards": (
        [
            f"data/{split}-0000{i}-of-00002-c0ffee{i}.parquet"
            for split in ("train", "test")
            for i in (0, 1)
        ],
    ),
    "no split": (["part-a.parquet", "part-b.parquet"],),
    "words in names": (["mugs_training.parquet", "mugs_dev.parquet", "mugs_eval.parquet"],),
    "folders": (["train/0000.parquet", "train/0001.parquet", "test/0000.parquet"],),
    "words inside words": (["train/contest.parquet", "test/constraint.parquet"],),
    "one metadata file": (["metadata.csv"],),
    "metadata in folders": (["train/metadata.csv", "test/metadata.csv"],),
    "nested metadata": (["data/v1/train/metadata.jsonl", "data/v1/test/metadata.jsonl"],),
    "a configuration by folder": (CONFIGS, BY_FOLDER, "blur"),
    "a configuration by files": (
        ["a.parquet", "b.parquet", "c.parquet", "d.parquet"],
        {"configs": [listed("x", train="a.*", test=["b.*", "c.*"]), listed("y", train="d.*")]},
        "x",
    ),
    "class names in the card": (
        [f"data/train{SHARD}", f"data/test{SHARD}"],
        {"dataset_info": {"features": [*FEATURES, {"name": "image", "dtype": "image"}]}},
    ),
}


@pytest.mark.parametrize("name", LAYOUTS)
def test_rows_labels_and_splits_are_the_librarys(tmp_path, name):
    tables, card, subset = (*LAYOUTS[name], None, None)[:3]
    settings = build(tmp_path / "set", tables, card) | ({"subset": subset} if subset else {})
    assert ours(settings) == theirs(tmp_path / "set", subset, tmp_path / "cache")


def test_several_configurations_need_a_choice(tmp_path):
    settings = build(tmp_path, CONFIGS, BY_FOLDER)
    with pytest.raises(ValueError, match=r"'clean', 'blur'.*`subset`"):
        read_source(settings)
    with pytest.raises(ValueError, match="Did you mean 'clean'"):
        read_source(settings | {"subset": "clear"})


@pytest.mark.parametrize("form", [f"data/{{}}{SHARD}", "{}.parquet", "{}/metadata.csv"])
@pytest.mark.parametrize("other", ["id_test", "extra"])
def test_a_split_with_its_own_name_is_never_folded_or_lost(tmp_path, form, other):
    settings = build(tmp_path, [form.format(name) for name in ("train", "test", other)])
    with pytest.raises(ValueError, match=f"'{other}'.*rename.*drop"):
        ours(settings)
    dropped = ours(settings | {"drop": {"split": [other]}})
    assert [row[-1] for row in dropped] == ["train"] * 8 + ["test"] * 8
    renamed = settings | {"rename": {"split": {other: "val"}}}
    assert [row[-1] for row in ours(renamed)] == ["train"] * 8 + ["test"] * 8 + ["val"] * 8
    for each in (renamed, settings | {"drop": {"split": [other]}}):
        assert "test" not in check_labels(read_source(each), each, "fit").roles["split"]
    assert len(ours(settings | {"split": None})) == 24


def test_one_metadata_file_above_the_splits_folders(tmp_path):
    settings = build(tmp_path, ["train/metadata.csv", "test/metadata.csv"])
    expected, tables = ours(settings), []
    for path in sorted(tmp_path.glob("*/metadata.csv")):
        table = pd.read_csv(path)
        tables.append(table.assign(file_name=f"{path.parent.name}/" + table["file_name"]))
        path.unlink()
    pd.concat(tables).to_csv(tmp_path / "metadata.csv", index=False)
    assert ours(settings) == expected


def test_a_blank_column_costs_no_rows_unless_it_is_a_concept(tmp_path):
    settings = build(tmp_path, [f"data/train{SHARD}", f"data/test{SHARD}"])
    breed = datasets.ClassLabel(names=["p", "q"])
    for split, values in (("train", [0] * 4 + [1] * 4), ("test", [-1] * 8)):
        path = tmp_path / f"data/{split}{SHARD}"
        part = datasets.Dataset(pq.read_table(path)).add_column("breed", values, feature=breed)
        part.to_parquet(path)
    assert len(ours(settings | {"concepts": [*CLASSES]})) == 16
    assert len(ours(settings)) == 8
