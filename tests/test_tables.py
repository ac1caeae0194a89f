import io

import pandas as pd
import pytest

from composcope.datasets.table import read_images
from composcope.files.tables import read_table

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
    "index column": as_file(lambda table, file: table.to_csv(file)),
    "parquet": as_file(lambda table, file: table.to_parquet(file)),
    "xlsx": as_file(lambda table, file: table.to_excel(file, startrow=2, index=False)),
}


def read(tmp_path, data, **settings):
    (tmp_path / "labels").write_bytes(data)
    source = read_images({"labels": tmp_path / "labels", **settings})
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
        (CLEAN.replace("NA,", ",").replace("size\n", "size\n\n"), "'colour' is empty in row 4"),
        (SEMICOLONS.replace("0,5", "1,250"), "may mark decimals or thousands"),
        (CLEAN.replace("NA,", "dark, red,"), "row 3 has 4 cells"),
        (CLEAN.replace("NA,", '"NA,'), "quotes"),
        (CLEAN.replace("colour", "color"), "Did you mean 'color'"),
        (CLEAN.replace("size", "colour"), "2 columns named 'colour'"),
        (CLEAN + CLEAN, "row 6 repeats the header"),
        ("file,colour,size\n", "no rows"),
        ("", "is empty"),
    ],
)
def test_doubt_is_an_error_that_names_the_cause(tmp_path, text, cause):
    with pytest.raises(ValueError, match=cause):
        read(tmp_path, text.encode(), concepts=["colour", "size"])


def test_a_missing_table(tmp_path):
    with pytest.raises(ValueError, match="does not exist"):
        read_table(tmp_path / "none.csv")
