import gzip
import io

import pandas as pd
import pytest

from composcope.core.space import encode_labels
from composcope.data.inputs import check_labels
from composcope.data.own import read_items, read_labels
from composcope.io.tables import read_table

CLEAN = "file,colour,size\na/1.png,None,0.5\na/2.png,NA,10\nb/é.png,007,2\nb/4.png,café,0.5\n"
SEMICOLONS = CLEAN.replace(",", ";").replace("0.5", "0,5")


def as_file(write):
    buffer = io.BytesIO()
    write(pd.read_csv(io.StringIO(CLEAN), dtype=str, keep_default_na=False), buffer)
    return buffer.getvalue()


VARIANTS = {
    "semicolons and decimal commas": SEMICOLONS.encode(),
    "separator hint": f"sep=;\n{SEMICOLONS}".encode(),
    "tabs": CLEAN.replace(",", "\t").encode(),
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.encode("utf-16"),
    "UTF-16 without a BOM": CLEAN.encode("utf-16-le"),
    "Windows-1252": CLEAN.encode("cp1252"),
    "CRLF": CLEAN.replace("\n", "\r\n").encode(),
    "blank rows": CLEAN.replace("\n", "\n,,\n\n").encode(),
    "title": f"My mugs,,\nTaken in May, 2024\n\n{CLEAN}".encode(),
    "spaces": CLEAN.replace(",", " ,\u00a0").encode(),
    "backslashes": CLEAN.replace("/", "\\").encode(),
    "spaces as delimiter": CLEAN.replace(",", " ").encode(),
    "gzip": gzip.compress(CLEAN.encode()),
    "commented header": f"# {CLEAN}".encode(),
    "commented header and spaces": f"# {CLEAN}".replace(",", " ").encode(),
    "comment above the header": f"# one, two, three\n{CLEAN}".encode(),
    "a row that groups the columns": f"source,labels,labels\n{CLEAN}".encode(),
    "R": as_file(lambda table, file: table.to_csv(file, sep="\t", index_label=False)),
    "JSON Lines": as_file(lambda table, file: table.to_json(file, orient="records", lines=True)),
    "JSON": as_file(lambda table, file: table.to_json(file, orient="records", indent=2)),
    "index column": as_file(lambda table, file: table.to_csv(file)),
    "parquet": as_file(lambda table, file: table.to_parquet(file)),
    "xlsx": as_file(lambda table, file: table.to_excel(file, startrow=2, index=False)),
}


def read(tmp_path, data, **settings):
    (tmp_path / "labels").write_bytes(data)
    source = read_items({"labels": tmp_path / "labels", **settings})
    return source.names(range(len(source.labels))), source.labels.to_dict("list")


EXPECTED = (
    ["a/1.png", "a/2.png", "b/é.png", "b/4.png"],
    {"colour": ["None", "NA", "007", "café"], "size": ["0.5", "10", "2", "0.5"]},
)


@pytest.mark.parametrize("settings", [{}, {"concepts": ["colour", "size"], "image_column": "file"}])
@pytest.mark.parametrize("variant", VARIANTS)
def test_every_way_of_saving_reads_alike(tmp_path, variant, settings):
    assert read(tmp_path, VARIANTS[variant], **settings) == EXPECTED


def test_headers_match_in_any_case(tmp_path):
    data = CLEAN.replace("file,colour", "File, COLOUR").encode()
    assert read(tmp_path, data, concepts=["colour", "size"]) == EXPECTED


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (SEMICOLONS.replace("0,5", "1,250"), "may mark decimals or thousands"),
        (CLEAN.replace("NA,", "dark, red,"), "row 3 has 4 cells"),
        (CLEAN.replace("NA,", '"NA,'), "quotes"),
        (CLEAN.replace("colour", "color"), "Did you mean 'color'"),
        (CLEAN.replace("size", "colour"), "2 columns named 'colour'"),
        (CLEAN + CLEAN, "row 6 repeats the header"),
        (CLEAN + "Total,4,13\n", "row 6 .* holds totals"),
        ('{"colour": "red"}\n[1]', "line 2, is not one JSON object"),
        ("file,colour,size\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_doubt_is_an_error_that_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text.encode(), concepts=["colour", "size"])


def test_a_blank_is_named_by_its_row_in_the_file(tmp_path):
    source = labels_of(tmp_path, CLEAN.replace("NA,", ",").replace("size\n", "size\n\n").encode())
    with pytest.raises(ValueError, match=r"'colour' has no label in row 4 of .*`missing`"):
        check_labels(source, {})


def test_a_missing_table(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read_table(tmp_path / "none.csv")


def labels_of(tmp_path, data, **settings):
    (tmp_path / "labels").write_bytes(data)
    return read_labels({"labels": tmp_path / "labels", **settings})


def crossed(*colours):
    return "colour,size\n" + "".join(
        f"{colour},{size}\n" for size in range(6) for colour in colours
    )


def test_celebas_count_line_and_short_header(tmp_path):
    text = "4\r\nBald Male \r\n1.jpg -1  1\r\n2.jpg  1  1\r\n3.jpg -1 -1\r\n4.jpg  1 -1\r\n"
    assert read(tmp_path, text.encode()) == (
        ["1.jpg", "2.jpg", "3.jpg", "4.jpg"],
        {"Bald": ["-1", "1", "-1", "1"], "Male": ["1", "1", "-1", "-1"]},
    )


def test_a_row_of_units_is_no_label(tmp_path):
    text = crossed("red", "blue").replace("size\n", "size\n(name),(cm)\n")
    assert len(labels_of(tmp_path, text.encode()).labels) == 12


@pytest.mark.parametrize(
    ("words", "encoding", "given"),
    [
        (["красный", "синий"], "cp1251", False),
        (["grün", "weiß"], "cp1252", False),
        (["5µm", "it’s"], "cp1252", False),
        (["żółty", "różowy"], "cp1250", True),
        (["红色", "蓝色"], "gbk", True),
    ],
)
def test_a_guessed_encoding_is_named_and_a_given_one_is_used(tmp_path, words, encoding, given):
    data = crossed(*words).encode(encoding)
    source = labels_of(tmp_path, data, encoding=encoding if given else None)
    assert source.labels["colour"].unique().tolist() == words
    assert [encoding[2:] in warning for warning in source.warnings] == ([] if given else [True])
    assert labels_of(tmp_path, crossed(*words).encode()).warnings == []


def test_one_stray_byte_is_told_of(tmp_path):
    data = crossed("café", "tea").encode() + "café,1\n".encode("cp1252")
    assert "is not Unicode" in labels_of(tmp_path, data).warnings[0]
    with pytest.raises(ValueError, match="line 14, is not utf-8"):
        labels_of(tmp_path, data, encoding="utf-8")


def test_parquet_keeps_a_categoricals_order(tmp_path):
    size = pd.Categorical(["big", "small", "mid"] * 2, ["small", "mid", "big", "unused"])
    data = pd.DataFrame({"size": size, "n": [0, 0, 0, 1, 1, 1]}).to_parquet()
    assert encode_labels(labels_of(tmp_path, data).labels)[0].values[0] == ("small", "mid", "big")


@pytest.mark.parametrize(
    ("spellings", "values"),
    [
        (["10", "10", "10.0", "1e1", "2"], ("2", "10")),
        (["0.5000000000000001", "0.5000000000000001", "0.5", "0.51"], ("0.5", "0.51")),
        (["0.3", "0.30000001192092896", "-0.0", "0"], ("-0.0", "0.3")),
        (["007", "7", "7.0", "7"], ("007", "7")),
        (
            ["12345678901234567", "12345678901234568"] * 2,
            ("12345678901234567", "12345678901234568"),
        ),
        ([0.1 + 0.2, 0.3, 1.0, 1.0], ("0.3", "1.0")),
    ],
)
def test_one_number_is_one_value(spellings, values):
    space, _ = encode_labels({"x": spellings, "y": [row % 2 for row in range(len(spellings))]})
    assert space.values[0] == values


def test_columns_that_identify_rows_are_left_out_unless_asked_for(tmp_path):
    table = pd.read_csv(io.StringIO(crossed("red", "blue")))
    data = table.assign(caption=[f"photo {row}" for row in range(12)]).to_csv().encode()
    source = labels_of(tmp_path, data)
    assert list(source.labels) == ["colour", "size"]
    assert source.warnings[0].startswith("'caption' is left out")
    assert list(labels_of(tmp_path, data, concepts=["caption", "size"]).labels) == [
        "caption",
        "size",
    ]


@pytest.fixture
def photos(tmp_path):
    """A table of bare names, beside a folder that has them in subfolders."""
    paths = [tmp_path / "photos" / name for name in ("a/1.png", "a/2.png", "b/3.png")]
    for path in paths:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (tmp_path / "labels.csv").write_text("file,x,y\n1.png,a,a\n2.png,a,b\nb/3.png,b,a\n")
    return {"labels": tmp_path / "labels.csv"}, paths


def test_files_are_found_in_subfolders_and_a_note_says_where(photos):
    settings, paths = photos
    source = read_items(settings)
    assert source.files(range(3)) == paths
    assert "'photos/a/1.png'" in source.warnings[0]


def test_a_name_in_two_folders_is_refused_until_path_chooses(photos, tmp_path):
    settings, paths = photos
    (tmp_path / "masks").mkdir()
    (tmp_path / "masks/2.png").touch()
    with pytest.raises(ValueError, match=r"any of 'masks/2.png', 'photos/a/2.png'. Set `path`"):
        read_items(settings)
    paths[2].rename(tmp_path / "3.png")
    source = read_items(settings | {"path": tmp_path / "photos"})
    assert (source.files(range(2)), source.warnings) == (paths[:2], [])


def test_a_file_that_was_put_aside_stays_missing(photos, tmp_path):
    settings, _ = photos
    (tmp_path / "1.png").touch()
    assert read_items(settings).files(range(2)) == [tmp_path / "1.png", tmp_path / "2.png"]


def test_stray_quotes_and_long_texts_stay_text(tmp_path):
    lines = ['"Wait, she said', "plain", '"Stop" is the word', 'the end"', "word " * 30_000 + "."]
    text = "line\ta\tb\n" + "".join(f"{line}\tx\ty\n" for line in lines)
    (tmp_path / "by hand").write_text(text)
    table = pd.DataFrame({"line": lines, "a": "x", "b": "y"})
    table.to_csv(tmp_path / "tabs", sep="\t", index=False)
    table.to_csv(tmp_path / "commas", index=False)
    for name in ("by hand", "tabs", "commas"):
        assert read_table(tmp_path / name).cells("line") == lines


def test_escape_codes_are_no_sign_of_a_code_page(tmp_path):
    assert labels_of(tmp_path, crossed("\x1b[31mred", "\x1b[0mblue").encode()).warnings == []
