"""Which samples can be trained on, and each one's k and candidates: a pure function of the seed and a position."""

import bisect
import collections
import enum
import functools
import heapq
from collections.abc import Sequence

import numpy as np

from coat_jax.data.store import TokenStore
from coat_jax.errors import CoatError
from coat_jax.selection.episode import Episode, StoredRow, summary_of
from coat_jax.selection.rules import Rules
from coat_jax.selection.unions import Unions, sorted_union

# Keeps the random streams of one seed apart.
_ORDER, _EPISODE = 0, 1
# Above this many members, a concept is sampled instead of being filtered whole.
_LARGE_POOL = 4096
# The concept that every row has, from which random demonstrations are drawn.
_EVERYONE = -1


class Verdict(enum.IntEnum):
    USABLE = 0
    TARGET_TOO_LONG = 1
    TOO_FEW_OF_ITS_CONCEPT = 2
    PROMPT_TOO_LONG = 3


class Episodes:
    """An `EpisodeSet` that predicts `samples` from demonstrations in `pool`, which is `samples` unless given."""

    def __init__(self, samples: TokenStore, rules: Rules, seed: int = 0, pool: TokenStore | None = None) -> None:
        self.samples, self.pool, self.rules, self.seed = samples, pool or samples, rules, seed
        in_pool = {name: i for i, name in enumerate(self.pool.concept_names)}
        self._pool_concept = np.array([in_pool.get(name, -1) for name in samples.concept_names])
        self._room = rules.max_prompt_tokens - samples.frame_lengths - samples.query_lengths
        self._head = functools.cache(self._shortest_members)
        self.verdicts = self._judge()
        self.usable = np.flatnonzero(self.verdicts == Verdict.USABLE)
        self._order = functools.lru_cache(2)(self._shuffled)
        # The store orders a concept by length. Drawing in the file's order gives every tokenizer the same candidates.
        self._in_file_order = functools.cache(lambda concept: np.sort(self._by_length(concept)))
        self._unions = Unions(self._in_file_order, len(self.pool))
        self._allowed_members = functools.lru_cache(32)(self._members_allowed)
        if not len(self.usable):
            raise CoatError(self._why_none())

    @property
    def size(self) -> int:
        return len(self.usable)

    @property
    def left_out(self) -> dict[str, int]:
        return {reason.name.lower(): int(np.sum(self.verdicts == reason)) for reason in Verdict if reason}

    def summary(self) -> str:
        return summary_of(self.samples, f"{len(self.usable)} of {len(self.samples)} samples are usable", self.left_out)

    def _why_none(self) -> str:
        rules = self.rules
        mends = {
            "too_few_of_its_concept": f"No concept has enough examples: a sample needs {rules.k_min} others of its "
            f"concept with different inputs in {self.pool.description}. Choose a broader concept, or add data.",
            "target_too_long": f"Targets may have {rules.max_target_tokens} tokens: raise MAX_TARGET_TOKENS.",
            "prompt_too_long": f"A sample and {rules.k_min} demonstrations must fit {rules.max_prompt_tokens} tokens: "
            "raise MAX_PROMPT_TOKENS, or shorten the inputs.",
        }
        return f"{self.summary()} {mends[max(self.left_out, key=self.left_out.__getitem__)]}"

    def _concepts_in_pool(self, sample: int) -> list[int]:
        return [int(c) for c in self._pool_concept[self.samples.concepts(sample)] if c >= 0]

    def _by_length(self, concept: int) -> np.ndarray:
        return self._everyone if concept == _EVERYONE else self.pool.members(concept)

    def _shortest_members(self, concept: int) -> list[int]:
        """Enough of them to hold the `k_min` shortest whose input isn't a sample's, whichever input that is."""
        head, k = list[int](), self.rules.k_min
        copies: collections.Counter[int] = collections.Counter()
        for member in self.pool.members(concept):
            if copies[own := self.pool.input_hashes.item(member)] < k:
                copies[own] += 1
                head.append(int(member))
                if len(head) - max(copies.values()) >= k:
                    break
        return head

    def _shortest_mates(self, sample: int) -> list[int]:
        """Up to `k_min` of the shortest demonstrations that the sample may have."""
        own, k = self.samples.input_hashes[sample], self.rules.k_min
        heads = {
            member
            for concept in self._concepts_in_pool(sample)
            for member in self._head(concept)
            if self.pool.input_hashes[member] != own
        }
        return heapq.nsmallest(k, heads, key=lambda member: (self.pool.demonstration_lengths[member], member))

    def _judge(self) -> np.ndarray:
        """A sample is usable if its shortest possible prompt fits, whatever the strategy and the seed."""
        samples, pool, k = self.samples, self.pool, self.rules.k_min
        # Nearly every sample is cleared by the k shortest members of its first concept. The last row is for the
        # concepts that the pool lacks.
        heads_CK = np.full((len(pool.concept_names) + 1, k), -1)
        for concept in range(len(pool.concept_names)):
            head = pool.members(concept)[:k]
            heads_CK[concept, : len(head)] = head
        concept_N = self._pool_concept[samples.first_concepts]
        needed_C = pool.demonstration_lengths[heads_CK].sum(axis=1)
        cleared_N = (heads_CK[:, -1] >= 0)[concept_N] & (needed_C[concept_N] <= self._room)
        for hashes_C in pool.input_hashes[heads_CK].T:
            cleared_N &= hashes_C[concept_N] != samples.input_hashes

        verdicts = np.zeros(len(samples), np.int8)
        for sample in np.flatnonzero(~cleared_N).tolist():
            mates = self._shortest_mates(sample)
            if len(mates) < k:
                verdicts[sample] = Verdict.TOO_FEW_OF_ITS_CONCEPT
            elif pool.demonstration_lengths[mates].sum() > self._room[sample]:
                verdicts[sample] = Verdict.PROMPT_TOO_LONG
        verdicts[samples.target_lengths > self.rules.max_target_tokens] = Verdict.TARGET_TOO_LONG
        return verdicts

    def _shuffled(self, epoch: int) -> np.ndarray:
        return np.random.default_rng([self.seed, _ORDER, epoch]).permutation(self.usable)

    def at(self, position: int) -> Episode:
        """Each epoch predicts every usable sample once."""
        epoch, place = divmod(position, self.size)
        return self.draw(int(self._order(epoch)[place]), epoch)

    def draw(self, sample: int, epoch: int = 0) -> Episode:
        """The episode of a usable sample in an epoch."""

        def start() -> tuple[np.random.Generator, int]:
            rng = np.random.default_rng([self.seed, _EPISODE, epoch, sample])
            return rng, int(rng.integers(self.rules.k_min, self.rules.k_max + 1))

        k, row = start()[1], StoredRow(self.samples, sample)
        draw_rows = functools.partial(self._draw_rows, sample, k)
        return Episode(row, k, int(self._room[sample]), self.rules, lambda: start()[0], draw_rows)

    def _draw_rows(self, sample: int, k: int, rng: np.random.Generator, from_all_rows: bool) -> list[StoredRow]:
        rules, lengths, room = self.rules, self.pool.demonstration_lengths, int(self._room[sample])
        shortest = self._shortest_mates(sample)
        longest_useful = room - int(lengths[shortest[:-1]].sum())
        if from_all_rows:
            concepts, count = [_EVERYONE], max(rules.candidates, k)
        else:
            concepts, count = self._concepts_in_pool(sample), rules.candidates
        candidates = self._candidates(concepts, count, self.samples.input_hashes[sample], longest_useful, rng)
        # A draw of long candidates alone could miss the minimum k that the sample's verdict promised.
        for mate in shortest:
            if np.sort(lengths[candidates])[: rules.k_min].sum() > room and mate not in candidates:
                longest = max((c for c in candidates if c not in shortest), key=lambda c: lengths[c])
                candidates[candidates.index(longest)] = mate
        return [StoredRow(self.pool, number) for number in candidates]

    def _candidates(
        self, concepts: Sequence[int], count: int, own: np.uint64, longest: int, rng: np.random.Generator
    ) -> list[int]:
        """Up to `count` of the concepts' members, in random order, none too long and none with the `own` input."""
        if (size := self._unions.size(concepts)) > max(_LARGE_POOL, 4 * count):
            drawn = self._unions.at(concepts, rng.choice(size, 4 * count, replace=False))
            drawn = drawn[(self.pool.input_hashes[drawn] != own) & (self.pool.demonstration_lengths[drawn] <= longest)]
            if len(drawn) >= count:
                return drawn[:count].tolist()
        allowed = sorted_union([self._allowed_members(concept, own, longest) for concept in concepts])
        return rng.permutation(allowed)[:count].tolist()

    def _members_allowed(self, concept: int, own: np.uint64, longest: int) -> np.ndarray:
        """In the file's order. Samples with one input share the result, which counts where nearly all have it."""
        members = self._by_length(concept)
        short = members[: bisect.bisect_right(members, longest, key=self.pool.demonstration_lengths.item)]
        return np.sort(short[self.pool.input_hashes[short] != own])

    @functools.cached_property
    def _everyone(self) -> np.ndarray:
        return np.argsort(self.pool.demonstration_lengths, kind="stable")
