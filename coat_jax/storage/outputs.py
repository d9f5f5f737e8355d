"""Keeps a command's output from replacing a file that is someone else's."""

import contextlib
import gzip
import json
from collections.abc import Callable, Collection, Iterator
from pathlib import Path

from coat_jax.errors import CoatError
from coat_jax.storage.files import exclusive

# Whether a file is one that the same command wrote. It may raise if the file can't be read as one.
IsOwn = Callable[[Path], bool]


def has_records(always: Collection[str], sometimes: Collection[str] = ()) -> IsOwn:
    """For JSONL whose lines have just these fields. A field that a user has added makes the file theirs."""

    def is_own(path: Path) -> bool:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            return all({*always} <= json.loads(line).keys() <= {*always, *sometimes} for line in file)

    return is_own


def has_fields(*names: str) -> IsOwn:
    """For one JSON object."""
    return lambda path: json.loads(path.read_bytes()).keys() >= {*names}


def has_near_its_start(mark: str) -> IsOwn:
    def is_own(path: Path) -> bool:
        with path.open("rb") as file:
            return mark.encode() in file.read(1024)

    return is_own


def require_own_or_free(path: Path, is_own: IsOwn, overwrite: bool = False) -> None:
    if path.is_dir():
        raise CoatError(f"{path} is a folder. Name the file to write.")
    if overwrite or not path.is_file() or not path.stat().st_size:
        return
    with contextlib.suppress(ValueError, AttributeError, RecursionError, EOFError, gzip.BadGzipFile):
        if is_own(path):
            return
    raise CoatError(f"{path} holds something that this command didn't write. Name another place, or add --overwrite.")


@contextlib.contextmanager
def claimed(path: Path, is_own: IsOwn, overwrite: bool = False) -> Iterator[Path]:
    """Holds a file for as long as it takes to make it. It gives the file that a link leads to, so the link stays."""
    require_own_or_free(path, is_own, overwrite)
    if path.exists() and not path.is_file():
        raise CoatError(f"{path} is a device or a pipe. Name a file, which is then written whole.")
    file = path.resolve()
    file.parent.mkdir(parents=True, exist_ok=True)
    lock = file.with_name(f".{file.name}.lock")
    with exclusive(lock, f"writing {path}"):
        try:
            yield file
        finally:
            lock.unlink(missing_ok=True)
