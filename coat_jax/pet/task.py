"""The declarative description of a classification task. A user's file has the same form as those in `tasks/pet/`."""

import collections
import dataclasses
import functools
import os
import string
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import pydantic

from coat_jax.data.validation import ONE_OR_MORE, Section, from_settings, read_settings
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage import paths
from coat_jax.storage.identity import recorded

MASK = "mask"
SEGMENT_BREAK = "||"
NO_END_PUNCTUATION = "no_end_punctuation"
Text = Annotated[str, pydantic.StringConstraints(strip_whitespace=True, min_length=1)]
OneOrMore = Annotated[tuple[Text, ...], pydantic.Field(min_length=1), ONE_OR_MORE]
SplitName = Literal["train", "unlabeled", "test"]


@dataclasses.dataclass(frozen=True)
class Piece:
    """What is tokenised on its own: the mask, the name of one of a row's texts, or fixed words."""

    text: str
    is_field: bool = False
    no_end_punctuation: bool = False

    @property
    def is_mask(self) -> bool:
        return self.is_field and self.text == MASK

    @property
    def is_text(self) -> bool:
        return self.is_field and self.text != MASK


def _pieces(segment: str) -> tuple[Piece, ...]:
    pieces = []
    words = ""
    for literal, name, option, conversion in string.Formatter().parse(segment):
        words += literal
        if name is None:
            continue
        if not name.strip() or conversion or option not in ("", NO_END_PUNCTUATION):
            raise ValueError(f"write a text as {{name}} or {{name:{NO_END_PUNCTUATION}}}")
        pieces += [Piece(words.strip()), Piece(name.strip(), True, bool(option))]
        words = ""
    return tuple(piece for piece in [*pieces, Piece(words.strip())] if piece.text)


def parse_pattern(pattern: str) -> tuple[tuple[Piece, ...], ...]:
    """The pieces of its one or two segments. A `ValueError` says what is wrong.

    >>> [[piece.text for piece in segment] for segment in parse_pattern('"{a}"? || {mask}, "{b}"')]
    [['"', 'a', '"?'], ['mask', ', "', 'b', '"']]
    """
    try:
        segments = tuple(map(_pieces, pattern.split(SEGMENT_BREAK)))
    except ValueError as error:
        raise ValueError(f"the pattern {pattern!r} has a broken placeholder: {error}") from error
    pieces = [piece for segment in segments for piece in segment]
    if len(segments) > 2 or not all(segments):
        raise ValueError(f"the pattern {pattern!r} may have one {SEGMENT_BREAK}, with something on each side")
    if (masks := sum(piece.is_mask for piece in pieces)) != 1:
        raise ValueError(f"the pattern {pattern!r} needs {{mask}} once, however long the words are, not {masks} times")
    if not any(piece.is_text for piece in pieces):
        raise ValueError(f"the pattern {pattern!r} holds none of the row's text; name a column, as in {{text}}")
    return segments


def text_names(pattern: str) -> list[str]:
    return [piece.text for segment in parse_pattern(pattern) for piece in segment if piece.is_text]


@recorded("Split", "file where")
class Split(Section):
    """Of several files, the first that exists is read. `where` keeps the rows with these values in these fields."""

    file: OneOrMore
    where: dict[str, OneOrMore] = {}

    @pydantic.model_validator(mode="before")
    @classmethod
    def _file_alone(cls, value: Any) -> Any:
        return value if isinstance(value, dict) else {"file": value}


@recorded("Pair", "id pattern words")
@dataclasses.dataclass(frozen=True)
class Pair:
    """A pattern with a verbalizer: for each label, in the task's order, its word or its alternative words."""

    id: int
    pattern: str
    words: tuple[tuple[str, ...], ...]


def label_key(label: str) -> str:
    """A label that a task doesn't spell so is found whatever its case, and as a table with gaps writes whole numbers.

    >>> label_key(" World"), label_key("3.0")
    ('world', '3')
    """
    key = label.strip().casefold()
    return key.removesuffix(".0") if key.removesuffix(".0").lstrip("-").isdecimal() else key


@recorded(
    "Task",
    "version name description obtain splits examples encoding columns texts label group "
    "replace labels verbalizers patterns",
)
class Task(Section):
    """A task file's contents. `docs/reference/pet.md` describes each setting."""

    version: Literal[1] = 1
    name: Text
    description: str = ""
    obtain: str = ""
    splits: dict[SplitName, Split] = {}
    examples: pydantic.NonNegativeInt | None = None
    encoding: str | None = None
    columns: tuple[Text, ...] = ()
    texts: dict[Text, OneOrMore] = {}
    label: Text = "label"
    group: Text | None = None
    replace: dict[Annotated[str, pydantic.Field(min_length=1)], str] = {}
    labels: dict[Text, Text] = {}
    verbalizers: Annotated[tuple[dict[Text, OneOrMore], ...], pydantic.Field(min_length=1), ONE_OR_MORE]
    patterns: OneOrMore
    found_words: pydantic.NonNegativeInt = 0
    preset: str | None = None

    @functools.cached_property
    def label_names(self) -> tuple[str, ...]:
        return tuple(self.labels.values() or self.verbalizers[0])

    @functools.cached_property
    def _label_indices(self) -> tuple[dict[str, int], dict[str, int]]:
        """By a label's name or the value that stands for it in files, and by their `label_key`s where those tell."""
        spelt = {text: i for texts in (self.label_names, self.labels) for i, text in enumerate(texts)}
        by_key = collections.defaultdict(set)
        for text, i in spelt.items():
            by_key[label_key(text)].add(i)
        return spelt, {key: min(indices) for key, indices in by_key.items() if len(indices) == 1}

    def index_of(self, label: str) -> int | None:
        """The label that is spelt so, or else the only one with its `label_key`."""
        spelt, by_key = self._label_indices
        return spelt.get(label.strip(), by_key.get(label_key(label)))

    @property
    def relates_two_texts(self) -> bool:
        """Whether a row means nothing without its second text, unlike a title without its body."""
        first, *others = self.text_fields.values()
        return bool(others) and not any("title" in field.lower() for field in first)

    @functools.cached_property
    def text_fields(self) -> dict[str, tuple[str, ...]]:
        """The fields that each of a row's texts is joined from. Without `texts`, patterns name the fields."""
        return self.texts or {name: (name,) for pattern in self.patterns for name in text_names(pattern)}

    @functools.cached_property
    def pairs(self) -> tuple[Pair, ...]:
        """Each pattern with the first verbalizer, then each with the second, and so on."""
        spoken = [tuple(verbalizer[name] for name in self.label_names) for verbalizer in self.verbalizers]
        combinations = [(pattern, words) for words in spoken for pattern in self.patterns]
        return tuple(Pair(i, *combination) for i, combination in enumerate(combinations))

    def given_words(self, pair: Pair) -> tuple[tuple[str, ...], ...]:
        """Each label's words without the last `found_words`, which were found in the labelled rows."""
        return tuple(words[: -self.found_words or None] for words in pair.words)

    @pydantic.model_validator(mode="after")
    def _consistent(self) -> Self:
        names = self.label_names
        if len(names) < 2:
            raise ValueError("a task needs two labels or more")
        for texts in (names, self.labels):
            if any(self.index_of(text) != i for i, text in enumerate(texts)):
                raise ValueError(f"two of the labels {', '.join(texts)} can't be told apart; rename one")
        for number, verbalizer in enumerate(self.verbalizers, 1):
            if set(verbalizer) != set(names):
                raise ValueError(
                    f"verbalizer {number} has words for {', '.join(verbalizer)}, but the labels are {', '.join(names)}"
                )
        for pattern in self.patterns:
            if unknown := [name for name in text_names(pattern) if name not in self.text_fields]:
                raise ValueError(f"the pattern {pattern!r} names {unknown[0]!r}, which `texts` lacks")
        read = [field for fields in self.text_fields.values() for field in fields]
        if self.label in read:
            raise ValueError(f"{self.label!r} is the label, so it can't be part of the text")
        if self.columns and (absent := {*read, self.label, self.group or self.label} - set(self.columns)):
            raise ValueError(f"`columns` lacks {min(absent)!r}")
        return self


def make_task(settings: Mapping[str, Any], source: str = "The task") -> Task:
    """A task from what a task file would hold."""
    return from_settings(Task, settings, source)


def builtin_task_files() -> dict[str, Path]:
    return {path.stem: path for path in sorted((paths.task_files_dir() / "pet").glob("*.yaml"))}


def find_task_file(name_or_file: str | os.PathLike[str]) -> Path:
    builtin, path = builtin_task_files(), Path(name_or_file).expanduser()
    if name_or_file in builtin:
        return builtin[str(name_or_file)]
    if not path.is_file() and not path.suffix:
        raise CoatError(
            f"{name_or_file} is neither a task file nor one of the tasks {', '.join(builtin)}."
            f"{did_you_mean(str(name_or_file), builtin)}"
        )
    return path


def load_task(name_or_file: str | os.PathLike[str]) -> Task:
    path = find_task_file(name_or_file)
    return make_task({"name": path.stem, **read_settings(path, "task", "`patterns:` and `verbalizers:`")}, str(path))
