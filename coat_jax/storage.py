"""Writing that survives a kill, a full disk and a second process, and the version that every stored format carries."""

import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import IO, Any

from etils import epath

from coat_jax.errors import CoatError

StrPath = str | os.PathLike[str]


def as_path(path: StrPath) -> epath.Path:
    """A path that may be in a bucket."""
    return epath.Path(os.path.expanduser(path))


def is_local(path: StrPath) -> bool:
    return "://" not in os.fspath(path)


@contextlib.contextmanager
def replacing(path: StrPath) -> Iterator[IO[Any]]:
    """A binary file to write `path` anew, so that a kill, a power cut or a full disk leaves the old one or the new."""
    target = as_path(path)
    draft = target.with_name(f"{target.name}.partial")
    try:
        with draft.open("wb") as file:
            yield file
            if is_local(draft):
                file.flush()
                os.fsync(file.fileno())
    except BaseException as error:
        with contextlib.suppress(OSError):
            draft.unlink()
        if isinstance(error, OSError):
            error.filename = os.fspath(target)
        raise
    draft.replace(target)


def write_whole(path: StrPath, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def exclusive(lock_file: StrPath, doing: str) -> Iterator[None]:
    """Refuses to begin while another process is `doing` this. The system frees the lock of a killed process."""
    import filelock  # Models and selection run on a bare accelerator image, which lacks it.

    try:
        held = filelock.FileLock(os.fspath(lock_file)).acquire(blocking=False)
    except filelock.Timeout as error:
        raise CoatError(f"Another process is {doing}. Wait for it, stop it, or write elsewhere.") from error
    with held:
        yield


def whole_lines(file: IO[bytes]) -> Iterator[bytes]:
    """The lines of a log opened with "a+b". Reading to the end removes a last line that was cut short."""
    file.seek(0)
    size = 0
    for line in file:
        if line.endswith(b"\n"):
            size += len(line)
            yield line
    file.truncate(size)


def check_format(content: Mapping[str, Any], supported: int, source: object, key: str = "format_version") -> None:
    if key not in content:
        raise CoatError(f"{source} has no {key}, so coat_jax didn't write it.")
    if str(content[key]) != str(supported):
        raise CoatError(f"{source} has format {content[key]}, and this coat_jax reads {supported}. Upgrade coat_jax.")
