"""Opens a text file as people save it: gzipped or not, and in any encoding that is named or can be told."""

import functools
import io
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import chardet

from coat_jax.data import limits
from coat_jax.data.readers.files import open_bytes, require_file, version_of
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

_BYTES_WEIGHED = 2**22
_UNDECODED = re.compile("[\udc80-\udcff]")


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
