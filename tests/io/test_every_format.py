"""The same data in every format, with ids in another order and stray columns.

Each must give the clean result, or a refusal that names the cause. None may give another result.
"""

import json
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.io
import scipy.sparse
import torch
from pyarrow import parquet
from safetensors.numpy import save_file

from composcope import ConceptModel, audit, headline, plan
from composcope.cli import main
from composcope.cli.reading import labels_of, opened
from h5ad_layout import h5ad_frame
from planted import additive, grid, said

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")

CODES = grid(3, 4, repeats=6)
POINTS = additive(CODES, 12, noise=0.3).astype(np.float32)
IDS = np.array([f"item{row:02d}" for row in range(len(CODES))])
LABELS = pd.DataFrame({"kind": "k" + CODES["a"].astype(str), "site": "s" + CODES["b"].astype(str)})
FEATURES = pd.DataFrame(POINTS).add_prefix("f")
STRAYS = pd.DataFrame(
    {
        "ImageNumber": np.arange(len(CODES)) % 24 // 2,
        "kind_code": 10 * CODES["a"],
        "Image_Metadata_Row": CODES["b"] // 2,
        "note": "fine",
    }
)
TABLE = pd.concat([STRAYS, FEATURES], axis=1).assign(name=IDS)
COUNTS = pd.DataFrame({"name": IDS, "n_tokens": np.arange(len(IDS)) * 7 % 11})


def hdf5(path, links=None, attributes=None, **arrays):
    with h5py.File(path, "w") as file:
        file.update(arrays | (links or {}))
        file.attrs.update(attributes or {})


def h5ad(path, as_table=False):
    with h5py.File(path, "w") as file:
        h5ad_frame(file.create_group("obs"), {"_index": IDS.tolist()})
        file.create_group("var")["_index"] = [b"gene"]  # As SeuratDisk writes it, with no type.
        file.create_group("obsm/receptors").attrs["encoding-type"] = "awkward-array"
        if as_table:
            columns = {"_index": IDS.tolist()} | FEATURES.to_dict("list")
            h5ad_frame(file.create_group("obsm/protein"), columns)
        else:
            file["obsm/X_pca"] = POINTS


def old_h5ad(path):
    obs = np.array([(name,) for name in IDS], [("index", "S6")])
    var = np.array([(name,) for name in FEATURES], [("index", "S3")])
    hdf5(path, X=POINTS, obs=obs, var=var)


def two_headers(path):
    header = [("Image", name) for name in ("name", "Metadata_Well")]
    header += [(part, f"Shape{number}") for part in ("Nuclei", "Cells") for number in range(6)]
    header.append(("Cells", "Metadata_Well"))
    table = pd.concat([TABLE[["name", "note"]], FEATURES, TABLE[["note"]]], axis=1)
    table.set_axis(pd.MultiIndex.from_tuples(header), axis=1).to_csv(path, index=False)


def sparse_with_ids(path):
    scipy.sparse.save_npz(path, scipy.sparse.csr_array(POINTS))
    with np.load(path) as parts:
        parts = dict(parts)
    np.savez(path, ids=IDS, **parts)


def vector_column(cells):
    return lambda path: COUNTS.assign(embedding=cells).to_csv(path, index=False)


def arrow(path, **columns):
    parquet.write_table(pa.table(columns), path)


LISTS = POINTS.tolist()
TENSOR = torch.tensor(POINTS)
READ = {
    "table.csv": lambda path: TABLE.to_csv(path),
    "table.tsv.gz": lambda path: TABLE.to_csv(path, sep="\t", index=False),
    "table.parquet": lambda path: TABLE.set_index("name").to_parquet(path),
    "table.xlsx": lambda path: TABLE.to_excel(path, index=False),
    "table.json": lambda path: TABLE.to_json(path, orient="records"),
    "table.jsonl": lambda path: TABLE.to_json(path, orient="records", lines=True),
    "two_headers.csv": two_headers,
    "lists.csv": vector_column(LISTS),
    "lists_of_one.csv": vector_column([[row] for row in LISTS]),
    "lists.parquet": lambda path: COUNTS.assign(clip=LISTS).to_parquet(path),
    "arrays.npz": lambda path: np.savez(path, x=POINTS, ids=IDS, labels=CODES),
    "packed.npz": lambda path: np.savez_compressed(path, x=POINTS, ids=IDS),
    "sparse.npz": sparse_with_ids,
    "arrays.h5": lambda path: hdf5(path, x=POINTS, ids=IDS.astype("S")),
    "cells.h5ad": h5ad,
    "protein.h5ad": lambda path: h5ad(path, as_table=True),
    "old.h5ad": old_h5ad,
    "arrays.mat": lambda path: scipy.io.savemat(path, {"x": POINTS, "ids": IDS.astype(object)}),
    "tensors.pt": lambda path: torch.save({"x": TENSOR, "ids": IDS.tolist()}, path),
    "by_name.pt": lambda path: torch.save(dict(zip(IDS.tolist(), TENSOR, strict=True)), path),
    "with_graph.pt": lambda path: torch.save(
        {"x": TENSOR, "ids": IDS.tolist(), "graph": torch.eye(3).to_sparse()}, path
    ),
}
# These hold nothing but the matrix, so they are in the labels' order.
BARE = {
    "bare.npy": np.save,
    "bare.mtx": scipy.io.mmwrite,
    "bare.safetensors": lambda path, x: save_file({"x": x}, path, metadata={"format": "np"}),
    "bare.pt": lambda path, x: torch.save({"x": torch.tensor(x), "options": {"epochs": 3}}, path),
}
IDS_NOT_READ = {
    "struct.mat": (
        lambda path: scipy.io.savemat(path, {"x": POINTS, "meta": {"ids": IDS.astype(object)}}),
        "'meta' (a MATLAB struct",
    ),
    "tuples.pt": (
        lambda path: torch.save({"x": TENSOR, "samples": [(str(id), 0) for id in IDS]}, path),
        "'samples' (a list",
    ),
    "places.pt": (
        lambda path: torch.save({"x": TENSOR, "row_of": dict.fromkeys(IDS.tolist(), 0)}, path),
        "'row_of' (a dict",
    ),
    "metadata.safetensors": (
        lambda path: save_file({"x": POINTS}, path, metadata={"ids": json.dumps(IDS.tolist())}),
        "'metadata/ids'",
    ),
    "link.h5": (
        lambda path: hdf5(path, {"ids": h5py.ExternalLink("ids.h5", "ids")}, x=POINTS),
        "'ids' (a link)",
    ),
    "attribute.h5": (
        lambda path: hdf5(path, attributes={"ids": IDS.tolist()}, x=POINTS),
        "'@ids' (an attribute)",
    ),
    "pickle.npz": (lambda path: np.savez(path, x=POINTS, ids=IDS.astype(object)), "a pickle"),
    "nested.parquet": (
        lambda path: arrow(path, embedding=LISTS, image=[{"path": str(id)} for id in IDS]),
        "'image' (nested fields)",
    ),
}
REFUSED = IDS_NOT_READ | {
    "only_struct.mat": (lambda path: scipy.io.savemat(path, {"s": {"x": POINTS}}), "MATLAB struct"),
    "parts.parquet": (Path.mkdir, "is a folder"),
    "columns.json": (lambda path: TABLE.to_json(path), "orient='records'"),
    "table.zip": (lambda path: TABLE.to_csv(path), "a zip file of 'table'"),
    "blocks.h5": (
        lambda path: hdf5(path, {"df/block0_values": POINTS, "df/block1_values": CODES}),
        "only some of its columns",
    ),
    "boxes.parquet": (
        lambda path: TABLE.assign(box=[[0, 0, 9, 9]] * len(TABLE)).to_parquet(path),
        "could be the vectors in 'box'",
    ),
    "numpy_scalars.csv": (vector_column([list(row) for row in POINTS]), "seems to hold vectors"),
    "printed.csv": (vector_column([str(row) for row in POINTS]), "seems to hold vectors"),
    "braces.csv": (vector_column([f"{{{str(row)[1:-1]}}}" for row in LISTS]), "seems to hold"),
    "first_blank.csv": (vector_column([None, *LISTS[1:]]), "row 0 (counting from 0) has no vector"),
    "spark.parquet": (
        lambda path: arrow(path, **COUNTS, vector=[{"values": row} for row in LISTS]),
        "seems to hold vectors",
    ),
}
ORDER = np.random.default_rng(0).permutation(len(IDS))


def rows_by_label(path, **settings):
    """Read the file as the commands do. Each row of the result has its labels and its vector."""
    LABELS.assign(id=IDS).iloc[ORDER].to_csv(path.with_name("labels.csv"), index=False)
    settings |= {"labels": str(path.with_name("labels.csv")), "embeddings": str(path)}
    with opened(path, None, labels_of([path], settings), settings) as inputs:
        sample = inputs.sample
        return sample.codes, sample.reader.take(np.arange(sample.count)) + sample.reader.mean


@pytest.mark.parametrize("name", [*READ, *BARE, *REFUSED])
def test_a_file_gives_the_clean_result_or_names_the_cause(name, tmp_path):
    path = tmp_path / name
    if name in REFUSED:
        write, cause = REFUSED[name]
        write(path)
        with pytest.raises(ValueError, match=name) as refusal:
            rows_by_label(path)
        assert cause in str(refusal.value)
        return
    rows = ORDER if name in BARE else np.arange(len(IDS))
    if name in BARE:
        BARE[name](path, POINTS[ORDER])
    else:
        READ[name](path)
    codes, points = rows_by_label(path)
    assert np.array_equal(codes, CODES.iloc[rows])
    assert points == pytest.approx(POINTS[rows], abs=1e-5)


@pytest.mark.parametrize("name", [*IDS_NOT_READ, "table.csv"])
def test_position_settles_it(name, tmp_path):
    write = READ.get(name) or IDS_NOT_READ[name][0]
    write(tmp_path / name)
    codes, _ = rows_by_label(tmp_path / name, match="position")
    assert np.array_equal(codes, CODES.iloc[ORDER])


def test_the_command_and_the_page_say_what_was_read(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    TABLE.to_csv("table.csv", index=False)
    LABELS.assign(id=IDS).iloc[ORDER[:60]].to_csv("labels.csv", index=False)
    words = ["table.csv", "--labels", "labels.csv"]
    assert main(["audit", *words, "--probe", "lda", "--shuffles", "0", "--no-repair"]) == 0
    assert main(["fit", *words]) == 0
    account = (
        "Took 72 rows of 12 features, and left out 'ImageNumber' (a counter), "
        "'Image_Metadata_Row', 'note', 'name', 'kind_code' (a code of kind). "
        "Rows met their labels by id: id = name. Of these rows, 60 are used."
    )
    assert capsys.readouterr().err.count(account) == 2
    assert account.replace("'", "&#39;") in Path("audit/report.html").read_text()
    assert main(["predict", "model.h5", "table.csv"]) == 0
    assert "Took 72 rows of 12 features, and left out" in capsys.readouterr().err


def test_counts_flags_and_named_columns_stay_features(tmp_path):
    rng = np.random.default_rng(0)
    measured = {"count": rng.poisson(5, 72), "area": rng.integers(900, size=72)}
    table = FEATURES.assign(**measured, flag=CODES["a"] // 2)
    assert list(ConceptModel().fit(table, LABELS).feature_names_in_) == list(table)
    TABLE.to_csv(tmp_path / "table.csv", index=False)
    _, points = rows_by_label(tmp_path / "table.csv", features=["f*", "ImageNumber", "kind_code"])
    assert points.shape[1] == 14


def test_a_default_index_beside_a_shuffle_of_it_is_unclear():
    with pytest.raises(ValueError, match="same row numbers in different orders"):
        headline(FEATURES, LABELS.iloc[ORDER])
    in_that_order = FEATURES.iloc[ORDER].reset_index(drop=True)
    found = headline(in_that_order, LABELS.iloc[ORDER], match="position")
    assert found == pytest.approx(headline(FEATURES, LABELS))
    with pytest.raises(ValueError, match="`match` must be one of"):
        headline(FEATURES, LABELS, match="order")


def test_if_nothing_is_readable_by_position_the_first_step_is_to_check_the_order():
    quick = {"probe": "lda", "shuffles": 0, "repair": False}
    assert "First check that" in said(audit(POINTS[ORDER], LABELS, **quick))
    assert "First check that" not in said(audit(POINTS, LABELS, **quick))
    by_id = audit(FEATURES.iloc[ORDER].set_axis(IDS), LABELS.set_axis(IDS), **quick)
    assert "First check that" not in said(by_id)


def test_a_first_row_is_left_out_only_with_a_word(tmp_path, capsys):
    rows = "".join(f"{['lab', 'collie'][row % 2]},{row % 3}\n" for row in range(12))
    (tmp_path / "units.csv").write_text(f"breed,age\nname,years\n{rows}")
    assert main(["plan", str(tmp_path / "units.csv")]) == 0
    assert "Row 2 of units.csv ('name', 'years')" in capsys.readouterr().err
    (tmp_path / "pug.csv").write_text(f"breed,age\npug,NA\n{rows}")
    assert main(["plan", str(tmp_path / "pug.csv")]) == 2
    assert "'NA'" in capsys.readouterr().err


def test_a_split_of_zeros_and_ones_is_refused_and_words_are_not():
    is_one = np.arange(len(LABELS)) % 3 > 0
    with pytest.raises(ValueError, match="only 0 and 1"):
        ConceptModel().fit(POINTS, LABELS, split=is_one.astype(int))
    model = ConceptModel().fit(POINTS, LABELS, split=np.where(is_one, "train", "val"))
    assert model.rows_["summed"] == is_one.sum()


def test_a_concept_may_have_the_name_of_a_plans_column():
    table = plan(LABELS[6:].set_axis(["suit", "rank"], axis=1))
    assert table.iloc[0][["suit", "rank_value", "rank"]].tolist() == ["k0", "s0", 1]


def test_a_table_in_obsm_is_predicted_by_its_columns_names(tmp_path, capsys):
    h5ad(tmp_path / "cells.h5ad", as_table=True)
    backwards = FEATURES.iloc[:, ::-1]
    ConceptModel().fit(backwards, LABELS).save(tmp_path / "model.h5")
    files = [str(tmp_path / name) for name in ("model.h5", "cells.h5ad", "said.csv")]
    assert main(["predict", *files[:2], "--key", "obsm/protein", "--out", files[2]]) == 0
    assert pd.read_csv(files[2])[["kind", "site"]].equals(LABELS)
