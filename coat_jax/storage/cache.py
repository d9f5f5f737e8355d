"""What is made once and kept under its identity. Any entry can be made again."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import TypeVar

from coat_jax.errors import CoatError
from coat_jax.storage.files import exclusive
from coat_jax.storage.identity import Identity
from coat_jax.storage.paths import cache_dir

_Entry = TypeVar("_Entry")
_KEY_CHARS = 24


def _remove(path: Path) -> None:
    shutil.rmtree(path, ignore_errors=True)
    path.unlink(missing_ok=True)


@functools.cache
def _fleeting() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="coat-")


def fleeting_dir() -> Path:
    """A folder that only this user can read, and that is removed when the process ends."""
    return Path(_fleeting().name)


def make_private(path: Path) -> None:
    """Lets only its owner read a file, or a folder and all in it."""
    for one in (path, *path.rglob("*")):
        one.chmod(0o700 if one.is_dir() else 0o600)


def cached(
    pattern: str,
    identity: Identity,
    read: Callable[[Path], _Entry],
    write: Callable[[Path], None],
    fleeting: bool = False,
) -> _Entry:
    """Reads the file or folder of a `pattern` such as "clusters/{}.npy", written first if it is absent or damaged.

    An entry may hold a user's texts, so it is its owner's alone. A `fleeting` one lasts as long as the process.
    """
    path = (fleeting_dir() if fleeting else cache_dir()) / pattern.format(identity.key[:_KEY_CHARS])
    with contextlib.ExitStack() as held:
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
            held.enter_context(exclusive(path.with_suffix(".lock"), f"preparing {path}", wait=True))
        except OSError as error:
            raise CoatError(
                f"The cache in {cache_dir()} can't be written ({error.strerror}). Set COAT_CACHE_DIR to another folder."
            ) from error
        try:
            return read(path)
        except (OSError, ValueError, KeyError, EOFError):
            _remove(path)
        try:
            write(path)
            make_private(path)
        except BaseException:
            _remove(path)
            raise
        return read(path)
