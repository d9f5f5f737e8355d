"""Opens a user's file as people save it, gzipped or not and in any encoding: as bytes, as lines or as YAML."""

import functools
import gzip
import io
import logging
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, BinaryIO, cast

import chardet
import yaml

from coat_jax.data import limits
from coat_jax.data.readers.records import composed
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage.paths import task_files_dir

logger = logging.getLogger(__name__)

STANDARD_INPUT = Path("<stdin>")
STANDARD_INPUT_NAMES = ("-", "/dev/stdin")
_BYTES_WEIGHED = 2**22
_UNDECODED = re.compile("[\udc80-\udcff]")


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


def _mend(path: Path) -> str:
    """What to do about a file's encoding. `--encoding` is for data: it doesn't reach a file of settings."""
    is_settings = path.suffix.lower() in (".yaml", ".yml", ".gin")
    return "Save the file as UTF-8" + ("." if is_settings else ", or name its encoding with --encoding.")


@functools.lru_cache(256)
def _guessed_encoding(path: Path, version: tuple[int, ...]) -> str:
    with open_bytes(path) as file:
        start = file.read(_BYTES_WEIGHED)
    # With the code pages of DOS and the old Mac among the candidates, short Windows files are taken for those.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(start, encoding_era=era, compat_names=False, max_bytes=_BYTES_WEIGHED)["encoding"]
    if not found or found == "ascii":
        return "utf-8"
    if not found.startswith("utf"):
        logger.warning("%s isn't UTF-8, and is read as %s. Is that wrong? %s", path, found, _mend(path))
    return found


def read_lines(path: Path, encoding: str | None = None, max_chars: int = limits.ROW_CHARS) -> Iterator[str]:
    """The lines, each ending in a plain newline."""
    require_file(path)
    try:
        encoding = encoding or _guessed_encoding(path, version_of(path))
        with io.TextIOWrapper(open_bytes(path), encoding=encoding, errors="surrogateescape") as text:
            for number, line in enumerate(iter(lambda: text.readline(max_chars + 1), ""), 1):
                if len(line) > max_chars:
                    raise CoatError(f"{path}, line {number}: it is over the limit of {max_chars:,} characters.")
                if _UNDECODED.search(line):
                    raise CoatError(f"{path}, line {number}: this isn't {encoding} text. {_mend(path)}")
                if "\0" in line:
                    raise CoatError(
                        f"{path}, line {number}: there are NUL bytes, so this isn't {encoding} text. {_mend(path)}"
                    )
                # Files that were joined end to end have a mark at each seam.
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise CoatError(f"{path}: this isn't {encoding} text. {_mend(path)}") from error
    except LookupError as error:
        raise CoatError(f"There is no encoding called {encoding!r}. Try utf-8 or windows-1252.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise CoatError(f"{path} can't be read to its end: {error}.") from error


def read_text(path: Path, encoding: str | None = None, max_chars: int = limits.SETTINGS_CHARS) -> str:
    """A whole file, for the formats that can't be read a line at a time."""
    text = io.StringIO()
    for line in read_lines(path, encoding, max_chars):
        text.write(line)
        if text.tell() > max_chars:
            raise CoatError(f"{path} is over the limit of {max_chars:,} characters for a file that is read whole.")
    return text.getvalue()


class _Loader(yaml.BaseLoader):
    """Keeps every scalar as text, so that a field called `no` or `1` is not a boolean or a number."""

    def construct_scalar(self, node: Any) -> str:
        return composed(super().construct_scalar(node))

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        mapping = super().construct_mapping(node, deep)
        if len(mapping) < len(node.value):
            raise yaml.MarkedYAMLError(problem="a key appears twice", problem_mark=node.start_mark)
        return mapping


def read_yaml(path: Path) -> Any:
    try:
        content = yaml.load(read_text(path), _Loader)
    except yaml.YAMLError as error:
        raise CoatError(f"{path} isn't valid YAML: {' '.join(str(error).split())}") from error
    except RecursionError as error:
        raise limits.too_deep(path) from error
    limits.check_nesting(content, path, most_values=limits.SETTINGS_CHARS)
    return content


@functools.cache
def shipped_table(name: str) -> dict[str, Any]:
    """A YAML file among the built-in task files."""
    return dict(read_yaml(task_files_dir() / name))
