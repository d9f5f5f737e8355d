"""An episode, which is all that a selection rule and a training step need of one prompt."""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from coat_jax.data.prompt import Span, Template, first_that_fit, those_that_fit
from coat_jax.data.store import TokenStore
from coat_jax.models.family import Request
from coat_jax.selection.rules import Rules
from coat_jax.text.turns import Message, messages


@dataclasses.dataclass(frozen=True, slots=True)
class StoredRow:
    """A sample or a candidate. Among labelled rows, its only target is its class's `label` in the episode."""

    store: TokenStore = dataclasses.field(repr=False)
    number: int
    label: str = ""

    @property
    def id(self) -> str:
        return self.store.example(self.number).id

    @property
    def input(self) -> str:
        return self.store.example(self.number).input

    @property
    def targets(self) -> tuple[str, ...]:
        return (self.label,) if self.label else self.store.example(self.number).targets

    @property
    def concepts(self) -> tuple[str, ...]:
        return self.store.example(self.number).concepts


def _length(row: StoredRow) -> int:
    return int(row.store.demonstration_lengths.item(row.number))


@dataclasses.dataclass(eq=False)
class Episode:
    """A `sample` to predict, and the `candidates` from which a rule picks up to `k` demonstrations.

    `room` is the tokens that those may take, and `source` names the episode's data in a mixture.
    """

    # Whether any candidate may stand at any place of the prompt.
    reorderable: ClassVar[bool] = True

    sample: StoredRow
    k: int
    room: int
    rules: Rules = dataclasses.field(repr=False)
    new_rng: Callable[[], np.random.Generator] = dataclasses.field(repr=False)
    draw_rows: Callable[[np.random.Generator, bool], Sequence[StoredRow]] = dataclasses.field(repr=False)
    source: str = dataclasses.field(default="", kw_only=True)

    def __post_init__(self) -> None:
        self._drawn: set[StoredRow] = set()
        self._requests: dict[tuple[StoredRow, ...], Request] = {}

    @functools.cached_property
    def candidates(self) -> Sequence[StoredRow]:
        """Rows of the sample's concept, in random order. None is a copy of the sample."""
        return tuple(self.draw_rows(self.new_rng(), False))

    @functools.cached_property
    def rng(self) -> np.random.Generator:
        """It follows from the run's seed and the update, so a rule that uses it resumes exactly."""
        return self.new_rng()

    @property
    def template(self) -> Template:
        return self.sample.store.template_of(self.sample.number)

    def draw(self, from_all_rows: bool = False) -> Sequence[StoredRow]:
        """Further candidates, drawn by `rng` from the sample's concept or from all rows."""
        self._drawn.update(rows := self.draw_rows(self.rng, from_all_rows))
        return rows

    def offers(self, row: object) -> bool:
        return isinstance(row, StoredRow) and (row in self._drawn or row in self.candidates)

    def take(self, preferred: Iterable[StoredRow]) -> list[StoredRow]:
        """The first k of these rows that fit the prompt together."""
        return first_that_fit(preferred, _length, self.room, self.k, self.rules.k_min)

    def allowed_next(self, shown: Sequence[StoredRow]) -> list[StoredRow]:
        """The candidates that fit after these, and leave room to reach the least k. None once the prompt is whole."""
        if len(shown) == self.k:
            return []
        remaining = [row for row in self.candidates if row not in shown]
        room, owed = self.room - sum(map(_length, shown)), self.rules.k_min - len(shown) - 1
        return those_that_fit(remaining, _length, room, owed)

    def unpicked(self) -> list[StoredRow]:
        """The demonstrations where no rule chooses."""
        return self.take(self.candidates)

    def fitted(self, shown: Sequence[StoredRow], *, whole: bool = False) -> list[StoredRow]:
        """What a prompt shows of the rows that a rule has named: those that fit. `whole` says that no more follow."""
        return first_that_fit(shown, _length, self.room)

    def request(self, shown: Sequence[StoredRow]) -> Request:
        """Its prefix ends before the last demonstration, so that all the rivals for that place share it."""
        if (key := tuple(shown)) not in self._requests:
            query = self.sample.store.query(self.sample.number)
            parts = self.template.joined([self._demonstration(row) for row in shown], query)
            self._requests[key] = Request(*parts, (self._target(),))
        return self._requests[key]

    def _demonstration(self, row: StoredRow) -> np.ndarray:
        return row.store.demonstration(row.number)

    def _target(self) -> np.ndarray:
        return self.sample.store.target(self.sample.number)

    def wrong_targets(self) -> tuple[np.ndarray, ...]:
        """The ids of the other answers that the prompt offers, if it offers a choice."""
        return ()

    def taught_answers(self, shown: Sequence[StoredRow]) -> list[Span]:
        """The demonstrations' answers that a decoder-only model learns from too."""
        return []

    def text(self, shown: Sequence[StoredRow]) -> str:
        """The text that the tokenizer frames as the `request`'s prompt."""
        return self.template.text([(row.input, row.targets[0]) for row in shown], self.sample.input)

    def messages(self, shown: Sequence[StoredRow]) -> list[Message]:
        """The prompt and its target as a conversation."""
        asked = messages([(row.input, row.targets[0]) for row in shown], self.sample.input, self.template.instruction)
        return [*asked, {"role": "assistant", "content": self.sample.targets[0]}]

    def _concept(self) -> dict[str, Any]:
        concepts = self.sample.concepts
        return {"concept": concepts[0] if len(concepts) == 1 else list(concepts)}

    def record(self, shown: Sequence[StoredRow]) -> dict[str, Any]:
        """The prompt and its target as text, with the rows' ids."""
        return {
            **({"source": self.source} if self.source else {}),
            "id": self.sample.id,
            **self._concept(),
            "inputs": self.text(shown),
            "targets": self.sample.targets[0],
            "demonstrations": [row.id for row in shown],
        }


class EpisodeSet(Protocol):
    """An endless series of episodes, each a pure function of the seed and its position."""

    @property
    def size(self) -> int:
        """How many samples can be predicted, which is the length of an epoch."""

    @property
    def left_out(self) -> dict[str, int]:
        """How many samples are never predicted, by reason. They can still be demonstrations."""

    def summary(self) -> str: ...

    def at(self, position: int) -> Episode: ...


def at_step(episodes: EpisodeSet, step: int, batch_size: int) -> list[Episode]:
    """The episodes of update `step`, counted from 0."""
    return [episodes.at(step * batch_size + i) for i in range(batch_size)]


def summary_of(store: TokenStore, usable: str, left_out: Mapping[str, int]) -> str:
    reasons = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in left_out.items() if count)
    return f"{store.description}: {usable}" + (f" (left out: {reasons})." if reasons else ".")
