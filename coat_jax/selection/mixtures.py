"""Episodes of several sources, in turns that follow their rates. An episode's demonstrations are of its own source."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import numpy as np

from coat_jax.models.family import Request
from coat_jax.selection.interface import Episode, EpisodeSet, Span

_HALF = Fraction(1, 2)


def turn_at(position: int, rates: Sequence[float]) -> tuple[int, int]:
    """Whose turn it is, and how many that source has had. Its turn number n is due at the time (n + 1/2) / share.

    >>> [turn_at(position, [3, 1])[0] for position in range(8)]
    [0, 0, 1, 0, 0, 0, 1, 0]
    """
    shares = [Fraction(rate) / sum(map(Fraction, rates)) for rate in rates]
    # The turns that are due before this time are fewer than the position, so only a few are left to count.
    time = max(position - len(shares), 0)
    had = [math.ceil(time * share - _HALF) for share in shares]
    while True:
        source = min(range(len(shares)), key=lambda one: (had[one] + _HALF) / shares[one])
        if sum(had) == position:
            return source, had[source]
        had[source] += 1


def source_seed(seed: int, source: int) -> int:
    """Under one seed, all sources would show the same labels in the same places, which a model can learn by heart."""
    return seed + source * 2**32


class Mixture:
    """An `EpisodeSet`. Its `parts` have the same rules, but for a strategy that follows their kind."""

    def __init__(self, names: Sequence[str], parts: Sequence[EpisodeSet], rates: Sequence[float]) -> None:
        self.names, self.parts, self.rates, self.rules = names, parts, rates, parts[0].rules

    @property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def left_out(self) -> dict[str, int]:
        counts: collections.Counter[str] = collections.Counter()
        for part in self.parts:
            counts.update(part.left_out)
        return dict(counts)

    def summary(self) -> str:
        shares = [f"It has {rate / sum(self.rates):.0%} of the episodes." for rate in self.rates]
        return "\n".join(f"{part.summary()} {share}" for part, share in zip(self.parts, shares, strict=True))

    def at(self, position: int) -> Episode:
        source, own_position = turn_at(position, self.rates)
        return dataclasses.replace(self.parts[source].at(own_position), source=source)

    def picks_hardest(self, episode: Episode) -> bool:
        return self.parts[episode.source].picks_hardest(episode)

    def rivals(self, episode: Episode, picked: Sequence[int]) -> list[int]:
        return self.parts[episode.source].rivals(episode, picked)

    def unpicked(self, episode: Episode) -> list[int]:
        return self.parts[episode.source].unpicked(episode)

    def request_of(self, episode: Episode, shown: Sequence[int]) -> Request:
        return self.parts[episode.source].request_of(episode, shown)

    def wrong_targets(self, episode: Episode) -> tuple[np.ndarray, ...]:
        return self.parts[episode.source].wrong_targets(episode)

    def taught_answers(self, episode: Episode, shown: Sequence[int]) -> list[Span]:
        return self.parts[episode.source].taught_answers(episode, shown)

    def record(self, episode: Episode, shown: Sequence[int]) -> dict[str, Any]:
        return {"source": self.names[episode.source], **self.parts[episode.source].record(episode, shown)}

    def references(self, episode: Episode) -> tuple[str, ...]:
        return self.parts[episode.source].references(episode)

    def id_of(self, episode: Episode, row: int) -> str:
        return self.parts[episode.source].id_of(episode, row)
