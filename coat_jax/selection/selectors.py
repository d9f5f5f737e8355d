"""The built-in selection rules. Each is written as a user's own would be: see `docs/how-to/rule.md`."""

import functools
from collections.abc import Callable, Sequence
from typing import TypeAlias

from coat_jax.selection.episode import Episode, StoredRow
from coat_jax.selection.rules import Rules

Batch: TypeAlias = Sequence[Episode]
Shown: TypeAlias = list[StoredRow]
Score: TypeAlias = Callable[[Sequence[tuple[Episode, Sequence[StoredRow]]]], Sequence[float]]
"""Gives the likelihood of each episode's target after some demonstrations, in one batch, under the live weights."""
Selector: TypeAlias = Callable[[Batch, Score], Sequence[Sequence[StoredRow]]]
"""A selection rule. It gives each episode's demonstrations, in the prompt's order."""


def info(episodes: Batch, score: Score) -> list[Shown]:
    """Any rows of the sample's concept."""
    return [episode.take(episode.candidates) for episode in episodes]


def random(episodes: Batch, score: Score) -> list[Shown]:
    """Any rows at all."""
    return [episode.take(episode.draw(from_all_rows=True)) for episode in episodes]


def mixed(episodes: Batch, score: Score) -> list[Shown]:
    """As `info` or as `random`, by a coin."""
    return [episode.take(episode.draw(from_all_rows=episode.rng.random() < 0.5)) for episode in episodes]


def coat(
    episodes: Batch, score: Score, shortlist: int | None = None, best: Callable[..., StoredRow] = min
) -> list[Shown]:
    """In each round, the candidate after which the target is least likely.

    With a `shortlist`, a later round scores only that many: those that last scored lowest.
    """
    picks: dict[Episode, Shown] = {episode: [] for episode in episodes}
    latest: dict[Episode, dict[StoredRow, float]] = {episode: {} for episode in episodes}

    def next_round(episode: Episode) -> tuple[int, Episode, Shown]:
        rivals = episode.allowed_next(picks[episode])
        if shortlist and picks[episode]:
            lowest = sorted(rivals, key=lambda row: latest[episode].get(row, float("-inf")))[:shortlist]
            rivals = [row for row in rivals if row in lowest]
        return min((episode.request([*picks[episode], row]).length for row in rivals), default=0), episode, rivals

    rounds = list(map(next_round, episodes))
    # The scorer ends with the shortest prompts. While it is at those, the other episodes' next round is built.
    while rounds := sorted((one for one in rounds if one[2]), key=lambda one: -one[0]):
        prompts = [(episode, [*picks[episode], row]) for _, episode, rivals in rounds for row in rivals]
        scores = iter(getattr(score, "as_made", score)(prompts))
        for number, (_, episode, rivals) in enumerate(rounds):
            latest[episode].update((row, next(scores)) for row in rivals)
            picks[episode].append(best(rivals, key=latest[episode].get))
            rounds[number] = next_round(episode)
        next(scores, None)  # Lets the scorer end its call.
    return list(picks.values())


def hardest_alone(episodes: Batch, score: Score) -> list[Shown]:
    """`coat` in one round: each candidate is scored alone. The hardest goes last, where it has the most effect."""
    scores = iter(score([(episode, [row]) for episode in episodes for row in episode.allowed_next([])]))
    alone = [{row: next(scores) for row in episode.allowed_next([])} for episode in episodes]
    return [episode.take(sorted(own, key=own.__getitem__))[::-1] for episode, own in zip(episodes, alone, strict=True)]


def helpful(episodes: Batch, score: Score) -> list[Shown]:
    """The opposite of `coat`: in each round, the candidate after which the target is likeliest."""
    return coat(episodes, score, best=max)


def words_of(row: StoredRow) -> set[str]:
    from coat_jax.text.words import words  # The self-test runs without the library that this needs.

    return set(words(row.input))


def likeness(a: set[str], b: set[str]) -> float:
    """The share of their words that both have."""
    return len(a & b) / len(a | b)


def _most_similar_first(episode: Episode) -> Shown:
    own = words_of(episode.sample)
    return sorted(episode.candidates, key=lambda row: -likeness(words_of(row), own))


def similar(episodes: Batch, score: Score) -> list[Shown]:
    """The candidates whose inputs share the most words with the sample's. The most similar goes last."""
    return [episode.take(_most_similar_first(episode))[::-1] for episode in episodes]


def diverse(episodes: Batch, score: Score) -> list[Shown]:
    """After a random first one, always the candidate that is least like those before it."""

    def spread_out(episode: Episode) -> Shown:
        left = {row: words_of(row) for row in episode.candidates}
        nearest, order = dict.fromkeys(left, 0.0), []
        while left:
            order.append(min(left, key=nearest.__getitem__))
            last = left.pop(order[-1])
            nearest = {row: max(nearest[row], likeness(own, last)) for row, own in left.items()}
        return episode.take(order)

    return list(map(spread_out, episodes))


def contrastive(episodes: Batch, score: Score) -> list[Shown]:
    """Some of the most similar candidates, shuffled among rows of any concept. How many varies between prompts."""

    def of_both_kinds(episode: Episode) -> Shown:
        near = _most_similar_first(episode)[: episode.rng.integers(1, max(episode.k, 2))]
        shown = episode.take(dict.fromkeys([*near, *episode.draw(from_all_rows=True)]))
        return [shown[place] for place in episode.rng.permutation(len(shown))]

    return list(map(of_both_kinds, episodes))


SELECTORS: dict[str, Selector] = {
    rule.__name__: rule for rule in (coat, info, random, mixed, similar, diverse, helpful, contrastive)
}


def selector_of(rules: Rules, reorderable: bool = True) -> Selector:
    """The rule that the settings name, with `coat`'s fast mode. Episodes that aren't `reorderable` keep its rounds."""
    if rules.strategy_name != "coat":
        return SELECTORS.get(rules.strategy_name) or rules.own_rule
    return hardest_alone if rules.one_round and reorderable else functools.partial(coat, shortlist=rules.shortlist)
