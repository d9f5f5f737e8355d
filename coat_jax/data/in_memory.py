"""Rows that a program holds, as a file, so that they are read and checked as any file is."""

import contextlib
import hashlib
import io
import json
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from coat_jax.data.example import CONTEXT, Example, Source, is_collection, is_labelled
from coat_jax.data.readers.records import field_key
from coat_jax.errors import CoatError
from coat_jax.storage.cache import fleeting_dir, make_private
from coat_jax.storage.files import replacing
from coat_jax.storage.paths import cache_dir

_KINDS = "a path, a list of rows, a pandas DataFrame or a Hugging Face Dataset"
# The fields that the two parts of a pair stand for.
WITH_ANSWER, TWO_TEXTS = ("text", "target"), ("text", "context")


def is_missing(value: Any) -> bool:
    """None, NaN, or pandas' NA or NaT."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>", "NaT")


def _is_column(value: Any) -> bool:
    return isinstance(value, list | tuple) or getattr(value, "ndim", 0) > 0


def listed_rows(rows: Any, argument: str) -> list[Any]:
    """The rows of a list, an array or a table. Going through a table would give the names of its columns."""
    if isinstance(rows, Mapping):
        if not (rows and all(map(_is_column, rows.values())) and len(set(map(len, rows.values()))) == 1):
            raise CoatError(
                f"{argument} is a dictionary, so it must hold columns: lists of one length. Put a single row in a "
                "list, and of a DatasetDict give one split."
            )
        return [dict(zip(rows, cells, strict=True)) for cells in zip(*rows.values(), strict=True)]
    if hasattr(rows, "to_pylist"):  # Arrow's.
        return list(rows.to_pylist())
    if hasattr(rows, "columns"):
        names = list(rows.columns)
        if len(set(names)) < len(names):
            raise CoatError(f"{argument} has two columns of one name. Rename one.")
        return listed_rows({name: list(rows[name]) for name in names}, argument) if names else []
    return list(rows)


def _is_pair(item: Any) -> bool:
    return isinstance(item, tuple | list | np.ndarray) and len(item) == 2


def _row(item: Any, where: str, pair: tuple[str, str]) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, Example):
        text = item.input.removesuffix(CONTEXT + item.context)
        more = {"context": item.context if text != item.input else "", "concepts": item.concepts}
        return {"id": item.id, "text": text, "targets": item.targets} | {name: one for name, one in more.items() if one}
    if _is_pair(item):
        two_texts = dict(zip(TWO_TEXTS, item[0], strict=True)) if _is_pair(item[0]) else {}
        item = (dict(zip(WITH_ANSWER if two_texts else pair, item, strict=True))) | two_texts
    if not isinstance(item, Mapping):
        raise CoatError(f"{where} is {item!r:.60}. A row is a dictionary, a text, or a pair of a text and its answer.")
    return {str(name): None if is_missing(value) else value for name, value in item.items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _content(rows: Any, columns: Collection[str] | None = None) -> bytes:
    """A list as JSONL, or an Arrow table as Parquet. With `columns`, it has only those."""

    def is_kept(name: str) -> bool:
        return columns is None or field_key(name) in columns

    if isinstance(rows, list):
        kept = ({name: value for name, value in row.items() if is_kept(name)} for row in rows)
        return "".join(json.dumps(row, default=_plain) + "\n" for row in kept).encode()
    import pyarrow.parquet

    pyarrow.parquet.write_table(rows.select(list(filter(is_kept, rows.column_names))), out := io.BytesIO())
    return out.getvalue()


def split_rows(source: Source, split: str) -> list[dict[str, Any]]:
    """A source's examples as rows that are read back as those examples."""
    examples = list(source.examples(split))
    rows = [_row(one, source.describe(split), WITH_ANSWER) for one in examples]
    has_context = any("context" in row for row in rows)
    for row, one in zip(rows, examples, strict=True):
        row |= {"context": row.get("context", "")} if has_context else {}
        if is_collection(source):
            row |= {"task": row.pop("concepts")[0], "definition": one.instruction}
        elif is_labelled(source):
            row |= {"label": row.pop("targets")[0]}
            del row["concepts"]
    return rows


def _rows(data: Any, argument: str, pair: tuple[str, str]) -> Any:
    """Dictionaries, or for a Hugging Face dataset an Arrow table, whose schema has the names of its classes."""
    data = split_rows(data, "train") if isinstance(data, Source) else data
    if hasattr(data, "features") and hasattr(data, "num_rows"):
        import pyarrow.parquet

        data.to_parquet(buffer := io.BytesIO())
        return pyarrow.parquet.read_table(buffer)
    if schema := getattr(getattr(data, "features", None), "arrow_schema", None):  # An IterableDataset's.
        import pyarrow

        return pyarrow.Table.from_pylist(list(data.with_format(None)), schema)
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise CoatError(f"{argument} must be {_KINDS}, not {data!r:.60}.")
    rows = [_row(item, f"{argument}[{i}]", pair) for i, item in enumerate(listed_rows(data, argument))]
    if not rows:
        raise CoatError(f"{argument} has no rows.")
    return rows


def _written(rows: Any, argument: str) -> Path:
    path = Path(tempfile.mkdtemp(dir=fleeting_dir()), argument + (".jsonl" if isinstance(rows, list) else ".parquet"))
    path.write_bytes(_content(rows))
    return path


def as_file(data: Any, argument: str, pair: tuple[str, str] = WITH_ANSWER) -> str:
    """A path or a name stays as it is. Rows go into a private file, named after their `argument`, for this process."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    return str(_written(_rows(data, argument, pair), argument))


@contextlib.contextmanager
def as_file_for_now(data: Any, argument: str, pair: tuple[str, str] = WITH_ANSWER) -> Iterator[str]:
    """`as_file`, whose file is removed at the end."""
    name = as_file(data, argument, pair)
    try:
        yield name
    finally:
        if not isinstance(data, str | os.PathLike):
            shutil.rmtree(Path(name).parent)


def as_lasting_file(data: Any, argument: str, columns_read: Callable[[str], Collection[str] | None]) -> str:
    """For a run, which any command may resume. The cache keeps the `columns_read`, for their owner alone."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    rows = _rows(data, argument, WITH_ANSWER)
    whole = _written(rows, argument)
    try:
        content = _content(rows, columns_read(str(whole)))
    finally:
        shutil.rmtree(whole.parent)
    path = cache_dir() / "rows" / hashlib.sha256(content).hexdigest()[:16] / whole.name
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parents[1].chmod(0o700)
    with replacing(path, unlocked=True) as file:
        file.write(content)
    make_private(path)
    return str(path)
