"""Opens a text file as people save it: gzipped or not, and in any encoding that is named or can be told."""

import codecs
import functools
import gzip
import io
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path

import chardet

from coat_jax.data import limits
from coat_jax.data.readers.files import open_bytes, require_file, size_of, version_of
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)


def _mend(path: Path) -> str:
    """What to do about a file's encoding. `--encoding` is for data: it doesn't reach a file of settings."""
    is_settings = path.suffix.lower() in (".yaml", ".yml", ".gin")
    return "Save the file as UTF-8" + ("." if is_settings else ", or name its encoding with --encoding.")


def _sample(path: Path) -> bytes:
    """The lines beyond ASCII, or such pieces of long ones, however late: chardet weighs only the start of its input."""
    sample = b""
    with open_bytes(path) as file:
        while chunk := file.read(2**20):
            if isinstance(file, gzip.GzipFile):
                limits.check_unpacked(file.tell(), size_of(path), path)
            if len(sample) < chardet.DEFAULT_MAX_BYTES:
                if b"\0" in chunk:  # UTF-16 can't be cut at the byte of a newline.
                    sample += chunk
                elif not chunk.isascii():
                    sample += b"".join(line for line in re.findall(rb".{1,200}\n?", chunk) if not line.isascii())
    return sample


def _lines_beyond_ascii(path: Path, encoding: str) -> dict[bool, list[int]]:
    """Their numbers, by whether they are valid in the encoding."""
    numbers: dict[bool, list[int]] = {True: [], False: []}
    with io.TextIOWrapper(open_bytes(path), encoding=encoding, errors="replace") as text:
        try:
            for number, line in enumerate(iter(lambda: text.readline(limits.ROW_CHARS), ""), 1):
                if not line.isascii():
                    numbers["\ufffd" not in line].append(number)
        except UnicodeError:  # UTF-16 and UTF-32 refuse a file without their mark, whatever is to become of errors.
            numbers[False].append(1)
    return numbers


@functools.lru_cache(256)
def _encoding(path: Path, named: str | None, version: tuple[int, ...]) -> str:
    names_code_page = named and not codecs.lookup(named).name.startswith("utf")
    # With the code pages of DOS and the old Mac among the candidates, short Windows files are taken for those.
    era = chardet.EncodingEra.MODERN_WEB
    found = chardet.detect(_sample(path), encoding_era=era, compat_names=False, empty_input_encoding=None)["encoding"]
    if not found or found == "ascii":
        return named or "utf-8"
    if found.startswith("utf"):
        # One --encoding covers all of a command's files, and a code page would garble the Unicode ones with no error.
        if names_code_page:
            logger.warning("%s is valid %s, so it is read as that and not as %s.", path, found.upper(), named)
        return found
    in_utf_8, others = _lines_beyond_ascii(path, "utf-8").values()
    # A code page's bytes are valid UTF-8 by chance in a line here and there.
    if others and len(in_utf_8) > len(others) // 50 + (len(others) > 1):
        mixture = f"{path}: line {in_utf_8[0]} is UTF-8, but line {others[0]} isn't."
        if not named:
            raise CoatError(f"{mixture} The file may be damaged, or joined from files in two encodings. {_mend(path)}")
        if names_code_page:
            logger.warning("%s Reading it as %s garbles the lines in UTF-8.", mixture, named)
    if not named:
        logger.warning("%s isn't UTF-8, and is read as %s. Is that wrong? %s", path, found, _mend(path))
    return named or found


def read_lines(path: Path, encoding: str | None = None, max_chars: int = limits.ROW_CHARS) -> Iterator[str]:
    """The lines, each ending in a plain newline."""
    require_file(path)
    try:
        encoding = _encoding(path, encoding, version_of(path))
        with open_bytes(path) as file, io.TextIOWrapper(file, encoding=encoding) as text:
            for number, line in enumerate(iter(lambda: text.readline(max_chars + 1), ""), 1):
                if len(line) > max_chars:
                    raise CoatError(f"{path}, line {number}: it is over the limit of {max_chars:,} characters.")
                if "\0" in line:
                    raise CoatError(
                        f"{path}, line {number}: there are NUL bytes, so this isn't {encoding} text. {_mend(path)}"
                    )
                # Files that were joined end to end have a mark at each seam.
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        number = min(_lines_beyond_ascii(path, encoding or "utf-8")[False], default=1)
        raise CoatError(f"{path}, line {number}: this isn't {encoding} text. {_mend(path)}") from error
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
