"""Gives a source the episodes that suit it, and several sources turns that follow their rates."""

import collections
import dataclasses
import math
from collections.abc import Sequence
from fractions import Fraction

from coat_jax.data.example import Source, is_labelled
from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.selection.episode import Episode, EpisodeSet
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.label_episodes import LabelEpisodes
from coat_jax.selection.rules import LabelRules, Rules

_HALF = Fraction(1, 2)


def episodes_of(
    source: Source,
    samples: TokenStore,
    rules: Rules,
    label_rules: LabelRules,
    seed: int,
    pool: TokenStore | None = None,
) -> Episodes | LabelEpisodes:
    if seed < 0:
        raise CoatError(f"The seed must be 0 or more, not {seed}.")
    if is_labelled(source):
        return LabelEpisodes(samples, rules.for_rows(labelled=True), label_rules, seed, pool)
    return Episodes(samples, rules.for_rows(labelled=False), seed, pool)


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
    """An `EpisodeSet`. An episode's demonstrations are of its own source."""

    def __init__(self, names: Sequence[str], parts: Sequence[EpisodeSet], rates: Sequence[float]) -> None:
        self.names, self.parts, self.rates = names, parts, rates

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
        return dataclasses.replace(self.parts[source].at(own_position), source=self.names[source])
