"""Writes rows as JSONL."""

import gzip
import json
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from coat_jax.errors import CoatError


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    return (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def write_lines(lines: Iterable[str], path: Path) -> None:
    """Gzipped if the name ends in `.gz`. An earlier file is replaced only once the new one is whole."""
    if path.exists() and not path.is_file():
        raise CoatError(f"{path} is a folder or a device. Name the file to write, such as generated.jsonl.")
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f"{path.name}.{os.getpid()}.partial")
    try:
        with (gzip.open if path.suffix == ".gz" else open)(partial, "wt", encoding="utf-8", newline="\n") as file:
            file.writelines(lines)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)
