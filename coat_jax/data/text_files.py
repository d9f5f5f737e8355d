"""Opens a text file as people save it: gzipped or not, with or without a byte-order mark."""

import codecs
import gzip
import io
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from coat_jax.errors import CoatError, did_you_mean

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]


def require_file(path: Path) -> None:
    if path.is_dir():
        raise CoatError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
        raise CoatError(f"There is no file {path}.{did_you_mean(path.name, siblings)}")
    if not path.is_file():
        raise CoatError(f"{path} isn't a regular file, and data is read more than once. Save it to a file first.")


def _open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


def _first_bad_line(path: Path, encoding: str) -> int:
    with io.TextIOWrapper(_open_bytes(path), encoding=encoding, errors="replace") as text:
        return next((number for number, line in enumerate(text, 1) if "\ufffd" in line), 1)


def read_lines(path: Path, encoding: str | None = None) -> Iterator[str]:
    """The lines, each ending in a plain newline. A byte-order mark overrides `encoding`, which defaults to UTF-8."""
    require_file(path)
    try:
        with _open_bytes(path) as file:
            head = file.read(4)
        encoding = next((name for mark, name in _MARKS if head.startswith(mark)), encoding or "utf-8")
        with _open_bytes(path) as file, io.TextIOWrapper(file, encoding=encoding) as text:
            for number, line in enumerate(text, 1):
                if "\0" in line:
                    raise CoatError(
                        f"{path}, line {number}: there are NUL bytes, so this isn't {encoding} text. Save it as UTF-8, "
                        "or name its encoding (such as --encoding utf-16-le)."
                    )
                # Files that were joined end to end have a mark at each seam.
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise CoatError(
            f"{path}, line {_first_bad_line(path, encoding or 'utf-8')}: this isn't {encoding} text. Save it as UTF-8, "
            "or name its encoding (such as --encoding windows-1252)."
        ) from error
    except LookupError as error:
        raise CoatError(f"There is no encoding called {encoding!r}. Try utf-8 or windows-1252.") from error
    except (OSError, EOFError, zlib.error) as error:
        raise CoatError(f"{path} can't be read to its end: {error}.") from error
