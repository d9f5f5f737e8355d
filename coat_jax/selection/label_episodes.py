"""Episodes of labelled rows, whose concept is a mapping from classes to labels. Only the demonstrations tell it.

The classes, their labels and the class of each place in the prompt are drawn first, and the sample's class last, from
those shown. So every episode shows the right label, and no label's count or place says which one that is. Picking
chooses only which row of its class fills a place.

A close episode is like the prompts of prediction: its classes are easily confused, and every class, right or wrong,
shows those of a few rows that are most like the sample.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from coat_jax.data import label_words
from coat_jax.data.prompt import Span
from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.selection.episode import Episode, StoredRow, summary_of
from coat_jax.selection.rules import FRESH, PERMUTED, LabelRules, Rules
from coat_jax.selection.selectors import likeness, words_of

# Keeps this random stream apart from those of `episodes`.
_LABELS = 2
# Beside a token for each character, a label may have one for its space and one for its end.
_MADE_UP_TOKENS = label_words.LONGEST + 2
# A class is known by the words of so many rows. A close episode shows one in so many of the rows that it looks at.
_TELLING_ROWS, _LOOKED_AT = 64, 4


class ClassRows:
    """The store's concepts are its classes. `left_out` counts the other rows, by reason."""

    def __init__(self, store: TokenStore, max_label_tokens: int) -> None:
        self._store = store
        members = [store.members(c) for c in range(len(store.concept_names))]
        inputs = [np.unique(store.input_hashes[rows_N]) for rows_N in members]
        hashes, classes_of_each = np.unique(np.concatenate(inputs), return_counts=True)
        ambiguous_N = np.isin(store.input_hashes, hashes[classes_of_each > 1])
        repeated_N = np.ones(len(store), bool)
        repeated_N[np.unique(store.input_hashes, return_index=True)[1]] = False
        label_lengths_N = store.target_lengths
        long_N = label_lengths_N > max_label_tokens
        self.left_out = {
            "with_several_labels": int(ambiguous_N.sum()),
            "repeated": int((repeated_N & ~ambiguous_N).sum()),
            "target_too_long": int((long_N & ~repeated_N & ~ambiguous_N).sum()),
        }
        kept_N = ~(ambiguous_N | repeated_N | long_N)
        # In the file's order, so that every tokenizer draws the same rows.
        self._rows = {name: np.sort(r[kept_N[r]]) for name, r in zip(store.concept_names, members, strict=True)}
        self.names = sorted(self._rows)
        shown_lengths_N = store.demonstration_lengths - store.query_lengths
        self.longest_label = int(shown_lengths_N.max(where=kept_N, initial=0))
        self.within, self.words = functools.cache(self._within), functools.cache(self._words)

    def _words(self, name: str) -> set[str]:
        """Those of some rows from all over the file."""
        rows_N = self._rows[name]
        some_N = rows_N[:: max(len(rows_N) // _TELLING_ROWS, 1)][:_TELLING_ROWS]
        return {word for row in some_N.tolist() for word in words_of(StoredRow(self._store, row))}

    def _within(self, name: str, query_tokens: int) -> np.ndarray:
        """The rows of a class whose queries have at most so many tokens."""
        rows_N = self._rows.get(name, np.zeros(0, int))
        return rows_N[self._store.query_lengths[rows_N] <= query_tokens]


@functools.lru_cache(4096)
def _label_ids(encode: Callable[[str], list[int]], label: str) -> np.ndarray:
    return np.array(encode(label), np.int32)


@dataclasses.dataclass(eq=False)
class LabelEpisode(Episode):
    """`places` has the label of each place in the prompt, and `rows` each place's candidates.

    `labels` maps the episode's classes to their labels, which are of one `kind`.
    """

    reorderable = False

    kind: str
    labels: dict[str, str]
    places: tuple[str, ...]
    rows: tuple[tuple[StoredRow, ...], ...]
    teaches_answers: bool

    def take(self, preferred: Iterable[StoredRow]) -> list[StoredRow]:
        """For each place, the first row of its class that is left. So no rule changes the labels or their order."""
        left = list(dict.fromkeys([*preferred, *self.candidates]))
        return [left.pop([row.label for row in left].index(label)) for label in self.places]

    def allowed_next(self, shown: Sequence[StoredRow]) -> list[StoredRow]:
        """Until the right label is shown, its likelihood says nothing about a row. So those places offer no choice."""
        if (place := len(shown)) == self.k:
            return []
        return list(self.rows[place] if self.sample.label in self.places[: place + 1] else self.rows[place][:1])

    def fitted(self, shown: Sequence[StoredRow], *, whole: bool = False) -> list[StoredRow]:
        return self.take(shown) if whole else list(shown[: self.k])

    def _demonstration(self, row: StoredRow) -> np.ndarray:
        return np.concatenate([row.store.query(row.number), _label_ids(self.template.encoder.encode_answer, row.label)])

    def _target(self) -> np.ndarray:
        return _label_ids(self.template.encoder.encode_target, self.sample.label)

    def wrong_targets(self) -> tuple[np.ndarray, ...]:
        return tuple(
            _label_ids(self.template.encoder.encode_target, one)
            for one in self.labels.values()
            if one != self.sample.label
        )

    def taught_answers(self, shown: Sequence[StoredRow]) -> list[Span]:
        """Those whose label was shown before, with another one to mistake it for."""
        answer_ids = self.template.encoder.encode_answer
        lengths = [(len(row.store.query(row.number)), len(_label_ids(answer_ids, row.label))) for row in shown]
        return [
            span
            for place, span in enumerate(self.template.answer_spans(lengths))
            if self.teaches_answers and self.places[place] in self.places[:place] and len({*self.places[:place]}) > 1
        ]

    def _concept(self) -> dict[str, Any]:
        return {"concept": self.labels, "label_kind": self.kind}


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
        self, samples: TokenStore, rules: Rules, label_rules: LabelRules, seed: int = 0, pool: TokenStore | None = None
    ) -> None:
        self.samples, self.pool, self.rules, self.seed = samples, pool or samples, rules, seed
        self._label_rules = label_rules
        self._asked = ClassRows(samples, rules.max_target_tokens)
        self._showable = ClassRows(pool, rules.max_target_tokens) if pool else self._asked
        self._classes = functools.cache(self._classes_for)
        self._room = rules.max_prompt_tokens - int(samples.frame_lengths.max())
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

    def summary(self) -> str:
        usable = f"{self.size} of {len(self.samples)} rows are usable, in {len(self._classes(self._least_k))} classes"
        return summary_of(self.samples, usable, self.left_out)

    def _draw_labels(self, rng: np.random.Generator, classes: Sequence[str]) -> tuple[str, list[str]]:
        kinds, shares = zip(*sorted(self._label_rules.label_shares.items()), strict=True)
        kind = str(rng.choice(kinds, p=np.array(shares) / sum(shares)))
        if kind == FRESH:
            return kind, label_words.made_up_words(rng, len(classes))
        return kind, [classes[i] for i in rng.permutation(len(classes))] if kind == PERMUTED else list(classes)

    def _close_classes(self, rng: np.random.Generator, known: Sequence[str], count: int) -> list[str]:
        """Some of those that share the most words with a random class."""
        centre = self._showable.words(known[int(rng.integers(len(known)))])
        nearest = sorted(known, key=lambda name: -likeness(self._showable.words(name), centre))[: count + 1]
        return [nearest[i] for i in rng.choice(len(nearest), count, replace=False)]

    def _close_rows(self, rng: np.random.Generator, rows_N: np.ndarray, count: int, sample: int) -> np.ndarray:
        own = words_of(StoredRow(self.samples, sample))
        some = rng.choice(rows_N, min(_LOOKED_AT * count, len(rows_N)), replace=False).tolist()
        return rng.permutation(sorted(some, key=lambda r: -likeness(words_of(StoredRow(self.pool, r)), own))[:count])

    def at(self, position: int) -> LabelEpisode:
        rules, label_rules = self.rules, self._label_rules
        # A stream each, so that runs with other labels or more candidates have the same classes, samples and rows.
        rng, label_rng, rival_rng, rule_rng, coin = np.random.default_rng([self.seed, _LABELS, position]).spawn(5)
        k = max(int(rng.integers(rules.k_min, rules.k_max + 1)), self._least_k)
        while len(self._classes(k)) < 2:
            k -= 1
        known, longest = self._classes(k), self._longest_query(k)
        count = min(int(rng.integers(label_rules.classes_min, label_rules.classes_max + 1)), len(known), k)
        if close := coin.random() < label_rules.close_share:
            classes = self._close_classes(rng, known, count)
        else:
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
            if close:
                firsts = self._close_rows(rng, others_N, len(own), sample)
            else:
                firsts = rng.choice(others_N, len(own), replace=False)
            rest_N = np.setdiff1d(others_N, firsts)
            wanted = len(own) * (-(-rules.candidates // len(places)) - 1)
            more = rival_rng.choice(rest_N, min(wanted, len(rest_N)), replace=False)
            rows |= {place: (int(firsts[i]), *more[i :: len(own)].tolist()) for i, place in enumerate(own)}
        kind, labels = self._draw_labels(label_rng, classes)
        by_place = tuple(tuple(StoredRow(self.pool, row, labels[c]) for row in rows[p]) for p, c in enumerate(places))
        candidates = [some[0] for some in by_place] + [row for some in by_place for row in some[1:]]
        return LabelEpisode(
            *(StoredRow(self.samples, sample, labels[answer]), len(places), self._room, rules),
            new_rng=lambda: rule_rng,
            draw_rows=lambda *_: candidates,
            kind=kind,
            labels=dict(zip(classes, labels, strict=True)),
            places=tuple(labels[c] for c in places),
            rows=by_place,
            teaches_answers=label_rules.learn_from_demonstrations,
        )
