"""The rows of a Parquet or Arrow file, with its numbers and dates as the text that a CSV of it would hold."""

import json
import math
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

from coat_jax.data import limits
from coat_jax.data.readers.class_labels import features_in, with_features
from coat_jax.data.readers.files import first_bytes, on_disk, size_of
from coat_jax.data.readers.records import Number, Record
from coat_jax.errors import CoatError

# How Arrow's two forms start: a file, which Feather is, and a stream, which `datasets` saves.
ARROW_FILE, ARROW_STREAM = b"ARROW1", b"\xff\xff\xff\xff"

_ROWS_AT_ONCE = 256


def _plain(value: Any) -> Any:
    if value is None or isinstance(value, str | bool):
        return value
    if isinstance(value, dict):
        return {key: _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_plain, value))
    if isinstance(value, bytes):  # Some writers don't mark their text as text. An image stays as it is.
        return text if "\ufffd" not in (text := value.decode(errors="replace")) else value
    if isinstance(value, int | float | np.floating) and math.isfinite(value):
        return Number(value)
    return None if isinstance(value, float | np.floating) and math.isnan(value) else str(value)


def _values(column: Any) -> Any:
    if str(column.type) == "float":  # As a Python float, a float32's 0.1 would be written 0.10000000149011612.
        return column.to_numpy(zero_copy_only=False)
    try:
        return column.to_pylist()
    except UnicodeError:
        raise
    except (ValueError, OverflowError):  # Python's times end at microseconds and at the year 9999.
        return column.cast("string").to_pylist()


def _parquet_batches(path: Path, file: Any) -> tuple[Any, Iterable[Any]]:
    import pyarrow.parquet

    table = pyarrow.parquet.ParquetFile(file)
    groups = map(table.metadata.row_group, range(table.metadata.num_row_groups))
    limits.check_unpacked(sum(group.total_byte_size for group in groups), size_of(path), path)
    return table.schema_arrow, table.iter_batches(_ROWS_AT_ONCE)


def _arrow_batches(path: Path, file: Any) -> tuple[Any, Iterable[Any]]:
    import pyarrow.ipc

    if first_bytes(path, len(ARROW_FILE)) == ARROW_FILE:
        table = pyarrow.ipc.open_file(file)
        batches = map(table.get_batch, range(table.num_record_batches))
    else:
        batches = table = pyarrow.ipc.open_stream(file)

    def checked() -> Iterator[Any]:
        for batch in batches:
            batch.validate(full=True)  # Arrow takes a file's offsets on trust, and would crash on damaged ones.
            yield batch

    return table.schema, checked()


def _features(schema: Any) -> dict[str, Any]:
    """What `datasets` says of the columns, if it wrote the file."""
    description = json.loads((schema.metadata or {}).get(b"huggingface", "{}"))
    return features_in(description.get("info") if isinstance(description, dict) else None)


def read_arrow_rows(path: Path, *, parquet: bool) -> Iterator[Record]:
    import pyarrow  # Slow to import, and absent from a bare accelerator image.

    number = 0

    def records(names: list[str], batches: Iterable[Any]) -> Iterator[Record]:
        nonlocal number
        for batch in batches:
            for values in zip(*map(_values, batch.columns), strict=True):
                number += 1
                where, row = f"{path}, row {number}", dict(zip(names, values, strict=True))
                limits.check_nesting(row, where)
                record = Record.of(where, _plain(row))
                if any(value not in (None, "") for value in record.fields.values()):
                    yield record

    try:
        with on_disk(path).open("rb") as file:
            schema, batches = (_parquet_batches if parquet else _arrow_batches)(path, file)
            names = schema.names
            if len(set(names)) < len(names):
                raise CoatError(f"{path}: two columns are called {max(names, key=names.count)!r}. Rename one.")
            yield from with_features(records(names, batches), _features(schema))
    except (pyarrow.ArrowException, OSError, UnicodeError, json.JSONDecodeError) as error:
        place, kind = f"{path}, after row {number}" if number else path, "Parquet" if parquet else "Arrow"
        raise CoatError(f"{place}: this isn't valid {kind} ({str(error).splitlines()[0][:200]}).") from error
