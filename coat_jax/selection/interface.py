"""What picking and training need of any kind of episodes: those of concepts, those of labels, or a mixture."""

import dataclasses
from collections.abc import Sequence
from typing import Any, ClassVar, Protocol

import numpy as np

from coat_jax.models.family import Request
from coat_jax.selection.rules import Rules

# Where some tokens of a prompt start and stop.
Span = tuple[int, int]


@dataclasses.dataclass(frozen=True)
class Episode:
    """A predicted sample, the k wanted, its candidates in random order, and the tokens left for demonstrations.

    `source` is its source's place in a mixture.
    """

    # Whether any candidate may stand at any place of the prompt.
    reorderable: ClassVar[bool] = True

    sample: int
    k: int
    candidates: tuple[int, ...]
    room: int
    source: int = dataclasses.field(default=0, kw_only=True)


class EpisodeSet(Protocol):
    """An endless series of episodes, each a pure function of the seed and its position. Rows are numbers in a store."""

    @property
    def rules(self) -> Rules: ...

    @property
    def size(self) -> int:
        """How many samples can be predicted, which is the length of an epoch."""

    @property
    def left_out(self) -> dict[str, int]:
        """How many samples are never predicted, by reason."""

    def summary(self) -> str: ...

    def picks_hardest(self, episode: Episode) -> bool:
        """Whether the model picks its demonstrations."""

    def at(self, position: int) -> Episode: ...

    def rivals(self, episode: Episode, picked: Sequence[int]) -> list[int]:
        """The rows that may be shown next. There are none once the prompt is whole."""

    def unpicked(self, episode: Episode) -> list[int]:
        """The demonstrations where no model chooses."""

    def request_of(self, episode: Episode, shown: Sequence[int]) -> Request:
        """Its prefix ends before the last demonstration, so that all the rivals of a round share it."""

    def wrong_targets(self, episode: Episode) -> tuple[np.ndarray, ...]:
        """The ids of the other answers that the prompt offers, if it offers a choice."""

    def taught_answers(self, episode: Episode, shown: Sequence[int]) -> list[Span]:
        """The demonstrations' answers that a decoder-only model learns from too."""

    def record(self, episode: Episode, shown: Sequence[int]) -> dict[str, Any]:
        """The prompt and its target as text, with the rows' ids."""

    def references(self, episode: Episode) -> tuple[str, ...]:
        """All the answers that count as right."""

    def id_of(self, episode: Episode, row: int) -> str:
        """Of one of its candidates."""


def at_step(episodes: EpisodeSet, step: int, batch_size: int) -> list[Episode]:
    """The episodes of update `step`, counted from 0."""
    return [episodes.at(step * batch_size + i) for i in range(batch_size)]
