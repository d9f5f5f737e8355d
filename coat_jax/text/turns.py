"""A model's chat template, taken apart into the fixed texts that stand between its turns.

A prompt can then be joined from stored pieces, as a plain one is.
"""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from typing import Self

from coat_jax.errors import CoatError
from coat_jax.storage.identity import recorded

Message = dict[str, str]
# Renders a conversation. One that ends in the user's turn gets the opening of the assistant's.
Render = Callable[[list[Message]], str]
# A Unicode noncharacter. It stands within a control token that a user's text spells, which so stays text.
BREAK = "\ufdd0"

_SYSTEM, _FIRST, _ANSWER, _LAST = "System.Probe", "First.Probe", "Answer.Probe", "Last.Probe"


def messages(demonstrations: Iterable[tuple[str, str]], text: str, instruction: str = "") -> list[Message]:
    """
    >>> [message["role"] for message in messages([("2 + 2", "4")], "3 + 1", "Add.")]
    ['system', 'user', 'assistant', 'user']
    """
    turns = [("system", instruction)] if instruction else []
    turns += [turn for shown in demonstrations for turn in zip(("user", "assistant"), shown, strict=True)]
    return [{"role": role, "content": content} for role, content in (*turns, ("user", text))]


def as_text(text: str, controls: Iterable[str]) -> str:
    for control in controls:
        text = text.replace(control, control[0] + BREAK + control[1:])
    return text


def _around(text: str, *contents: str) -> list[str]:
    """What stands before, between and after the contents."""
    parts = []
    for content in contents:
        if text.count(content) != 1:
            raise ValueError("it doesn't show each turn's text once")
        before, _, text = text.partition(content)
        parts.append(before)
    return [*parts, text]


@recorded("Turns", "opening before_system after_system before_input after_input before_answer end asking controls")
@dataclasses.dataclass(frozen=True)
class Turns:
    """The first input follows the `opening`, or else an instruction. Each later one follows `before_input`.

    After an input comes `after_input`, and then `before_answer`, the answer and its `end`. The last input has `asking`
    in place of those three. `controls` are the control tokens that these texts use.
    """

    opening: str
    before_system: str
    after_system: str
    before_input: str
    after_input: str
    before_answer: str
    end: str
    asking: str
    controls: Sequence[str]

    def __post_init__(self) -> None:
        object.__setattr__(self, "controls", tuple(self.controls))

    @classmethod
    def of(cls, render: Render, special_tokens: Iterable[str], source: str) -> Self:
        try:
            turns = cls._probed(render, list(special_tokens))
            for count in (0, 3):
                shown = [(f"Is {number} odd?", f"It is {number}.") for number in range(count)]
                if turns.prompt(shown, "And now?") != render(messages(shown, "And now?")):
                    raise ValueError("it renders a turn by its place in the conversation")
        except Exception as error:  # A template can raise whatever it likes.
            raise CoatError(
                f"The chat template of {source} can't be split into turns: {str(error)[:200].rstrip('.')}. "
                "Use --prompt-format paper."
            ) from error
        return turns

    @classmethod
    def _probed(cls, render: Render, special_tokens: Sequence[str]) -> Self:
        plain = render(messages([(_FIRST, _ANSWER)], _LAST))
        opening, to_answer, to_input, to_reply = _around(plain, _FIRST, _ANSWER, _LAST)
        # A template without a system turn gets the instruction in the user's first.
        system = [opening, "\n\n"]
        with contextlib.suppress(Exception):
            *found, rest = _around(render(messages([(_FIRST, _ANSWER)], _LAST, _SYSTEM)), _SYSTEM, _FIRST)
            system = found if plain.endswith(_FIRST + rest) else system
        ends = [to_input.index(token) + len(token) for token in special_tokens if token in to_input]
        if not ends:
            raise ValueError("no special token ends an answer")
        end, shared = to_input[: min(ends)], os.path.commonprefix([to_answer, to_reply])  # noqa: RUF071
        controls = sorted(token for token in special_tokens if token in plain + "".join(system))
        after = shared, to_answer.removeprefix(shared), end, to_reply.removeprefix(shared)
        return cls(opening, system[0], system[1], to_input.removeprefix(end), *after, controls)

    def _content(self, text: str) -> str:
        return as_text(text.strip(), self.controls)

    def start(self, instruction: str) -> str:
        return self.before_system + self._content(instruction) + self.after_system if instruction else self.opening

    def query(self, text: str) -> str:
        return self.before_input + self._content(text) + self.after_input

    def answer(self, text: str) -> str:
        return self.before_answer + self._content(text) + self.end

    def prompt(self, demonstrations: Iterable[tuple[str, str]], text: str, instruction: str = "") -> str:
        turns = "".join(self.query(shown) + self.answer(answer) for shown, answer in demonstrations) + self.query(text)
        return self.start(instruction) + turns.removeprefix(self.before_input) + self.asking
