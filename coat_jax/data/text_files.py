"""Opens a text file as people save it: gzipped or not, and in any encoding that is named or can be told."""

import codecs
import functools
import gzip
import io
import itertools
import logging
import re
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO, cast

from coat_jax.data import code_pages, limits
from coat_jax.errors import CoatError, did_you_mean

logger = logging.getLogger(__name__)

# UTF-32's little-endian mark starts with UTF-16's, so it comes first.
_MARKS = [
    (codecs.BOM_UTF8, "utf-8-sig"),
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
]
_UNMARKED = [(rb"([^\0]\0){2}", "utf-16-le"), (rb"(\0[^\0]){2}", "utf-16-be")]
_CHUNK_BYTES = 2**20
_WORDS_JUDGED = 20_000


def require_file(path: Path) -> None:
    if path.is_dir():
        raise CoatError(f"{path} is a folder. Name a file in it.")
    if not path.exists():
        siblings = [sibling.name for sibling in path.parent.iterdir()] if path.parent.is_dir() else []
        raise CoatError(f"There is no file {path}.{did_you_mean(path.name, siblings)}")
    if not path.is_file():
        raise CoatError(f"{path} isn't a regular file, and data is read more than once. Save it to a file first.")


def version_of(path: Path) -> tuple[int, ...]:
    """Changes when the file does, as a key for what a process has found out about it."""
    status = path.stat()
    return status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _open_bytes(path: Path) -> BinaryIO:
    with path.open("rb") as file:
        zipped = file.read(2) == b"\x1f\x8b"
    return cast(BinaryIO, gzip.open(path)) if zipped else path.open("rb")


def _survey(path: Path) -> tuple[bytes, bool, bool]:
    """One pass over the bytes: the first four, whether all are ASCII, and whether they are valid UTF-8."""
    decoder, packed = codecs.getincrementaldecoder("utf-8")(), path.stat().st_size
    head, is_ascii, is_utf8 = b"", True, True
    with _open_bytes(path) as file:
        for chunk in itertools.chain(iter(lambda: file.read(_CHUNK_BYTES), b""), [b""]):
            if isinstance(file, gzip.GzipFile):
                limits.check_unpacked(file.tell(), packed, path)
            head, is_ascii = head or chunk[:4], is_ascii and chunk.isascii()
            try:
                if is_utf8 and not is_ascii:
                    decoder.decode(chunk, final=not chunk)
            except UnicodeDecodeError:
                is_utf8 = False
    return head, is_ascii, is_utf8


def _bad_line(path: Path, encoding: str) -> int:
    with io.TextIOWrapper(_open_bytes(path), encoding=encoding, errors="replace") as text:
        lines = iter(lambda: text.readline(limits.ROW_CHARS), "")
        return next((number for number, line in enumerate(lines, 1) if "\ufffd" in line), 1)


def _code_page(path: Path) -> str:
    first_lines: dict[bytes, int] = {}
    with io.TextIOWrapper(_open_bytes(path), encoding="latin-1") as text:
        for number, line in enumerate(iter(lambda: text.readline(limits.ROW_CHARS), ""), 1):
            if len(first_lines) > _WORDS_JUDGED:
                break
            if line.isascii():
                continue
            if not (raw := line.encode("latin-1")).decode("utf-8", "replace").count("\ufffd"):
                raise CoatError(
                    f"{path}: line {number} is UTF-8, but line {_bad_line(path, 'utf-8')} isn't. The file is damaged, "
                    "or joined from files in two encodings. Save all of it as UTF-8, or name its --encoding."
                )
            for word in code_pages.telling_words(raw):
                first_lines.setdefault(word, number)
    if code_page := code_pages.tell_code_page(first_lines):
        return code_page
    word = min(first_lines, key=lambda one: one.decode("cp1252", "replace") == one.decode("cp1250", "replace"))
    readings = (f"{word[:40].decode(name, 'replace')!r} in {name}" for name in ("windows-1252", "windows-1250"))
    raise CoatError(
        f"{path}, line {first_lines[word]}: this isn't UTF-8, and its encoding can't be told: a word is "
        f"{' and '.join(readings)}. Name the encoding with --encoding, or save the file as UTF-8."
    )


@functools.lru_cache(256)
def _encoding(path: Path, named: str | None, version: tuple[int, ...]) -> str:
    if named:
        "".encode(named)
    head, is_ascii, is_utf8 = _survey(path)
    if marked := next((name for mark, name in _MARKS if head.startswith(mark)), None):
        return marked
    unmarked = next((name for pattern, name in _UNMARKED if re.match(pattern, head)), None)
    # One --encoding covers all of a command's files, and a code page would garble the UTF-8 ones without an error.
    if is_utf8 and not is_ascii and not unmarked:
        if named and codecs.lookup(named).name not in ("utf-8", "utf-8-sig"):
            logger.warning("%s is valid UTF-8, so it is read as that and not as %s.", path, named)
        return "utf-8"
    if named or (is_utf8 and not unmarked):
        return named or "utf-8"
    told = unmarked or _code_page(path)
    logger.warning(
        "%s isn't UTF-8, and is read as %s. If that is wrong, name its encoding with --encoding.", path, told
    )
    return told


def read_lines(path: Path, encoding: str | None = None, max_chars: int = limits.ROW_CHARS) -> Iterator[str]:
    """The lines, each ending in a plain newline. A byte-order mark, or valid UTF-8, overrides `encoding`."""
    require_file(path)
    try:
        encoding = _encoding(path, encoding, version_of(path))
        with _open_bytes(path) as file, io.TextIOWrapper(file, encoding=encoding) as text:
            for number, line in enumerate(iter(lambda: text.readline(max_chars + 1), ""), 1):
                if len(line) > max_chars:
                    raise CoatError(f"{path}, line {number}: it is over the limit of {max_chars:,} characters.")
                if "\0" in line:
                    raise CoatError(
                        f"{path}, line {number}: there are NUL bytes, so this isn't {encoding} text. Save it as UTF-8, "
                        "or name its encoding (such as --encoding utf-16-le)."
                    )
                # Files that were joined end to end have a mark at each seam.
                yield line.removeprefix("\ufeff")
    except UnicodeError as error:
        raise CoatError(
            f"{path}, line {_bad_line(path, encoding or 'utf-8')}: this isn't {encoding} text. Save it as UTF-8, "
            "or name its encoding (such as --encoding windows-1252)."
        ) from error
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
