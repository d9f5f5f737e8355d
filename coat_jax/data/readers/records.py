"""A row of any file before its fields are given roles, and the doubts about rows, which each make one warning."""

import dataclasses
import enum
import json
import logging
import re
import unicodedata
from typing import Any

from coat_jax.data import limits
from coat_jax.errors import CoatError, check_text

logger = logging.getLogger(__name__)

# The start of a list, a tuple or a dictionary of texts as Python or NumPy prints it, and whatever else JSON might be.
_PYTHON_START = re.compile(r"(array\()?[\[({]+\s*(array\(\[?|np\.\w+\(|')|array\(\[")
_JSON_START = re.compile(r'[\[{]+\s*"|\[[-\d.,\s]*\]$')


class Number(str):
    """A number of JSON or Parquet, as it was written: a target of 1.50 must not become 1.5."""


class Origin(enum.Enum):
    """What a row was in its file."""

    OBJECT = enum.auto()
    TABLE = enum.auto()  # Its cells can hold nothing but text.
    PASSAGE = enum.auto()  # One of the questions under a passage.
    CHAT = enum.auto()  # One answer of a conversation.


@dataclasses.dataclass(frozen=True, slots=True)
class Record:
    """A row, with `where` as a message names it. Its top-level names have been through `field_key`."""

    where: str
    fields: dict[str, Any]
    origin: Origin = Origin.OBJECT

    @classmethod
    def of(cls, where: str, row: Any) -> "Record":
        if not isinstance(row, dict):
            raise CoatError(f"{where}: expected an object with named fields, found {json.dumps(row)[:40]}.")
        fields = {field_key(name): value for name, value in row.items()}
        if len(fields) < len(row):
            raise CoatError(f"{where}: two fields differ only in case or spaces ({', '.join(row)}). Rename one.")
        return cls(where, fields)

    def as_text(self, value: Any, name: str) -> str:
        """A single value of the field `name`. A missing one is empty."""
        if isinstance(value, list | dict | bytes):
            raise CoatError(f"{self.where}: {name!r} must be text, not a {type(value).__name__}.")
        text = "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
        if len(text) > limits.ROW_CHARS:
            raise CoatError(f"{self.where}: {name!r} is over the limit of {limits.ROW_CHARS:,} characters.")
        check_text(text, f"{self.where}: {name!r}")
        return composed(text)


def is_printed(value: Any, origin: Origin) -> bool:
    """Whether it is a list or an object that was turned into text, as pandas does to fit one into a table's cell.

    >>> [is_printed(text, Origin.TABLE) for text in ("['Ann' 'Bob']", "[0, 4]", "[SPAM]", "[1] See [2]")]
    [True, True, False, False]
    """
    if not (isinstance(value, str) and value.endswith(("]", "}", ")"))):
        return False
    return bool(_PYTHON_START.match(value) or (origin == Origin.TABLE and _JSON_START.match(value)))


def composed(text: str) -> str:
    """Unicode's NFC, so that texts which look the same are the same label, concept or duplicate.

    >>> composed("cafe\\u0301") == "caf\\xe9"
    True
    """
    return unicodedata.normalize("NFC", text)


def field_key(name: str) -> str:
    """Names match whatever their case and spacing.

    >>> field_key(" Question Text ")
    'question_text'
    """
    return "_".join(composed(name).lower().split())


class Doubts:
    """Notes doubts row by row, and reports them at the file's end."""

    def __init__(self) -> None:
        # For each doubt and its advice, the first row that raised it and how many did.
        self.noted: dict[tuple[str, str], tuple[str, int]] = {}

    def note(self, where: str, doubt: str, advice: str = "") -> None:
        first, count = self.noted.get((doubt, advice), (where, 0))
        self.noted[doubt, advice] = first, count + 1

    def report(self) -> None:
        for (doubt, advice), (first, count) in self.noted.items():
            rows = "1 row" if count == 1 else f"the first of {count} such rows"
            logger.warning("%s", f"{first}: {doubt}, in {rows}. {advice}".strip())
