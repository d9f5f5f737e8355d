"""A user's file as bytes: that it is there, whether it has changed, and unpacked if it is gzipped."""

import functools
import gzip
import logging
import os
import shutil
import sys
import tempfile
from pathlib import Path
from typing import IO, BinaryIO, cast

from coat_jax.data import limits
from coat_jax.errors import CoatError, did_you_mean

logger = logging.getLogger(__name__)

STANDARD_INPUT = Path("<stdin>")
STANDARD_INPUT_NAMES = ("-", "/dev/stdin")


def named_file(name: str | os.PathLike[str]) -> Path:
    """The file that a user means by a name, where `-` is standard input."""
    return STANDARD_INPUT if os.fspath(name) in STANDARD_INPUT_NAMES else Path(name).expanduser()


def is_stream(path: Path) -> bool:
    """Whether it is standard input or a pipe, such as a shell's `<(command)`."""
    return path == STANDARD_INPUT or path.is_fifo()


def _kept(stream: IO[bytes]) -> IO[bytes]:
    copy = tempfile.NamedTemporaryFile(prefix="coat-input-")  # noqa: SIM115 (it lasts as long as the process)
    shutil.copyfileobj(stream, copy)
    copy.flush()
    return copy


@functools.cache
def _copy_of_standard_input(stream: IO[bytes]) -> IO[bytes]:
    if stream.isatty():
        logger.info("Reading rows from standard input. End them with Ctrl-D.")
    return _kept(stream)


@functools.cache
def _copy_of_pipe(path: Path, inode: int) -> IO[bytes]:
    with path.open("rb") as pipe:
        return _kept(pipe)


def on_disk(path: Path) -> Path:
    """Where the file's bytes are. Data is read more than once, so a stream is first copied to a temporary file."""
    if path == STANDARD_INPUT:
        if sys.stdin is None:
            raise CoatError("Standard input is closed. Pipe the rows in, or name a file.")
        return Path(_copy_of_standard_input(sys.stdin.buffer).name)
    return Path(_copy_of_pipe(path, path.stat().st_ino).name) if path.is_fifo() else path


def require_file(path: Path) -> None:
    if is_stream(path):
        return
    if path.is_dir():
        raise CoatError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
        raise CoatError(f"There is no file {path}.{did_you_mean(path.name, siblings)}")
    if not path.is_file():
        raise CoatError(f"{path} isn't a regular file, and data is read more than once. Save it to a file first.")


def size_of(path: Path) -> int:
    return on_disk(path).stat().st_size


def version_of(path: Path) -> tuple[int, ...]:
    """Changes when the file does, as a key for what a process has found out about it."""
    status = on_disk(path).stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def first_bytes(path: Path, count: int) -> bytes:
    with on_disk(path).open("rb") as file:
        return file.read(count)


@functools.lru_cache(256)
def _check_packing(path: Path, version: tuple[int, ...]) -> None:
    with gzip.open(on_disk(path)) as file:
        while file.read(2**20):
            limits.check_unpacked(file.tell(), size_of(path), path)


def open_bytes(path: Path) -> BinaryIO:
    if first_bytes(path, 2) != b"\x1f\x8b":
        return on_disk(path).open("rb")
    _check_packing(path, version_of(path))
    return cast(BinaryIO, gzip.open(on_disk(path)))
