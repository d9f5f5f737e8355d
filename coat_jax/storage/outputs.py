"""Takes a file or a folder for a piece of work, unless it is someone else's or another process has it."""

import contextlib
import gzip
import json
from collections.abc import Callable, Collection, Iterator, Mapping
from pathlib import Path
from typing import Any, ClassVar

from coat_jax.errors import CoatError
from coat_jax.storage.files import DRAFT, StrPath, as_path, exclusive, is_local
from coat_jax.storage.formats import Format, Json
from coat_jax.storage.paths import local_output

# Whether a file is one that the same command wrote. It may raise if the file can't be read as one.
IsOwn = Callable[[Path], bool]
_LOCK = ".lock"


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


class Folder:
    """A subclass says what it `holds`, as in "a study", and names its `manifest` and that file's `format`."""

    holds: ClassVar[str]
    manifest: ClassVar[str]
    format: ClassVar[Format] = Format()
    may_be_in_bucket: ClassVar[bool] = False

    def __init__(self, path: StrPath) -> None:
        self.path = as_path(path if self.may_be_in_bucket else local_output(path))

    def exists(self) -> bool:
        return (self.path / self.manifest).exists()

    def read_manifest(self) -> Json:
        return self.format.read(self.path / self.manifest)

    def write_manifest(self, content: Mapping[str, Any]) -> None:
        self.format.write(self.path / self.manifest, content)

    def is_in_the_way(self, name: str) -> bool:
        """Whether a file of this name shows that a folder without our manifest is someone else's."""
        return not name.startswith(".") and name != self.manifest + DRAFT

    def require_ours_or_free(self) -> None:
        if self.path.exists() and not self.path.is_dir():
            raise CoatError(f"{self.path} is a file. Name a folder.")
        names = [child.name for child in self.path.iterdir()] if self.path.exists() else []
        if self.manifest not in names and (found := sorted(filter(self.is_in_the_way, names))):
            raise CoatError(
                f"{self.path} already holds something other than {self.holds}, such as {found[0]}, which could be "
                "overwritten. Name a new folder."
            )

    @contextlib.contextmanager
    def locked(self, doing: str, *, wait: bool = False) -> Iterator[None]:
        """Takes the folder, which is removed again if it is new and stays empty. A bucket has no lock."""
        self.require_ours_or_free()
        if not is_local(self.path):
            yield
            return
        existed = self.path.exists()
        self.path.mkdir(parents=True, exist_ok=True)
        with exclusive(self.path / _LOCK, f"{doing} {self.path}", wait=wait):
            try:
                yield
            finally:
                if not existed and {child.name for child in self.path.iterdir()} <= {_LOCK}:
                    self.path.rmtree()
