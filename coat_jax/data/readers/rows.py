"""The one reader of rows, for every format. Every value is text, as it was written."""

import itertools
import logging
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from coat_jax.data import limits
from coat_jax.data.readers.arrow_rows import ARROW_FILE, ARROW_STREAM, read_arrow_rows
from coat_jax.data.readers.class_labels import features_beside, with_features
from coat_jax.data.readers.files import STANDARD_INPUT_NAMES, first_bytes, is_stream, read_lines, require_file
from coat_jax.data.readers.json_rows import read_json_rows
from coat_jax.data.readers.records import Record, field_key
from coat_jax.data.readers.table_rows import HEADER_WITHIN, Headerless, first_row, read_table_rows
from coat_jax.data.readers.workbook_rows import read_workbook_rows
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

_SUFFIXES = {
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "arrow": (".arrow", ".feather"),
    "workbook": (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"),
}
FORMATS = tuple(_SUFFIXES)
_FORMATS = {suffix: name for name, suffixes in _SUFFIXES.items() for suffix in suffixes}
_SIGNATURES = {
    "parquet": (b"PAR1\x15",),
    "arrow": (ARROW_FILE + b"\0", ARROW_STREAM),
    "workbook": (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"),
}
_DELIMITERS = {"csv": ",;\t|", "tsv": "\t,;|"}
_JSON_START = re.compile(r'\s*(\[\s*)?\{\s*"')
# What a name ends in when it is meant as a file of rows, whether or not that exists.
DATA_SUFFIXES = (*_FORMATS, ".txt", ".gz")


def suffix_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def names_a_file(argument: str) -> bool:
    """Whether an argument that may be a text means a file. A misspelt file's name mustn't be taken for a text."""
    path = os.path.expanduser(argument)
    if argument in STANDARD_INPUT_NAMES or (os.path.exists(path) and not os.path.isdir(path)):
        return True
    if not argument.lower().endswith(DATA_SUFFIXES):
        return False
    if len(argument.split()) == 1 or os.path.isdir(os.path.dirname(path)):
        return True
    logger.info("There is no file %r, so that is taken as a text.", argument)
    return False


def _may_hold_anything(path: Path) -> bool:
    return is_stream(path) or suffix_of(path) == ".txt"


def _head(path: Path, encoding: str | None) -> list[str]:
    return list(itertools.islice(filter(str.strip, read_lines(path, encoding, limits.DOCUMENT_CHARS)), HEADER_WITHIN))


def _format_of_content(path: Path, encoding: str | None) -> str:
    start = first_bytes(path, 8)
    for name, signatures in _SIGNATURES.items():
        if start.startswith(signatures):
            return name
    return "json" if _JSON_START.match("".join(_head(path, encoding))) else "tsv"


def _format_of(path: Path, encoding: str | None) -> str:
    if suffix_of(path) in _FORMATS:
        return _FORMATS[suffix_of(path)]
    if _may_hold_anything(path):
        return _format_of_content(path, encoding)
    raise CoatError(
        f"The format of {path} can't be told from its name. End it in .jsonl, .json, .csv, .tsv, .parquet or .xlsx."
    )


def _is_header(line: str, wanted: Collection[str], is_first: bool) -> bool:
    """Whether the line names fields. A sentence may have such a name between its commas, but has spaces too."""
    for delimiter in _DELIMITERS["tsv"]:
        found = len({field_key(cell) for cell in first_row([line], delimiter)}.intersection(wanted))
        if found > 1 or (found and is_first and (delimiter == "\t" or " " not in line)):
            return True
    return False


def is_plain_text(
    path: Path, encoding: str | None, wanted: Collection[str], headerless: Headerless | None = None
) -> bool:
    """Whether it is a `.txt` file or a stream with a text on each line, and not a table or another format."""
    require_file(path)
    if not _may_hold_anything(path) or _format_of(path, encoding) != "tsv":
        return False
    head = _head(path, encoding)
    if headerless and any(headerless.is_labelled_row(first_row(head, one)) for one in _DELIMITERS["tsv"]):
        return False
    return not any(_is_header(line, wanted, number == 0) for number, line in enumerate(head))


def _with_class_names(records: Iterator[Record], path: Path) -> Iterator[Record]:
    if first := next(records, None):
        features = {} if is_stream(path) else features_beside(path, first.fields)
        yield from with_features(itertools.chain([first], records), features)


def read_records(
    path: Path,
    *,
    file_format: str | None = None,
    encoding: str | None = None,
    wanted: Collection[str] = (),
    headerless: Headerless | None = None,
    sheet: str | None = None,
) -> Iterator[Record]:
    """The file's rows. The `wanted` field names tell a table's header from a title above it, or from no header."""
    require_file(path)
    file_format = file_format or _format_of(path, encoding)
    if file_format in ("parquet", "arrow"):
        records = read_arrow_rows(path, parquet=file_format == "parquet")
    elif file_format == "workbook":
        records = read_workbook_rows(path, sheet, wanted, headerless)
    elif file_format in _DELIMITERS:
        records = read_table_rows(path, encoding, _DELIMITERS[file_format], wanted, headerless)
    else:
        records = read_json_rows(path, encoding, limits.DOCUMENT_CHARS if file_format == "json" else limits.ROW_CHARS)
    return _with_class_names(records, path)
