"""Writes rows as JSONL."""

import contextlib
import gzip
import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from coat_jax.data.generator.forms import PRIMITIVES
from coat_jax.storage.files import replacing
from coat_jax.storage.outputs import claimed


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    return (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _is_generated(path: Path) -> bool:
    """Whether it holds generated rows, or a list of chains."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open(encoding="utf-8") as lines:
        return all(
            line.startswith('{"id": "generated-') or (line.strip() and {*line.split()} <= PRIMITIVES.keys())
            for line in lines
        )


def write_lines(lines: Iterable[str], path: Path, overwrite: bool = False) -> None:
    """Gzipped if the name ends in `.gz`. An earlier file is replaced only once the new one is whole."""
    with (
        claimed(path, _is_generated, overwrite) as own,
        replacing(own, unlocked=True) as file,
        contextlib.ExitStack() as stack,
    ):
        out = stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file)) if path.suffix == ".gz" else file
        out.writelines(line.encode() for line in lines)
