"""The right array of a file, and the right row for each label."""

import csv
import json
import os
from types import SimpleNamespace

import h5py
import numpy as np
import pandas as pd
import pytest
import safetensors.torch
import scipy.io
import scipy.sparse
import torch

from composcope import AuditWarning, audit, cli
from composcope.data import matching
from composcope.data.source import Source, numbered
from composcope.io.archive import open_embeddings
from composcope.io.cells import as_text
from composcope.io.features import Vectors
from composcope.io.vectors import open_vectors
from planted import additive, grid
from workflows import Project

LABELS = grid(4, 3, 4)
POINTS = additive(LABELS, 8, noise=0.1).astype(np.float32)
NAMES = [f"photos/{row}.png" for row in range(48)]
ORDER = np.random.default_rng(0).permutation(48)
FRAME = pd.DataFrame(POINTS, NAMES)
LISTS = pd.DataFrame({"file": NAMES, "vector": POINTS.tolist(), "size": 0.5})
TENSOR = torch.tensor(POINTS)


def hdf5(path, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays)


WITH_IDS = {
    "npz": lambda path: np.savez(path, x=POINTS, names=NAMES, y=LABELS.to_numpy(float)),
    "compressed.npz": lambda path: np.savez_compressed(path, x=POINTS, names=NAMES),
    "fortran.npz": lambda path: np.savez(path, x=np.asfortranarray(POINTS), names=NAMES),
    "h5": lambda path: hdf5(path, x=POINTS[:, None], names=NAMES, mask=np.ones((48, 1))),
    "csv": FRAME.to_csv,
    "csv.gz": FRAME.to_csv,
    "commas.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=","),
    "mixed.csv": lambda path: (
        FRAME.add_prefix("d").assign(Metadata_dose=0.5, note="x").to_csv(path)
    ),
    "lists.csv": lambda path: LISTS.to_csv(path, index=False),
    "parquet": FRAME.rename(columns=str).to_parquet,
    "xlsx": FRAME.to_excel,
    "jsonl": lambda path: LISTS.to_json(path, orient="records", lines=True),
    "lists.parquet": LISTS.to_parquet,
    "pt": lambda path: torch.save({"features": TENSOR, "paths": NAMES}, path),
    "named.pt": lambda path: torch.save(dict(zip(NAMES, TENSOR, strict=True)), path),
}
WITHOUT_IDS = {
    "npy": lambda path: np.save(path, POINTS[:, None]),
    "maps.npy": lambda path: np.save(path, POINTS[:, :, None, None]),
    "txt": lambda path: np.savetxt(path, POINTS),
    "quoted.csv": lambda path: FRAME.to_csv(path, header=False, index=False, quoting=csv.QUOTE_ALL),
    "mac.csv": lambda path: FRAME.to_csv(path, index=False, lineterminator="\r"),
    "indexed.csv": pd.DataFrame(POINTS).to_csv,
    "safetensors": lambda path: safetensors.torch.save_file({"x": TENSOR}, path),
    "tensor.pt": lambda path: torch.save(TENSOR, path),
    "pair.pt": lambda path: torch.save((TENSOR, torch.tensor(LABELS.to_numpy())), path),
    "mat": lambda path: scipy.io.savemat(path, {"x": POINTS, "rate": 2}),
    "sparse.npz": lambda path: scipy.sparse.save_npz(path, scipy.sparse.coo_array(POINTS)),
    "mtx": lambda path: scipy.io.mmwrite(path, scipy.sparse.coo_array(POINTS)),
    "pooled.npz": lambda path: np.savez(path, tokens=np.ones((48, 3, 8)), pooled=POINTS),
}


@pytest.mark.parametrize("kind", WITH_IDS | WITHOUT_IDS)
def test_every_format_gives_the_same_matrix_and_ids(tmp_path, kind):
    (WITH_IDS | WITHOUT_IDS)[kind](tmp_path / f"x.{kind}")
    with open_vectors(tmp_path / f"x.{kind}") as vectors:
        assert np.allclose(vectors.matrix[:], POINTS, atol=1e-6)
        assert (NAMES in [as_text(cells).tolist() for _, cells in vectors.keys.items()]) == (
            kind in WITH_IDS
        )
        if kind in ("npz", "safetensors"):
            assert type(vectors.matrix) is not np.ndarray  # It stays on disk.


@pytest.mark.parametrize(
    ("first_line", "cause"),
    [
        ("#DIV/0!,0.5,0.5", "is no plain number"),
        ("0.5,0.5,0.5\n0.5,oops,0.5", "'oops' in column '1', row 1"),
        ("left,middle,right\n0.5,oops,0.5", "'oops' in column 'middle', row 0"),
    ],
)
def test_stray_text_never_costs_a_dimension(tmp_path, first_line, cause):
    (tmp_path / "x.csv").write_text(first_line + "\n" + "0.25,1.5,-2.75\n" * 5)
    with pytest.raises(ValueError, match=cause), open_vectors(tmp_path / "x.csv"):
        pass


def test_bfloat16_is_widened(tmp_path):
    safetensors.torch.save_file({"x": TENSOR.bfloat16()}, tmp_path / "x")
    with open_vectors(tmp_path / "x") as vectors:
        assert np.array_equal(vectors.matrix[3:9], TENSOR.bfloat16().float()[3:9])


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"h": np.ones((48, 3, 8)), "weights": np.ones((48, 3))}, "'h'.* several vectors per"),
        ({"embeddings": np.ones((48, 3, 8)), "x": POINTS}, "'embeddings'.* Pool them"),
        ({"labels": LABELS.to_numpy(), "x": POINTS[:, 0]}, "unclear"),
        ({"attention_mask": np.ones((48, 3))}, "unclear"),
        ({"a": POINTS, "b": POINTS}, r"'a' \(48, 8\), 'b'"),
        ({"x": np.array([[{}]])}, "real numbers"),
    ],
)
def test_no_array_is_taken_for_its_shape_alone(tmp_path, arrays, cause):
    np.savez(tmp_path / "x.npz", **arrays)
    with pytest.raises(ValueError, match=cause), open_vectors(tmp_path / "x.npz"):
        pass


def test_a_pickles_code_is_not_run(tmp_path):
    class Trap:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    torch.save({"x": TENSOR, "trap": Trap()}, tmp_path / "x.pt")
    with pytest.raises(ValueError, match="never run"), open_vectors(tmp_path / "x.pt"):
        pass
    np.savez(tmp_path / "x.npz", x=POINTS, names=np.array([Trap()] * 48))
    with open_vectors(tmp_path / "x.npz") as vectors:
        assert vectors.unread[0].startswith("'names' (a pickle")
    assert not (tmp_path / "ran").exists()


def match(ours, theirs=NAMES):
    vectors, keys = Vectors(POINTS, pd.DataFrame({"names": theirs})), pd.DataFrame({"file": ours})
    source = Source(LABELS[: len(ours)], numbered, None, keys=keys)
    vectors, rows, by = matching.match(vectors, source, np.arange(len(ours)))
    return SimpleNamespace(rows=rows, by=by, warnings=vectors.warnings)


@pytest.mark.parametrize("form", ["photos/{}.png", "photos\\{}.png", "/data/{}.PNG", "{}"])
def test_ids_match_in_another_form(form):
    assert np.array_equal(match([form.format(row) for row in ORDER]).rows, ORDER)


def test_missing_repeated_and_unrelated_ids_are_named():
    assert "no labels and are left out: 'photos/0.png'" in match(NAMES[1:]).warnings[0]
    with pytest.raises(ValueError, match=r"not among the embeddings' 'names': 'new\.png'"):
        match([*NAMES[1:], "new.png"])
    with pytest.raises(ValueError, match=r"repeats 'photos/5\.png'"):
        match([*NAMES[1:], NAMES[5]])
    with pytest.raises(ValueError, match="no value in common"):
        match([f"other {row}" for row in ORDER])
    assert match([f"{row}.png" for row in ORDER], [*map(str, range(48))]).by == "position"


def figures(embeddings, labels, **options):
    return audit(
        embeddings, labels, "lda", shuffles=0, supports=[], repair=False, **options
    ).metrics["value"]


def test_audit_matches_indexes_and_takes_arrays_of_labels():
    clean = figures(POINTS, LABELS)
    assert np.allclose(figures(FRAME, LABELS.set_axis(NAMES).iloc[ORDER]), clean, equal_nan=True)
    assert np.allclose(figures(TENSOR, torch.tensor(LABELS.to_numpy())), clean, equal_nan=True)
    with pytest.warns(AuditWarning, match="'file' is left out"):
        by_column = figures(FRAME, LABELS.assign(file=NAMES).iloc[ORDER])
    assert np.allclose(by_column, clean, equal_nan=True)
    with pytest.raises(ValueError, match="same row numbers in different orders"):
        figures(pd.DataFrame(POINTS), LABELS.iloc[ORDER])


def test_audit_drops_unlabelled_rows_and_names_the_users_row():
    labels = pd.concat([pd.DataFrame({"a": [-1, 0], "b": [0, None], "c": [0, 0]}), LABELS])
    points, drop = np.vstack([np.full((2, 8), np.nan), POINTS]), {"a": -1, "b": ["NA"]}
    assert np.allclose(figures(points, labels, drop=drop), figures(POINTS, LABELS), equal_nan=True)
    points[7] = np.nan
    with pytest.raises(ValueError, match="in row 7 "):
        figures(points, labels, drop=drop)


@pytest.mark.workflow
def test_the_command_and_the_workflow_match_by_id(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    np.savez("x.npz", features=POINTS, names=NAMES)
    table = LABELS.assign(photo=NAMES).iloc[ORDER].to_csv(index=False)
    (tmp_path / "labels.csv").write_text(table + ",,0,unknown.png\n")
    options = [
        "--probe",
        "lda",
        "--shuffles",
        "0",
        "--no-supports",
        "--no-repair",
        "--json",
        "--drop",
        "a=",
    ]
    assert cli.main(["audit", "x.npz", "--labels", "labels.csv", *options]) == 0
    printed = capsys.readouterr()
    assert "x.npz: Took 48 rows of 8 features from 'features'" in printed.err
    values = pd.DataFrame(json.loads(printed.out)["metrics"])["value"].astype(float)
    assert np.allclose(values, figures(POINTS, LABELS), equal_nan=True)

    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": "x.npz"}
    datasets = {"d": dataset | {"drop": {"a": [""]}}}
    Project(tmp_path, run={"datasets": ["d"]}, datasets=datasets).run("embeddings")
    with open_embeddings(tmp_path / "results/embeddings/d/x.h5") as file:
        assert np.array_equal(file.vectors, POINTS[ORDER])
