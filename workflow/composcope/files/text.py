"""A text file's characters, and the character that separates its cells."""

import codecs
import gzip
import zlib
from dataclasses import dataclass
from pathlib import Path

import chardet
import clevercsv

# A label table has too few letters outside ASCII to choose rightly among many code pages.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252", "cp1251"),
    *("utf-16", "utf-16-le", "utf-16-be", "utf-32"),
)
_DELIMITERS = ["\t", ";", "|", ",", " "]
_SNIFFED_CHARACTERS = 20_000


@dataclass(frozen=True)
class Text:
    """`assumed` is the encoding, if it was guessed and is not Unicode."""

    content: str
    assumed: str | None


def read_text(path: Path, encoding: str | None = None) -> Text:
    data = path.read_bytes()
    try:
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data
    except (OSError, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is a damaged gzip file ({error}).") from error
    name = (
        encoding
        or chardet.detect(data, max_bytes=len(data) + 1, include_encodings=_ENCODINGS)["encoding"]
    )
    if name is None:
        raise ValueError(f"{path} is not a text file. Save it as CSV in UTF-8.")
    try:
        content = data.decode(name)
    except LookupError:
        raise ValueError(f"Unknown encoding {name!r}. Examples: utf-8, cp1250, gbk.") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(
            f"{path}, line {line}, is not {name} text. Save it as UTF-8, or give its `encoding`."
        ) from None
    if "\0" in content:
        line = content.count("\n", 0, content.index("\0")) + 1
        raise ValueError(f"{path}, line {line}, holds a NUL byte. Save it as CSV in UTF-8.")
    unicode = codecs.lookup(name).name.startswith(("utf", "ascii"))
    return Text(content.removeprefix("\ufeff"), None if encoding or unicode else name)


def delimiter_of(text: str, path: Path) -> str:
    start = text[: text.find("\n", _SNIFFED_CHARACTERS) + 1 or None]
    dialect = clevercsv.Detector().detect(start, delimiters=_DELIMITERS)
    if dialect is None:
        raise ValueError(f"Cannot tell what separates the cells of {path}. Save it as plain CSV.")
    # A table of one column has no delimiter, and then any will do.
    return str(dialect.delimiter or "\t")
