"""Reads the rows of a JSONL, JSON, SQuAD-layout, CSV or TSV file. Every value stays text, as it was written."""

import csv
import dataclasses
import itertools
import json
import logging
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any

from coat_jax.data.text_files import read_lines, require_file
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

_SUFFIXES = {".jsonl": "jsonl", ".ndjson": "jsonl", ".json": "json", ".csv": "csv", ".tsv": "tsv", ".tab": "tsv"}
_HEADER_WITHIN = 20
_MAX_CELL = 2**24


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """A row, with `where` as a message names it. Its top-level names have been through `field_key`."""

    where: str
    fields: dict[str, Any]

    @classmethod
    def of(cls, where: str, row: Any) -> "Record":
        if not isinstance(row, dict):
            raise CoatError(f"{where}: expected an object with named fields, found {json.dumps(row)[:40]}.")
        fields = {field_key(name): value for name, value in row.items()}
        if len(fields) < len(row):
            raise CoatError(f"{where}: two fields differ only in case or spaces ({', '.join(row)}). Rename one.")
        return cls(where, fields)


def field_key(name: str) -> str:
    """Names match whatever their case and spacing.

    >>> field_key(" Question Text ")
    'question_text'
    """
    return "_".join(name.lower().split())


def read_records(
    path: Path, *, file_format: str | None = None, encoding: str | None = None, wanted: Collection[str] = ()
) -> Iterator[Record]:
    """The file's rows. The `wanted` field names tell a table's header from a title above it."""
    require_file(path)
    file_format = file_format or _SUFFIXES.get(Path(path.name.lower().removesuffix(".gz")).suffix)
    if file_format is None:
        raise CoatError(f"The format of {path} can't be told from its name. End it in .jsonl, .json, .csv or .tsv.")
    if file_format in ("csv", "tsv"):
        return _table(path, encoding, "\t,;|" if file_format == "tsv" else ",;\t|", wanted)
    return _json(path, encoding)


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the field {max(names, key=names.count)!r} appears twice")
    return fields


# Numbers stay as written: a target of 1.50 must not become 1.5. NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_float=str, parse_int=str, parse_constant=lambda _: None, object_pairs_hook=_unique_keys
)


def _parse(text: str, path: Path, first_line: int) -> Any:
    try:
        return _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        line = first_line + error.lineno - 1
        raise CoatError(f"{path}, line {line}: this isn't valid JSON ({error.msg} at column {error.colno}).") from error
    except (ValueError, RecursionError) as error:
        raise CoatError(f"{path}, line {first_line}: {error}.") from error


def _is_one_document(path: Path, encoding: str | None) -> bool:
    """Whether the file is a single JSON value rather than one a line. Both go by either suffix in the wild."""
    head = list(itertools.islice(filter(str.strip, read_lines(path, encoding)), 2))
    if len(head) < 2:
        return False
    first = head[0].strip()
    return first.startswith("[") or (first.endswith(("{", "[", ",", ":")) and not first.endswith("},"))


def _json(path: Path, encoding: str | None) -> Iterator[Record]:
    if _is_one_document(path, encoding):
        yield from _document(_parse("".join(read_lines(path, encoding)), path, 1), str(path), path)
        return
    for number, line in enumerate(read_lines(path, encoding), 1):
        if line.strip():
            yield from _document(_parse(line, path, number), f"{path}, line {number}", path)


def _document(value: Any, where: str, path: Path) -> Iterator[Record]:
    if isinstance(value, dict) and isinstance(value.get("data"), list) and set(value) <= {"data", "version"}:
        value = value["data"]
    if not isinstance(value, list):
        yield from _rows_of(Record.of(where, value))
        return
    for number, row in enumerate(value, 1):
        yield from _rows_of(Record.of(f"{path}, item {number}", row))


def _objects(record: Record, field: str, name: str) -> Iterator[Record]:
    items = record.fields.get(field)
    if not isinstance(items, list):
        raise CoatError(f"{record.where}: a paragraph in SQuAD's layout needs a list called 'qas'.")
    for number, item in enumerate(items, 1):
        yield Record.of(f"{record.where}, {name} {number}", item)


def _rows_of(record: Record) -> Iterator[Record]:
    """The record itself, or one row a question where it is an article in SQuAD's layout."""
    paragraphs = record.fields.get("paragraphs")
    if not (isinstance(paragraphs, list) and any(isinstance(item, dict) and "qas" in item for item in paragraphs)):
        yield record
        return
    for paragraph in _objects(record, "paragraphs", "paragraph"):
        for question in _objects(paragraph, "qas", "question"):
            fields = record.fields | paragraph.fields | question.fields
            yield Record(question.where, {k: v for k, v in fields.items() if k not in ("paragraphs", "qas")})


def _find_header(head: list[str], delimiters: str, wanted: Collection[str]) -> tuple[int, str]:
    """The header's index and delimiter: the first line that names the most of the wanted fields."""

    def merit(choice: tuple[int, str]) -> tuple[int, bool, int, int]:
        index, delimiter = choice
        cells = {field_key(cell) for cell in next(csv.reader([head[index]], delimiter=delimiter), [])} - {""}
        return len(cells.intersection(wanted)), len(cells) > 1, -index, len(cells)

    return max(itertools.product(range(len(head)), delimiters), key=merit)


def _table(path: Path, encoding: str | None, delimiters: str, wanted: Collection[str]) -> Iterator[Record]:
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    head = list(itertools.islice(read_lines(path, encoding), _HEADER_WITHIN))
    if not any(line.strip() for line in head):
        return
    skipped, delimiter = _find_header(head, delimiters, wanted)
    if any(line.strip() for line in head[:skipped]):
        logger.info("%s: the header is on line %d; the lines above it are taken as a title.", path, skipped + 1)
    lines = itertools.islice(read_lines(path, encoding), skipped, None)
    quote = None if delimiter == "\t" and not _quotes_are_syntax(path, encoding) else '"'
    reader = csv.reader(lines, delimiter=delimiter, quotechar=quote, strict=True, skipinitialspace=True)
    where = f"{path}, line {skipped + 1}"
    try:
        header = [field_key(cell) for cell in next(reader)]
        if repeated := [name for name in header if name and header.count(name) > 1]:
            raise CoatError(f"{where}: two columns are called {repeated[0]!r}. Rename one.")
        where = f"{path}, line {skipped + reader.line_num + 1}"
        for cells in reader:
            if any(cell.strip() for cell in cells) and not _repeats(header, cells):
                yield _row(where, header, cells, delimiter)
            where = f"{path}, line {skipped + reader.line_num + 1}"
    except csv.Error as error:
        raise CoatError(f"{where}: a quoted cell is broken ({error}). Double the quotes inside a cell.") from error


def _repeats(header: list[str], cells: list[str]) -> bool:
    """Whether a row is the header again. It stops at the first cell that differs, as later ones may be passages."""
    return len(cells) == len(header) and all(field_key(cell) == name for cell, name in zip(cells, header, strict=True))


def _quotes_are_syntax(path: Path, encoding: str | None) -> bool:
    """Spreadsheets quote a TSV's cells, while in most other TSVs a quotation mark is just text."""
    try:
        for _ in csv.reader(read_lines(path, encoding), delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True


def _row(where: str, header: list[str], cells: list[str], delimiter: str) -> Record:
    named = max((i + 1 for i, name in enumerate(header) if name), default=0)
    if len(cells) < named or any(cell.strip() for cell in cells[len(header) :]):
        raise CoatError(
            f"{where}: the row has {len(cells)} cells, but the header has {named}. "
            f"Give every column a cell, and quote cells that hold {delimiter!r} or a line break."
        )
    return Record(where, {name: cell for name, cell in zip(header, cells, strict=False) if name})
