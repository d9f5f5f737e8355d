"""What a model's tokenizer does: text to ids and back, and the special ids that frame a prompt and a target."""

import abc
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Self

from coat_jax.errors import CoatError
from coat_jax.storage.files import StrPath, as_path
from coat_jax.text.turns import Turns

Ids = tuple[int, ...]
# Stands in an array of ids where there is no token. No tokenizer has it as an id.
NO_TOKEN = -1

# A model that is only pretrained on filling gaps writes this in its answers.
SENTINEL = "<extra_id_"
_LINE_BREAK = re.compile(r"\s*[\r\n]\s*")


def on_one_line(answer: str) -> str:
    """As a model writes it whose answer ends at a line break."""
    return _LINE_BREAK.sub(" ", answer).strip()


class Tokenizer(abc.ABC):
    """A few-shot prompt is joined from stored pieces, and must equal `encode_prompt` of its whole text.

    Its pieces are the `opening`, each demonstration's `encode_query` and `encode_answer`, the last query, and
    `prompt_end`. A target is `encode_target`. `files` are saved with a model, and `fingerprint` keys the ids.
    """

    file_names: ClassVar[tuple[str, ...]] = ()
    files: dict[str, bytes]
    fingerprint: str
    size: int
    unknown: int | None = None
    start: Ids = ()
    prompt_end: Ids = ()
    target_end: Ids = ()
    # The tokens that end an answer, where the model's config can't tell.
    answer_ends: Ids = ()
    # What whoever exports the model should be told.
    export_warning = ""

    def __init__(self, files: dict[str, bytes], source: str = "the model", config: Mapping[str, Any] = {}) -> None:
        """`config` is the model's `config.json`, as far as it is known."""
        self.files = files

    @classmethod
    def from_files(cls, find: Callable[[str], StrPath | None], source: str, config: Mapping[str, Any] = {}) -> Self:
        files = {name: as_path(path).read_bytes() for name in cls.file_names if (path := find(name))}
        return cls(files, source, config)

    @abc.abstractmethod
    def encode(self, text: str) -> list[int]:
        """The ids, whatever the text holds without one that frames, pads or masks a prompt."""

    def decode(self, ids: Iterable[int]) -> str:
        """The text of an answer, up to its end."""
        raise NotImplementedError

    def check_pieces(self, query: str) -> None:  # noqa: B027
        """Refuses a vocabulary whose joined pieces wouldn't equal the whole prompt, for queries like this one."""

    @property
    def has_turns(self) -> bool:
        """Whether it has a chat template."""
        return False

    def without_start(self, prompt: str) -> str:
        """The text to give Transformers, which adds the `start` itself."""
        return prompt

    def chat_turns(self) -> Turns:
        raise CoatError("The chat format needs a decoder-only model with a chat template. Use --prompt-format paper.")

    def in_turns(self, turns: Turns | None) -> "Tokenizer":
        """The tokenizer for prompts in these turns, or else for plain ones."""
        return self

    def target_text(self, text: str) -> str:
        """What follows a prompt's text when the model writes this answer."""
        return f" {text}"

    def earlier_readings(self) -> Iterator["Tokenizer"]:
        """The ways in which a run under the first defaults may have read its files. Rare texts have other ids there."""
        yield self

    def opening(self, instruction: str, query: str) -> tuple[list[int], int]:
        """The ids that a prompt starts with, and how many ids of its first query, one like this, they replace."""
        return [*self.start, *self.encode(instruction)], 0

    def encode_query(self, text: str) -> list[int]:
        """A query as it follows a line break."""
        return self.encode(text)

    def encode_answer(self, text: str) -> list[int]:
        """An answer as it follows its query in a demonstration."""
        return self.encode(text)

    def encode_target(self, text: str) -> list[int]:
        """An answer as the model is to write it, with its end."""
        return [*self.encode_answer(text), *self.target_end]

    def encode_prompt(self, text: str) -> list[int]:
        return [*self.start, *self.encode(text), *self.prompt_end]

    def count_unknown(self, ids: Sequence[int]) -> int:
        return ids.count(self.unknown)


class ClozeTokenizer(Tokenizer):
    """What PET needs beside that. `between` separates a pattern's segments, and `pair_between` a classifier's texts.

    Where there are `sentinels`, the `mask` is the first of them, and stands for a span of any length. The tokens
    that follow `second_type_after` are marked as a second text's.
    """

    mask: int
    special: frozenset[int]
    between: Ids
    pair_between: Ids
    sentinels: Ids = ()
    second_type_after: int | None = None

    def piece(self, text: str) -> Ids:
        """The ids of a part of a pattern."""
        return tuple(self.encode(text))

    @abc.abstractmethod
    def spell(self, token: int) -> str: ...
