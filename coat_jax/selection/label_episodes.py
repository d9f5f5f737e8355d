"""Episodes of labelled rows, whose concept is a mapping from classes to labels. Only the demonstrations tell it.

The classes, their labels and the class of each place in the prompt are drawn first, and the sample's class last, from
those shown. So every episode shows the right label, and no label's count or place says which one that is. Picking
chooses only which row of its class fills a place.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from coat_jax.data import label_words
from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.models.family import Request
from coat_jax.selection.class_rows import ClassRows
from coat_jax.selection.episodes import joined_request
from coat_jax.selection.interface import Episode, Span
from coat_jax.selection.rules import FRESH, PERMUTED, LabelRules, Rules
from coat_jax.text.tokenizer import Tokenizer

# Keeps this random stream apart from those of `episodes`.
_LABELS = 2
# Beside a token for each character, a label may have one for its space and one for its end.
_MADE_UP_TOKENS = label_words.LONGEST + 2


@dataclasses.dataclass(frozen=True)
class LabelEpisode(Episode):
    """The class numbers of `answer` and `places` index `classes` and `labels`. `rows` has each place's candidates."""

    reorderable = False

    kind: str
    classes: tuple[str, ...]
    labels: tuple[str, ...]
    places: tuple[int, ...]
    rows: tuple[tuple[int, ...], ...]
    answer: int


def draw_places(rng: np.random.Generator, classes: int, k: int) -> list[int]:
    """The class of each of k places. Any class is new early on, and a repeat is any of those seen, all equally likely.

    So the labels before a demonstration don't give its answer away either.
    """
    firsts = {0, *(1 + rng.choice(min(k, 2 * classes - 1) - 1, classes - 1, replace=False)).tolist()}
    places, seen = [], 0
    for place in range(k):
        places.append(seen if place in firsts else int(rng.integers(seen)))
        seen += place in firsts
    return places


class LabelEpisodes:
    """An `EpisodeSet` that predicts `samples` from demonstrations in `pool`, which is `samples` unless given."""

    def __init__(
        self,
        samples: TokenStore,
        tokenizer: Tokenizer,
        rules: Rules,
        label_rules: LabelRules,
        seed: int = 0,
        pool: TokenStore | None = None,
    ) -> None:
        self.samples, self.pool, self.rules, self.seed = samples, pool or samples, rules, seed
        self._label_rules = label_rules
        self._shown = functools.lru_cache(4096)(lambda label: np.array(tokenizer.encode_answer(label), np.int32))
        self._target = functools.lru_cache(4096)(lambda label: np.array(tokenizer.encode_target(label), np.int32))
        self._asked = ClassRows(samples, rules.max_target_tokens)
        self._showable = ClassRows(pool, rules.max_target_tokens) if pool else self._asked
        self._classes = functools.cache(self._classes_for)
        self._room = rules.max_prompt_tokens - samples.framing_length
        self._least_k = max(rules.k_min, 2)
        if len(self._classes(self._least_k)) < 2:
            raise CoatError(self._why_none())
        longest = self._longest_query(self._least_k)
        self.size = sum(len(self._asked.within(name, longest)) for name in self._classes(self._least_k))

    def _longest_query(self, k: int) -> int:
        """Each line gets an equal share of the prompt, so that no choice of rows or of the answer drops a place."""
        return self._room // (k + 1) - max(self._showable.longest_label, _MADE_UP_TOKENS)

    def _classes_for(self, k: int) -> list[str]:
        """Those with a row to ask about, and two to show, of which one may be that very row."""
        longest = self._longest_query(k)
        return [
            name
            for name in self._asked.names
            if len(self._asked.within(name, longest)) and len(self._showable.within(name, longest)) >= 2
        ]

    def _why_none(self) -> str:
        where = self.samples.description
        if len(self._classes(0)) >= 2 or self._longest_query(self._least_k) < self.samples.query_lengths.min():
            return (
                f"{where}: a sample and {self._least_k} demonstrations must fit {self.rules.max_prompt_tokens} tokens, "
                "in equal shares. Raise MAX_PROMPT_TOKENS, lower K_MIN, or shorten the inputs."
            )
        return (
            f"{where}: an episode of labels needs two classes that each have two different inputs in "
            f"{self.pool.description}, and a label of at most MAX_TARGET_TOKENS. Add rows, or check that the target "
            "field holds classes."
        )

    @property
    def left_out(self) -> dict[str, int]:
        counts = self._asked.left_out
        return counts | {"too_long_or_of_a_rare_class": len(self.samples) - self.size - sum(counts.values())}

    def picks_hardest(self, episode: Episode) -> bool:
        return self.rules.picks_hardest

    def summary(self) -> str:
        reasons = ", ".join(f"{count} {reason.replace('_', ' ')}" for reason, count in self.left_out.items() if count)
        usable = f"{self.size} of {len(self.samples)} rows are usable, in {len(self._classes(self._least_k))} classes"
        return f"{self.samples.description}: {usable}" + (f" (left out: {reasons})." if reasons else ".")

    def _draw_labels(self, rng: np.random.Generator, classes: Sequence[str]) -> tuple[str, list[str]]:
        kinds, shares = zip(*sorted(self._label_rules.label_shares.items()), strict=True)
        kind = str(rng.choice(kinds, p=np.array(shares) / sum(shares)))
        if kind == FRESH:
            return kind, label_words.made_up_words(rng, len(classes))
        return kind, [classes[i] for i in rng.permutation(len(classes))] if kind == PERMUTED else list(classes)

    def at(self, position: int) -> LabelEpisode:
        rules, label_rules = self.rules, self._label_rules
        # A stream each, so that runs with other labels or more candidates have the same classes, samples and rows.
        rng, label_rng, rival_rng = np.random.default_rng([self.seed, _LABELS, position]).spawn(3)
        k = max(int(rng.integers(rules.k_min, rules.k_max + 1)), self._least_k)
        while len(self._classes(k)) < 2:
            k -= 1
        known, longest = self._classes(k), self._longest_query(k)
        count = min(int(rng.integers(label_rules.classes_min, label_rules.classes_max + 1)), len(known), k)
        classes = [known[i] for i in rng.choice(len(known), count, replace=False)]
        members = [self._showable.within(name, longest) for name in classes]
        drawn = draw_places(rng, count, k)
        # Every class keeps a row back, as any of them may become the sample's.
        places = [c for place, c in enumerate(drawn) if drawn[: place + 1].count(c) < len(members[c])]

        answer = int(rng.integers(count))
        sample = int(rng.choice(self._asked.within(classes[answer], longest)))
        rows: dict[int, tuple[int, ...]] = {}
        for c, rows_N in enumerate(members):
            own = [place for place, one in enumerate(places) if one == c]
            others_N = rows_N[self.pool.input_hashes[rows_N] != self.samples.input_hashes[sample]]
            firsts = rng.choice(others_N, len(own), replace=False)
            rest_N = np.setdiff1d(others_N, firsts)
            wanted = len(own) * (-(-rules.candidates // len(places)) - 1)
            more = rival_rng.choice(rest_N, min(wanted, len(rest_N)), replace=False)
            rows |= {place: (int(firsts[i]), *more[i :: len(own)].tolist()) for i, place in enumerate(own)}
        by_place = tuple(rows[place] for place in range(len(places)))
        kind, labels = self._draw_labels(label_rng, classes)
        candidates = tuple(row for some in by_place for row in some)
        return LabelEpisode(
            sample, len(places), candidates, self._room, kind, (*classes,), (*labels,), (*places,), by_place, answer
        )

    def rivals(self, episode: Episode, picked: Sequence[int]) -> list[int]:
        """Until the right label is shown, its likelihood says nothing about a row. So those places offer no choice."""
        assert isinstance(episode, LabelEpisode)
        if (place := len(picked)) == episode.k:
            return []
        return list(episode.rows[place] if episode.answer in episode.places[: place + 1] else episode.rows[place][:1])

    def unpicked(self, episode: Episode) -> list[int]:
        assert isinstance(episode, LabelEpisode)
        return [rows[0] for rows in episode.rows]

    def _labels_shown(self, episode: LabelEpisode, shown: Sequence[int]) -> list[tuple[int, str]]:
        return [(row, episode.labels[c]) for row, c in zip(shown, episode.places, strict=False)]

    def request_of(self, episode: Episode, shown: Sequence[int]) -> Request:
        assert isinstance(episode, LabelEpisode)
        pairs = self._labels_shown(episode, shown)
        lines = [np.concatenate([self.pool.query(row), self._shown(label)]) for row, label in pairs]
        return joined_request(self.samples, episode.sample, lines, self._target(episode.labels[episode.answer]))

    def wrong_targets(self, episode: Episode) -> tuple[np.ndarray, ...]:
        assert isinstance(episode, LabelEpisode)
        return tuple(self._target(label) for c, label in enumerate(episode.labels) if c != episode.answer)

    def taught_answers(self, episode: Episode, shown: Sequence[int]) -> list[Span]:
        """Those whose label was shown before, with another one to mistake it for."""
        assert isinstance(episode, LabelEpisode)
        if not self._label_rules.learn_from_demonstrations:
            return []
        spans, end = [], len(self.samples.instruction_tokens) - self.samples.replaced_by_opening
        for place, (row, label) in enumerate(self._labels_shown(episode, shown)):
            start = end + len(self.pool.query(row))
            end, seen = start + len(self._shown(label)), set(episode.places[:place])
            if episode.places[place] in seen and len(seen) > 1:
                spans.append((start, end))
        return spans

    def record(self, episode: Episode, shown: Sequence[int]) -> dict[str, Any]:
        assert isinstance(episode, LabelEpisode)
        samples, sample = self.samples, self.samples.example(episode.sample)
        lines = [(self.pool.example(row).input, label) for row, label in self._labels_shown(episode, shown)]
        return {
            "id": sample.id,
            "concept": dict(zip(episode.classes, episode.labels, strict=True)),
            "label_kind": episode.kind,
            "inputs": samples.prompt_format.prompt(lines, sample.input, samples.instruction),
            "targets": episode.labels[episode.answer],
            "demonstrations": [self.id_of(episode, row) for row in shown],
        }

    def references(self, episode: Episode) -> tuple[str, ...]:
        assert isinstance(episode, LabelEpisode)
        return (episode.labels[episode.answer],)

    def id_of(self, episode: Episode, row: int) -> str:
        return self.pool.example(row).id
