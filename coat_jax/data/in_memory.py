"""Rows that a program holds, as a file, so that they are read and checked as any file is."""

import hashlib
import io
import json
import os
from collections.abc import Iterable, Mapping
from typing import Any

from coat_jax.data.example import Example
from coat_jax.errors import CoatError
from coat_jax.storage.files import replacing
from coat_jax.storage.paths import cache_dir

_KINDS = "a path, a list of rows, a pandas DataFrame or a Hugging Face Dataset"


def is_missing(value: Any) -> bool:
    """None, NaN or pandas' NA."""
    return not isinstance(value, str) and str(value) in ("None", "nan", "<NA>")


def listed_rows(rows: Any) -> list[Any]:
    """Going through a pandas DataFrame would give its columns' names."""
    return list(rows.to_dict("records") if hasattr(rows, "columns") else rows)


def _row(item: Any, where: str) -> dict[str, Any]:
    if isinstance(item, str):
        return {"text": item}
    if isinstance(item, Example):
        concepts = {"concepts": item.concepts} if item.concepts else {}
        return {"id": item.id, "text": item.input, "targets": item.targets, **concepts}
    if isinstance(item, tuple | list) and len(item) == 2:
        item = dict(zip(("text", "target"), item, strict=True))
    if not isinstance(item, Mapping):
        raise CoatError(f"{where} is {item!r:.60}. A row is a dictionary, a text, or a pair of a text and its answer.")
    return {str(name): None if is_missing(value) else value for name, value in item.items()}


def _plain(value: Any) -> Any:
    return value.tolist() if hasattr(value, "tolist") else str(value)


def _content(data: Any, argument: str) -> tuple[bytes, str]:
    """With the file's suffix. Parquet keeps the names of a Dataset's classes."""
    if hasattr(data, "features") and hasattr(data, "num_rows"):
        data.to_parquet(buffer := io.BytesIO())
        return buffer.getvalue(), ".parquet"
    if isinstance(data, Mapping):
        raise CoatError(f"{argument} must be {_KINDS}, not a dictionary. Of a DatasetDict, give one split.")
    if isinstance(data, bytes) or not isinstance(data, Iterable):
        raise CoatError(f"{argument} must be {_KINDS}, not {data!r:.60}.")
    items = listed_rows(data)
    lines = [json.dumps(_row(item, f"{argument}[{i}]"), default=_plain) + "\n" for i, item in enumerate(items)]
    if not lines:
        raise CoatError(f"{argument} has no rows.")
    return "".join(lines).encode(), ".jsonl"


def as_file(data: Any, argument: str) -> str:
    """A path or a name stays as it is. Rows are kept in the cache, in a file that is called as their `argument` is."""
    if isinstance(data, str | os.PathLike):
        return os.fspath(data)
    content, suffix = _content(data, argument)
    path = cache_dir() / "rows" / hashlib.sha256(content).hexdigest()[:16] / (argument + suffix)
    path.parent.mkdir(parents=True, exist_ok=True)
    with replacing(path, unlocked=True) as file:
        file.write(content)
    return str(path)
