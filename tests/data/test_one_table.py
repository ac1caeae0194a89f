"""Labels and features in one file, and rows that are matched by their ids in any container."""

import tracemalloc
from argparse import Namespace

import anndata
import h5py
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from composcope import ConceptModel, cli, headline
from composcope.cli.reading import labels_of, opened, selection_of
from composcope.data.arguments import in_memory
from composcope.data.inputs import check_inputs
from planted import additive, grid
from workflows import Project

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
CODES = grid(3, 3, repeats=6)
COUNT, RNG = len(CODES), np.random.default_rng(0)
LABELS = pd.DataFrame({"moa": np.take(["x", "y", "z"], CODES["a"]), "week": CODES["b"] + 1})
POINTS = additive(CODES, 6, noise=0.3)
FEATURES = pd.DataFrame(POINTS).add_prefix("Cells_")
# Counts that all differ, ties, and a constant.
MORE = FEATURES.assign(Area=RNG.choice(9000, COUNT, False), Tied=RNG.random(COUNT).round(1), One=1)
TABLE = pd.concat([LABELS, MORE], axis=1).assign(
    Metadata_dose=0.5, ImageNumber=range(1, COUNT + 1), note="fine", empty=np.nan
)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def read(path, key=None, **flags):
    """The matrix and labels that a command would audit, and the vectors' account of themselves."""
    path = cli._path(path)
    chosen = selection_of(Namespace(embeddings=[path], drop=[], concepts=[*LABELS], **flags))
    with opened(path, key, labels_of([path], chosen), chosen) as found:
        return found.sample.reader.matrix[:], found.sample.codes, found.vectors


@pytest.mark.parametrize("labelled_twice", [False, True])
@pytest.mark.parametrize("kind", ["csv", "parquet", "excel"])
def test_one_file_gives_every_feature_and_names_the_other_columns(kind, labelled_twice, capsys):
    getattr(TABLE, f"to_{kind}")("t.xlsx", index=False)
    matrix, codes, _ = read("t.xlsx", **{"labels": cli._path("t.xlsx")} if labelled_twice else {})
    assert np.allclose(matrix, MORE) and np.array_equal(codes, CODES)
    left_out = "'moa', 'week', 'Metadata_dose', 'ImageNumber', 'note', 'empty'."
    assert f"Took 54 rows of 9 features, and left out {left_out}" in capsys.readouterr().err


def test_features_are_chosen_by_pattern_and_a_blank_names_the_way_out():
    TABLE.assign(Tied=TABLE["Tied"].mask(CODES.index == 5)).to_csv("t.csv")
    with pytest.raises(ValueError, match=r"'Tied' are blank.* row 5 .*--features '!Tied'"):
        read("t.csv")
    assert read("t.csv", features=["!Tied"])[2].columns == [*MORE.drop(columns="Tied")]
    assert np.allclose(read("t.csv", features=["Cells_*"])[0], POINTS)
    with pytest.raises(ValueError, match="Unknown feature 'Nuclei_"):
        read("t.csv", features=["Nuclei_*"])


@pytest.mark.parametrize("cell", ["(1.5)", "1.5-", "1 250", "1.250,5", "1,5"])
def test_a_formatted_number_is_refused_and_costs_no_feature(cell):
    TABLE.assign(Area=[cell, "2"] * (COUNT // 2)).to_csv("t.csv", sep=";")
    with pytest.raises(ValueError, match="'Area'"):
        read("t.csv")


def test_a_constant_column_does_no_harm():
    assert headline(FEATURES.assign(c=7), LABELS) == pytest.approx(headline(POINTS, LABELS))


def test_fit_and_predict_take_one_table():
    TABLE.to_csv("t.csv", index=False)
    assert cli.main(["fit", "t.csv", "--concepts", "moa", "week"]) == 0
    assert [*ConceptModel.load("model.h5").feature_names_in_] == [*MORE]
    TABLE.iloc[:3, ::-1].drop(columns="moa").to_csv("new.csv", index=False)
    assert cli.main(["predict", "model.h5", "new.csv", "--out", "p.csv"]) == 0
    predicted = pd.read_csv("p.csv")
    assert predicted[[*LABELS]].equals(LABELS[:3]) and predicted["ImageNumber"].tolist() == [
        1,
        2,
        3,
    ]


def write_cells(path, X=None, **obsm):
    """By hand, since not every anndata can write pandas 3's text."""
    count = len(next(iter(obsm.values()), X)) if obsm else X.shape[0]
    names = pd.Index([f"cell{row}" for row in range(count)], dtype=object)
    moa = pd.Categorical.from_codes(np.resize(CODES["a"], count), pd.Index([*"xyz"], dtype=object))
    obs = pd.DataFrame({"moa": moa, "week": np.resize(LABELS["week"], count)}, names)
    genes = pd.Index([f"g{n}" for n in range(0 if X is None else X.shape[1])], dtype=object)
    parts = {"obs": obs, "var": pd.DataFrame(index=genes), "obsm": obsm}
    with h5py.File(path, "w") as file:
        for name, part in (parts | ({} if X is None else {"X": X})).items():
            anndata.io.write_elem(file, name, part)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_matrix, sparse.csc_matrix])
def test_an_h5ad_file_gives_x_and_never_its_umap(form):
    write_cells("c.h5ad", form(POINTS), X_umap=POINTS[:, :2])
    matrix, codes, _ = read("c.h5ad")
    assert np.allclose(matrix, POINTS) and np.array_equal(codes, CODES)
    assert np.allclose(read("c.h5ad", features=["g[12]"])[0], POINTS[:, 1:3])


def test_several_arrays_of_an_h5ad_file_are_listed():
    write_cells("c.h5ad", POINTS, X_pca=POINTS[:, :4])
    with pytest.raises(ValueError, match=r"'obsm/X_pca' \(54, 4\), 'X'"):
        read("c.h5ad")
    write_cells("c.h5ad", X_umap=POINTS[:, :2])
    with pytest.raises(ValueError, match="Name one as the key"):
        read("c.h5ad")


def test_a_large_x_is_never_read():
    write_cells("c.h5ad", POINTS, X_pca=POINTS[:, :4])
    with h5py.File("c.h5ad", "a") as file:
        del file["X"]
        file.create_dataset("X", (COUNT, 10**8), "f4")
    tracemalloc.start()
    matrix, peak = read("c.h5ad", "obsm/X_pca")[0], tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert np.allclose(matrix, POINTS[:, :4]) and peak < 5e7


@pytest.mark.workflow
def test_the_workflow_takes_one_file_and_compares_its_arrays(tmp_path):
    TABLE.to_csv("t.csv", index=False)
    write_cells("c.h5ad", X_pca=POINTS, X_noise=RNG.normal(size=(COUNT, 6)))
    common = {"kind": "embeddings", "concepts": [*LABELS]}
    datasets = {
        "t": common | {"embeddings": "t.csv", "features": ["Cells_*"]},
        "c": common | {"embeddings": "c.h5ad", "key": ["obsm/X_pca", "obsm/X_noise"]},
    }
    project = Project(tmp_path, run={"datasets": ["t", "c"]}, datasets=datasets)
    project.run("metrics")
    rows = project.table("metrics.csv").query("metric == 'pair_transfer' and concept == ''")
    found, expected = rows.set_index("model")["value"], headline(POINTS, LABELS)["pair_transfer"]
    assert found[["t", "obsm/X_pca"]].tolist() == pytest.approx([expected] * 2)
    assert found["obsm/X_noise"] < 0.3


IDS = {
    "text": np.array([f"well {row}" for row in range(COUNT)]),
    "numbers": RNG.choice(10**6, COUNT, replace=False),
    "from 0": np.arange(COUNT),
    "from 1": np.arange(COUNT) + 1,
    "zeros": np.array([f"{row + 1:05}" for row in range(COUNT)]),
    "floats": np.arange(COUNT) + 1001.0,
}
LABELS_IN = {
    "column": lambda labels, name: labels.rename_axis(name).reset_index(),
    "index": lambda labels, name: labels.rename_axis(name),
    "Series": lambda labels, name: {"moa": labels["moa"], "week": labels["week"][::-1]},
    "lists": lambda labels, name: labels.rename_axis(name).reset_index().to_dict("list"),
}
EMBEDDINGS_IN = {
    "column": lambda points, name: points.rename_axis(name).reset_index(),
    "index": lambda points, name: points.rename_axis(name),
    "mapping": lambda points, name: dict(zip(points.index, points.to_numpy(), strict=True)),
}
FILES = {
    "e.csv": lambda points, name: points.rename_axis(name).to_csv("e.csv"),
    "e.parquet": lambda points, name: points.rename_axis(name).to_parquet("e.parquet"),
    "e.npz": lambda points, name: np.savez(
        "e.npz", x=points, **{name: np.array(points.index.tolist())[:, None]}
    ),
}


@settings(max_examples=150, suppress_health_check=["function_scoped_fixture"])
@given(
    st.sampled_from([*IDS]),
    st.sampled_from([*LABELS_IN]),
    st.sampled_from([*EMBEDDINGS_IN, *FILES]),
    st.lists(st.sampled_from(["SubjectID", "image", "q"]), min_size=2, max_size=2),
    st.integers(0, 99),
)
def test_shuffled_rows_keep_their_labels(kind, labels_in, embeddings_in, names, seed):
    rng = np.random.default_rng(seed)
    labels, points = (
        table.set_axis(IDS[kind]).iloc[rng.permutation(COUNT)] for table in (LABELS, FEATURES)
    )
    if embeddings_in in FILES:
        FILES[embeddings_in](points, names[1])
        labels.rename_axis(names[0]).to_csv("l.csv")
        matrix, codes, _ = read(embeddings_in, labels=cli._path("l.csv"))
    else:
        held = (
            EMBEDDINGS_IN[embeddings_in](points, names[1]),
            LABELS_IN[labels_in](labels, names[0]),
        )
        sample = check_inputs(*in_memory(*held, {})).sample
        matrix, codes = sample.reader.matrix, sample.codes
    order, expected = np.argsort(matrix[:, 0]), np.argsort(POINTS[:, 0])
    assert np.allclose(matrix[order], POINTS[expected])
    assert np.array_equal(codes[order], CODES.iloc[expected])


def test_ids_that_disagree_and_shuffled_rows_without_ids_are_refused():
    order = RNG.permutation(COUNT)
    ids = {"well": IDS["text"], "n": IDS["from 1"]}
    with pytest.raises(ValueError, match=r"in one way by 'well'.* in another by 'n'"):
        headline(FEATURES.assign(**ids).assign(n=order + 1), LABELS.assign(**ids))
    with pytest.raises(ValueError, match="both have 'moa', but in different orders"):
        headline(FEATURES.assign(moa=LABELS["moa"]).iloc[order].reset_index(drop=True), LABELS)


def test_a_plate_and_a_well_together_are_an_id():
    keys = {"Metadata_Plate": np.arange(COUNT) // 9, "Metadata_Well": np.arange(COUNT) % 9}
    FEATURES.assign(**keys).sample(frac=1, random_state=0).to_csv("e.csv", index=False)
    LABELS.assign(**keys).to_csv("l.csv", index=False)
    matrix, codes, _ = read("e.csv", labels=cli._path("l.csv"))
    assert np.array_equal(codes[np.argsort(matrix[:, 0])], CODES.iloc[np.argsort(POINTS[:, 0])])
