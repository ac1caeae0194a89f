"""One way in: Python, the commands and the workflow take the same input alike."""

import io
import re
import warnings

import numpy as np
import pandas as pd
import pytest
import sklearn
import torch
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch.utils.data import DataLoader, TensorDataset

from composcope import AuditWarning, ConceptModel, audit, cli, embed, headline
from composcope.core.design import one_hot
from composcope.io.vectors import open_vectors
from planted import additive, grid, said
from workflows import Project

pytestmark = pytest.mark.filterwarnings("ignore::composcope.AuditWarning")
QUICK = {"probe": "additive", "shuffles": 0, "experiments": [], "repair": False}
CODES = grid(3, 4, 2, 2, repeats=4)
POINTS = additive(CODES, 16, noise=1).astype(np.float32)
CLEAN = pd.DataFrame({"glaze": np.take(["ash", "salt", "tin"], CODES["a"]), "form": CODES["b"]})
UNTIDY = pd.DataFrame(
    {
        "glaze": CLEAN["glaze"].mask(CODES.index % 7 == 0),
        "weight": (CODES["b"] + np.random.default_rng(0).random(192)).round(4),
        "marks": np.take([None, "chip", "stamp", "stamp|chip"], CODES["c"] + 2 * CODES["d"]),
    }
)
UNTIDY.loc[5, "marks"] = "crack"
TIDYING = {"bin": {"weight": 4}, "tags": {"marks": "|"}, "missing": "skip"}
BITS = np.packbits(additive(CODES, 128, noise=2) > 0, axis=1)

# The embeddings, the labels, the settings, and what every entry point must say.
CASES = {
    "clean": (POINTS, CLEAN, {}, None),
    "untidy": (POINTS, UNTIDY, TIDYING, "the tags 'crack' are left out"),
    "blank": (POINTS, UNTIDY[["glaze"]].join(CLEAN["form"]), {}, "'glaze' has no label.*`missing`"),
    "dropped blank": (
        POINTS,
        UNTIDY[["glaze"]].join(CLEAN["form"]),
        {"drop": {"glaze": [""]}},
        None,
    ),
    "blank rows": (
        POINTS,
        CLEAN.mask(np.c_[CODES.index % 9, CODES.index % 3] == 0),
        {"missing": "skip"},
        "128 of 192 rows",
    ),
    "NA in numbers": (
        POINTS,
        CLEAN.assign(form=UNTIDY["weight"].astype(object).mask(CODES.index % 9 == 0, "NA")),
        {"missing": "skip", "bin": {"form": 4}},
        "22 of 'form'",
    ),
    "lookalike": (POINTS, CLEAN.replace({"tin": "Ash"}), {}, "differ only in case"),
    "unknown": (
        POINTS,
        CLEAN.replace({"tin": "unknown"}),
        {},
        r'missing="skip".*literal=\["unknown"\]',
    ),
    "skipped": (
        POINTS,
        CLEAN.replace({"tin": "?"}),
        {"missing": "skip"},
        "'\\?' counts as a blank",
    ),
    "literal": (POINTS, CLEAN.replace({"tin": "NA"}), {"literal": "NA"}, None),
    "lists": (POINTS, CLEAN.replace({"tin": "ash|salt"}), {}, "name the column in `tags`"),
    "one group": (POINTS, CLEAN.assign(lab="x"), {"groups": "lab"}, "`groups` has only one value"),
    "bad bin": (POINTS, CLEAN, {"bin": {"glaze": 2}}, "'ash' is no number"),
    "bad tags": (POINTS, CLEAN, {"tags": {"glase": "|"}}, "Did you mean 'glaze'"),
    "NaN": (
        np.where(CODES.index.to_numpy()[:, None] == 3, np.nan, POINTS),
        CLEAN,
        {},
        "NaN.* row 3",
    ),
    "short": (POINTS[1:], CLEAN, {}, "191 embeddings but 192 rows"),
    "packed": (BITS, CLEAN, {}, "packed bits"),
}
REFUSED = {"blank", "unknown", "one group", "bad bin", "bad tags", "NaN", "short"}


def in_python(call):
    def run(points, labels, settings, _folder, _capsys):
        with warnings.catch_warnings(record=True, action="always") as caught:
            try:
                return call(points, labels, **settings), " ".join(str(w.message) for w in caught)
            except ValueError as error:
                return None, str(error)

    return run


def saved(points, labels, folder):
    np.save(folder / "x.npy", points)
    labels.to_csv(folder / "labels.csv", index=False)


def command(name):
    def run(points, labels, settings, folder, capsys):
        saved(points, labels, folder)
        words = [name, str(folder / "x.npy"), "--labels", str(folder / "labels.csv")]
        for key, value in settings.items():
            items = value.items() if isinstance(value, dict) else []
            texts = [f"{column}={v[0] if isinstance(v, list) else v}" for column, v in items]
            words += [f"--{key}={text}" for text in texts or [value]]
        quick = ["--probe=additive", "--shuffles=0", "--no-supports", "--no-repair"]
        if cli.main([*words, "--out", str(folder / "out"), *quick * (name == "audit")]):
            return None, capsys.readouterr().err
        if name == "fit":
            return ConceptModel.load(folder / "out").score(points, labels), capsys.readouterr().err
        return transfer_in(folder / "out"), capsys.readouterr().err

    return run


def transfer_in(folder):
    return pd.read_csv(folder / "metrics.csv").query("metric == 'pair_transfer'")["value"].iloc[0]


def workflow(points, labels, settings, folder, _capsys, succeed):
    saved(points, labels, folder)
    dataset = {"kind": "embeddings", "labels": "labels.csv", "embeddings": "x.npy", **settings}
    run = Project(folder, run={"datasets": ["d"]}, datasets={"d": dataset}).run(
        "metrics", succeed=succeed
    )
    return transfer_in(folder / "results") if succeed else None, run.output


def transfer(points, labels, **settings):
    return headline(points, labels, **settings)["pair_transfer"]


def fitted_score(points, labels, **settings):
    return ConceptModel().fit(points, labels, **settings).score(points, labels)


ENTRIES = {
    "audit": (in_python(lambda *a, **k: audit(*a, **k, **QUICK).value("pair_transfer")), transfer),
    "headline": (in_python(transfer), transfer),
    "fit": (in_python(fitted_score), fitted_score),
    "audit command": (command("audit"), transfer),
    "fit command": (command("fit"), fitted_score),
}


@pytest.mark.parametrize(
    ("entry", "case"),
    [
        *((entry, case) for entry in ENTRIES for case in CASES),
        *(
            pytest.param("workflow", case, marks=pytest.mark.workflow)
            for case in ("untidy", "blank", "one group", "packed")
        ),
    ],
)
def test_every_entry_point_says_and_gives_the_same(entry, case, tmp_path, capsys, without_figures):
    points, labels, settings, message = CASES[case]
    if entry == "workflow":
        found, said = workflow(points, labels, settings, tmp_path, capsys, case not in REFUSED)
    else:
        found, said = ENTRIES[entry][0](points, labels, settings, tmp_path, capsys)
    assert re.search(message or "", said), said
    if case in REFUSED:
        assert found is None
    else:
        reference = transfer if entry == "workflow" else ENTRIES[entry][1]
        assert found == pytest.approx(reference(points, labels, **settings), abs=1e-6)


def test_bins_and_tags_equal_the_table_tidied_by_hand():
    by_hand = CODES.set_axis(["glaze", "weight", "marks:chip", "marks:stamp"], axis=1)
    by_hand.loc[5, ["marks:chip", "marks:stamp"]] = 0
    labels = UNTIDY.assign(glaze=CLEAN["glaze"])
    as_lists = labels.assign(marks=labels["marks"].map(lambda cell: cell.split("|"), "ignore"))
    expected = headline(POINTS, by_hand, details=True)["pairs"]
    for table in (labels, as_lists):
        found = headline(POINTS, table, details=True, **TIDYING)["pairs"]
        pd.testing.assert_frame_equal(found, expected, atol=1e-6)


@pytest.mark.parametrize(
    "blanked",
    [
        lambda column, gone: column.mask(gone),
        lambda column, gone: column.astype("Int8").mask(gone),
        lambda column, gone: column.astype("category").mask(gone),
        lambda column, gone: column.astype(str).mask(gone, " "),
        lambda column, gone: np.ma.masked_array(column, gone),
        lambda column, gone: [None if g else value for value, g in zip(column, gone, strict=True)],
        lambda column, gone: torch.tensor(column.mask(gone).to_numpy()),
        lambda column, gone: pd.to_datetime(column).mask(gone),
    ],
)
def test_a_blank_is_never_a_value_and_a_pair_uses_the_rows_with_both_labels(blanked):
    gone = np.random.default_rng(0).random(192) < 0.3
    labels = {"glaze": CLEAN["glaze"], "form": blanked(CLEAN["form"], gone)}
    expected = headline(POINTS[~gone], CLEAN[~gone], details=True)["pairs"]
    found = headline(POINTS, labels, missing="skip", details=True)["pairs"]
    # The images are dealt into folds by their distance from the mean, which the blank rows move.
    same = expected["metric"] != "pair_transfer_seen"
    pd.testing.assert_frame_equal(found[same], expected[same], atol=1e-5)


def test_a_third_concepts_blank_stands_for_its_mean_factor():
    assert one_hot(np.array([[1, -1]]), [2, 4]).toarray().tolist() == [[0, 1, *[0.25] * 4]]


def test_the_verdict_needs_no_complete_row(tmp_path):
    labels = grid(3, 3, 3, repeats=12)
    points = additive(labels, noise=0.3)
    blanked = labels.mask(np.arange(324)[:, None] % 3 == np.arange(3))
    with pytest.warns(AuditWarning, match="0 of 324 rows have every label"):
        result = audit(points, blanked, missing="skip")
    assert result.value("pair_transfer") > 0.95
    assert result.tables["associations"]["images"].tolist() == [108] * 3
    result.save(tmp_path)
    assert "too few rows have every label" in (tmp_path / "report.html").read_text()


def test_other_analyses_use_the_complete_rows_and_point_at_the_right_ones():
    labels = CODES.astype(float).mask(np.random.default_rng(0).random(CODES.shape) < 0.1)
    complete, options = labels.notna().all(axis=1), QUICK | {"experiments": ["interactions"]}
    found = audit(POINTS, labels, missing="skip", **options)
    expected = audit(POINTS[complete], labels[complete], **options)
    assert found.value("r2_whitened") == pytest.approx(expected.value("r2_whitened"))
    rows = labels.index[complete][expected.tables["worst_combinations"]["row"]]
    assert found.tables["worst_combinations"]["row"].tolist() == rows.tolist()
    for row in found.tables["weakest_pairs"].itertuples():
        assert str(labels.loc[row.row, row.concept]) == row.label


def test_targets_decide_the_overall_figures_and_the_findings():
    points = POINTS - additive(CODES[["a"]], 16)  # The first concept is not encoded.
    everything, aimed = (audit(points, CODES, **QUICK, targets=t) for t in (None, ["b", "c"]))
    for metric in ("pair_transfer", "parallelism", "accuracy", "r2_logit"):
        expected = np.mean([everything.value(metric, name) for name in "bc"])
        assert aimed.value(metric) == pytest.approx(expected)
    assert set(aimed.tables["pairs"]["concept"]) == {"b", "c"}
    assert set(aimed.tables["pairs"]["other"]) == set("abcd")
    assert ["a cannot be read" in said(r) for r in (everything, aimed)] == [
        True,
        False,
    ]
    with pytest.raises(ValueError, match="Unknown concept 'z'"):
        headline(points, CODES, targets=["z"])


def test_collapsed_embeddings_only_warn_in_a_training_loop():
    with pytest.warns(AuditWarning, match="collapsed"):
        found = headline(np.ones((192, 4)), CLEAN, details=True)
    assert found["pair_transfer"] == found["parallelism"] == 0
    assert (found["pairs"]["value"] == 0).all() and set(found["concepts"]["concept"]) == {*CLEAN}


def test_fit_does_not_look_at_the_labels_of_test_rows():
    test = np.arange(192) % 2 == 1
    hidden = (
        CLEAN.astype(object).mask(np.c_[test, 0 * test] > 0).mask(np.c_[0 * test, test] > 0, "?")
    )
    with warnings.catch_warnings(action="error"):
        model = ConceptModel().fit(POINTS, hidden, split=np.where(test, "test", "train"))
    assert np.allclose(model.mean_, ConceptModel().fit(POINTS[~test], CLEAN[~test]).mean_)


def test_every_method_follows_columns_ids_and_the_spelling_of_numbers(tmp_path):
    ids = [f"pot{row}" for row in range(192)]
    table, labels = pd.DataFrame(POINTS, ids).add_prefix("d"), CLEAN.set_axis(ids)
    ConceptModel(seed=7).fit(table, labels).save(tmp_path / "model.h5")
    model, moved = ConceptModel.load(tmp_path / "model.h5"), table.sort_index(axis=1)
    assert (model.seed, [*model.feature_names_in_]) == (7, [*table])
    places, shuffled = (
        table.columns.get_indexer(moved.columns),
        labels.sample(frac=1, random_state=0),
    )

    pd.testing.assert_frame_equal(model.predict(moved), model.predict(table))
    assert np.allclose(model.erase(moved, "form"), model.erase(table, "form")[:, places])
    assert np.allclose(model.edit(moved, shuffled), model.edit(table, labels)[:, places])
    for spelt in (shuffled.astype({"form": float}), shuffled.astype(str).reset_index(names="file")):
        assert model.score(moved, spelt) == model.score(POINTS, CLEAN) > 0.8
    assert np.allclose(model.compose({"form": "2.0"}), model.compose({"form": np.float32(2)}))
    with pytest.raises(ValueError, match="fitted on the columns 'd0'"):
        model.predict(table.add_suffix("x"))
    with pytest.warns(AuditWarning, match="Training had no 'lead'"):
        assert model.score(POINTS[:2], CLEAN[:2].assign(glaze="lead")) == 0


def test_a_row_counter_is_no_dimension():
    table = pd.DataFrame(POINTS).add_prefix("d")
    for counted in (pd.read_csv(io.StringIO(table.to_csv())), table.assign(image_id=range(9, 201))):
        with pytest.warns(AuditWarning, match="Took 192 rows of 16 features, and left out"):
            assert headline(counted, CLEAN) == pytest.approx(headline(POINTS, CLEAN), abs=1e-5)


def test_a_pipeline_routes_the_groups():
    with sklearn.config_context(enable_metadata_routing=True):
        pipeline = make_pipeline(StandardScaler(), ConceptModel().set_fit_request(groups=True))
        assert pipeline.fit(POINTS, CLEAN, groups=np.arange(192) % 4).score(POINTS, CLEAN) > 0.8
        with pytest.raises(ValueError, match="only one value"):
            pipeline.fit(POINTS, CLEAN, groups=np.zeros(192))


@pytest.mark.parametrize("title", ["My embeddings", "Run 3, epoch 7", "Title" + "," * 15, "# a b"])
@pytest.mark.parametrize("header", [True, False])
def test_a_title_above_embeddings_is_skipped(title, header, tmp_path):
    text = pd.DataFrame(POINTS).add_prefix("d").to_csv(index=False, header=header)
    (tmp_path / "x.csv").write_text(f"{title}\n{text}")
    with open_vectors(tmp_path / "x.csv") as vectors:
        assert np.allclose(vectors.matrix, POINTS)


def test_embed_takes_a_data_loader_and_items_that_are_dicts():
    module, inputs, codes = (
        torch.nn.Linear(16, 3),
        torch.tensor(POINTS),
        torch.tensor(CODES.to_numpy()),
    )
    expected = module(inputs).detach().numpy()
    items = [{"row": row, "pixel_values": x, "glaze": "ash"} for row, x in enumerate(inputs)]
    state = torch.get_rng_state()
    for source in (items, DataLoader(items, 50, shuffle=True)):
        vectors, labels = embed(module, source)
        assert [*labels] == ["row", "glaze"]
        assert np.allclose(vectors, expected[labels["row"]], atol=1e-5)
    assert torch.equal(state, torch.get_rng_state())
    assert np.array_equal(embed(module, DataLoader(TensorDataset(inputs, codes), 7)).labels, CODES)
    with pytest.raises(ValueError, match="shuffles or samples"):
        embed(module, DataLoader(TensorDataset(inputs), 7, shuffle=True))
