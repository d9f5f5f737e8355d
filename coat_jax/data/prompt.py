"""A few-shot prompt: its words, its tokens, and which demonstrations fit it."""

import dataclasses
import functools
import heapq
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self, TypeVar

import numpy as np

from coat_jax.errors import CoatError, check_text
from coat_jax.storage.identity import recorded
from coat_jax.text.tokenizer import Tokenizer
from coat_jax.text.turns import Turns

_Shown = TypeVar("_Shown")
# Where some tokens of a prompt start and stop.
Span = tuple[int, int]
CHAT = "chat"


@recorded("PromptFormat", "input_prefix target_prefix")
@dataclasses.dataclass(frozen=True)
class PromptFormat:
    """The two words that frame each example. A model is saved with those that it was trained on.

    >>> PromptFormat.named("Q: {input} A: {target}").query("2 + 2")
    'Q: 2 + 2 A:'
    """

    input_prefix: str = "Input:"
    target_prefix: str = "Prediction:"

    @classmethod
    def named(cls, name: "str | PromptFormat") -> "PromptFormat":
        """`name` is "paper", "authors", "chat", or a pattern such as "Q: {input} A: {target}"."""
        if isinstance(name, PromptFormat):
            return name
        if words := re.fullmatch(r"(\S.*) \{input\} (\S.*) \{target\}", str(name), re.DOTALL):
            return cls(*words.groups())
        if name == CHAT:
            return ChatFormat()
        if name not in FORMATS:
            raise CoatError(
                f"The prompt format must be {', '.join([*FORMATS, CHAT])}, or a pattern such as "
                f"'Q: {{input}} A: {{target}}', not {name!r}."
            )
        return FORMATS[name]

    @classmethod
    def from_json(cls, stored: Mapping[str, Any]) -> "PromptFormat":
        return ChatFormat(turns=Turns(**stored["turns"])) if stored.get("turns") else cls(**stored)

    @property
    def name(self) -> str:
        return next((name for name, one in FORMATS.items() if one == self), f"{self.query('{input}')} {{target}}")

    def query(self, text: str) -> str:
        return f"{self.input_prefix} {text} {self.target_prefix}"

    def prompt(self, demonstrations: Iterable[tuple[str, str]], text: str, instruction: str = "") -> str:
        lines = [instruction] if instruction else []
        lines += [f"{self.query(shown)} {answer}" for shown, answer in demonstrations]
        return "\n".join([*lines, self.query(text)])


@dataclasses.dataclass(frozen=True)
class ChatFormat(PromptFormat):
    """A user's and an assistant's turn for each example. `in_format` fills in the `turns` of a model's template."""

    turns: Turns | None = None

    @property
    def name(self) -> str:
        return CHAT

    @property
    def _turns(self) -> Turns:
        if self.turns is None:
            raise CoatError("The chat format is a model's own, so it needs a model. Name one.")
        return self.turns

    def query(self, text: str) -> str:
        return self._turns.query(text)

    def prompt(self, demonstrations: Iterable[tuple[str, str]], text: str, instruction: str = "") -> str:
        return self._turns.prompt(demonstrations, text, instruction)


def in_format(prompt_format: PromptFormat | str, tokenizer: Tokenizer) -> tuple[PromptFormat, Tokenizer]:
    """The format as this tokenizer's model has it, and the tokenizer as it reads that format."""
    words = PromptFormat.named(prompt_format)
    if not isinstance(words, ChatFormat):
        return words, tokenizer.in_turns(None)
    turns = words.turns or tokenizer.chat_turns()
    return ChatFormat(turns=turns), tokenizer.in_turns(turns)


FORMATS = {"paper": PromptFormat(), "authors": PromptFormat("Question:", "Answer:")}


def format_name(given: Any) -> str | None:
    """A setting's value for a `PromptFormat`, its name or its pattern."""
    return None if given is None else PromptFormat.named(given).name


@dataclasses.dataclass(frozen=True)
class Template:
    """How examples become a prompt. Training, prediction and evaluation all render, measure and fit through one.

    Args:
        prompt_format: "paper", "authors", "chat", a pattern such as "Q: {input} A: {target}", or a `PromptFormat`.
        instruction: A line to put first, which in the chat format is the system message.
        tokenizer: The one that lengths are counted in, which each call sets to its model's. Without one they count
            characters, so that every model gets the same prompts.

    >>> print(Template("Q: {input} A: {target}", "Add.").text([("2 + 2", "4")], "3 + 1"))
    Add.
    Q: 2 + 2 A: 4
    Q: 3 + 1 A:
    """

    prompt_format: PromptFormat | str = "paper"
    instruction: str = ""
    tokenizer: Tokenizer | None = dataclasses.field(default=None, repr=False, compare=False)

    def __post_init__(self) -> None:
        check_text(self.instruction, "The instruction")
        check_text(self.words.name, "The prompt format")

    @functools.cached_property
    def words(self) -> PromptFormat:
        return PromptFormat.named(self.prompt_format)

    def counted_in(self, tokenizer: Tokenizer) -> Self:
        words, tokenizer = in_format(self.words, tokenizer)
        return dataclasses.replace(self, prompt_format=words, tokenizer=tokenizer)

    def text(self, demonstrations: Iterable[tuple[str, str]], text: str) -> str:
        """The prompt that shows these inputs with their answers, and asks about the `text`."""
        return self.words.prompt(demonstrations, text, self.instruction)

    @property
    def encoder(self) -> Tokenizer:
        assert self.tokenizer, "Tokens need a template that is `counted_in` a tokenizer."
        return self.tokenizer

    def query_ids(self, text: str) -> list[int]:
        return self.encoder.encode_query(self.words.query(text))

    def answer_ids(self, answer: str) -> list[int]:
        """An answer as a demonstration shows it."""
        return self.encoder.encode_answer(answer)

    def target_ids(self, answer: str) -> list[int]:
        """An answer as the model is to write it, with its end."""
        return self.encoder.encode_target(answer)

    @functools.cached_property
    def _opening(self) -> tuple[np.ndarray, int]:
        ids, replaced = self.encoder.opening(self.instruction, self.words.query("a"))
        return np.array(ids, np.int32), replaced

    @property
    def frame_length(self) -> int:
        """The tokens of a prompt beside its lines."""
        return len(self._opening[0]) - self._opening[1] + len(self.encoder.prompt_end)

    def line_length(self, text: str, answer: str) -> int:
        """What a demonstration adds to a prompt."""
        if self.tokenizer is None:
            return len(f"{self.words.query(text)} {answer}\n")
        return len(self.query_ids(text)) + len(self.answer_ids(answer))

    def room(self, text: str, longest: int) -> int:
        """What is left for demonstrations, in a prompt of at most `longest` that asks about the `text`."""
        return longest - (self.frame_length + len(self.query_ids(text)) if self.tokenizer else len(self.text([], text)))

    def joined(self, demonstrations: Sequence[np.ndarray], query: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A prompt's ids from its lines', in two parts. The first ends before the last demonstration."""
        (opening, replaced), lines = self._opening, [*demonstrations, query]
        lines[0] = lines[0][replaced:]
        end = np.array(self.encoder.prompt_end, np.int32)
        return np.concatenate([opening, *lines[:-2]]), np.concatenate([*lines[-2:], end])

    def answer_spans(self, lengths: Iterable[tuple[int, int]]) -> list[Span]:
        """Where the demonstrations' answers stand, from each one's tokens of query and of answer."""
        spans, end = [], len(self._opening[0]) - self._opening[1]
        for query, answer in lengths:
            spans.append((end + query, end := end + query + answer))
        return spans


def _fits(length: int, room: int, others: Iterable[int], owed: int) -> bool:
    return length + sum(heapq.nsmallest(max(owed, 0), others)) <= room


def those_that_fit(candidates: Sequence[_Shown], length: Callable[[_Shown], int], room: int, owed: int) -> list[_Shown]:
    """The candidates that could come next, and still leave room for `owed` of the others."""
    return [c for c in candidates if _fits(length(c), room, (length(o) for o in candidates if o != c), owed)]


def first_that_fit(
    candidates: Iterable[_Shown], length: Callable[[_Shown], int], room: int, most: int | None = None, least: int = 0
) -> list[_Shown]:
    """Takes each candidate in turn, unless it is too long, or would leave no room to reach `least`.

    >>> first_that_fit([5, 9, 3, 2], int, room=9), first_that_fit([8, 4, 3], int, room=9, least=2)
    ([5, 3], [4, 3])
    """
    candidates, kept = list(candidates) if least else candidates, list[_Shown]()
    for one in candidates:
        if len(kept) == most:
            break
        others = (length(other) for other in candidates if other != one and other not in kept)
        if _fits(length(one), room, others, least - len(kept) - 1):
            kept.append(one)
            room -= length(one)
    return kept


class FirstFit:
    """`first_that_fit` for many prompts from one long list, in a time that follows what is taken, not the list.

    >>> FirstFit([5, 9, 3, 2]).taken(room=9, most=None, is_barred=lambda index: False)
    [0, 2]
    """

    def __init__(self, lengths: Sequence[int]) -> None:
        self._lengths, self._next_shorter = lengths, [len(lengths)] * len(lengths)
        waiting: list[int] = []
        for index, length in enumerate(lengths):
            while waiting and lengths[waiting[-1]] > length:
                self._next_shorter[waiting.pop()] = index
            waiting.append(index)

    def taken(self, room: int, most: int | None, is_barred: Callable[[int], bool]) -> list[int]:
        """The indices of the candidates that are taken."""
        kept, index = list[int](), 0
        while index < len(self._lengths) and len(kept) != most:
            if self._lengths[index] > room:
                index = self._next_shorter[index]
                continue
            if not is_barred(index):
                kept.append(index)
                room -= self._lengths[index]
            index += 1
        return kept
