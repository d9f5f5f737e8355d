"""The rows of JSON: one a line, in an array, or in a table as pandas writes one."""

import itertools
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from coat_jax.data import limits
from coat_jax.data.readers.files import read_lines, read_text
from coat_jax.data.readers.records import Number, Record
from coat_jax.errors import CoatError


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        names = [name for name, _ in pairs]
        raise ValueError(f"the field {max(names, key=names.count)!r} appears twice")
    return fields


# NaN is how pandas writes a missing value.
_DECODER = json.JSONDecoder(
    parse_float=Number, parse_int=Number, parse_constant=lambda _: None, object_pairs_hook=_unique_keys
)


def parse_json(text: str, source: object, first_line: int) -> Any:
    try:
        value = _DECODER.decode(text.rstrip())
    except json.JSONDecodeError as error:
        where = f"{source}, line {first_line + error.lineno - 1}"
        raise CoatError(f"{where}: this isn't valid JSON ({error.msg} at column {error.colno}).") from error
    except ValueError as error:
        raise CoatError(f"{source}, line {first_line}: {error}.") from error
    except RecursionError as error:
        raise limits.too_deep(f"{source}, line {first_line}") from error
    if text.count("[") + text.count("{") > limits.NESTING:
        limits.check_nesting(value, f"{source}, line {first_line}")
    return value


def _is_one_document(lines: Iterator[str]) -> bool:
    """Whether the file is a single JSON value rather than one a line. Both go by either suffix in the wild."""
    head = list(itertools.islice(filter(str.strip, lines), 2))
    if len(head) < 2:
        return False
    first = head[0].strip()
    return first.startswith("[") or (first.endswith(("{", "[", ",", ":")) and not first.endswith("},"))


def read_json_rows(path: Path, encoding: str | None, max_line_chars: int) -> Iterator[Record]:
    if _is_one_document(read_lines(path, encoding, max_line_chars)):
        yield from _document(parse_json(read_text(path, encoding, limits.DOCUMENT_CHARS), path, 1), str(path), path)
        return
    for number, line in enumerate(read_lines(path, encoding, max_line_chars), 1):
        if line.strip():
            yield from _document(parse_json(line, path, number), f"{path}, line {number}", path)


def _is_numbered(value: Any) -> bool:
    return isinstance(value, dict) and bool(value) and all(key.isdecimal() for key in value)


def _rows_in(value: dict[str, Any]) -> list[Any] | None:
    """The rows that an object wraps, as SQuAD's does and `DataFrame.to_json`'s. None if it is a row itself."""
    data, columns = value.get("data"), value.get("columns")
    if isinstance(data, list) and set(value) <= {"data", "version", "schema"}:
        return data
    if isinstance(data, list) and isinstance(columns, list) and set(value) <= {"data", "columns", "index"}:
        names = list(map(str, columns))
        fits = len(set(names)) == len(names) and all(isinstance(row, list) and len(row) == len(names) for row in data)
        return [dict(zip(names, row, strict=True)) for row in data] if fits else None
    if _is_numbered(value) and all(isinstance(row, dict) for row in value.values()):
        return list(value.values())
    if value and all(map(_is_numbered, value.values())):
        index = dict.fromkeys(key for column in value.values() for key in column)
        return [{name: column.get(key) for name, column in value.items()} for key in index]
    return None


def _document(value: Any, where: str, path: Path) -> Iterator[Record]:
    rows = _rows_in(value) if isinstance(value, dict) else value
    if not isinstance(rows, list):
        yield Record.of(where, value)
        return
    for number, row in enumerate(rows, 1):
        yield Record.of(f"{path}, item {number}", row)
