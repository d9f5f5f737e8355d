"""What can be said of a split and its concepts without running a model."""

import collections
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from coat_jax.data.copies import copy_key
from coat_jax.data.example import Source
from coat_jax.data.holdout import with_template
from coat_jax.data.prompt import PromptFormat, Template
from coat_jax.data.store import open_store
from coat_jax.data.word_counter import WordCounter
from coat_jax.errors import CoatError
from coat_jax.models.family import Request
from coat_jax.selection import selectors
from coat_jax.selection.episode import StoredRow, at_step
from coat_jax.selection.episodes import Episodes, Verdict
from coat_jax.selection.picking import Picks, select
from coat_jax.selection.rules import Rules
from coat_jax.settings import flattened
from coat_jax.text.tokenizer import Tokenizer

logger = logging.getLogger(__name__)

DEFAULT_SAMPLES = 200
_IDS_NAMED = 3
_OF_PICKING = ("strategy", "shortlist", "one_round")
_NEAR_COPY = 0.8
# A gradient step reads its prompt three times over: once forwards, and twice that backwards.
_PASSES_A_STEP = 3
_EPISODES_COSTED = 20
_SCORING: dict[str, selectors.Selector] = {
    "one_round": selectors.hardest_alone,
    "shortlist_3": functools.partial(selectors.coat, shortlist=3),
    "coat": selectors.coat,
}


def _has_target_of(row: StoredRow, sample: StoredRow) -> bool:
    return row.targets[0].casefold() == sample.targets[0].casefold()


def _is_near_copy(row: StoredRow, sample: StoredRow) -> bool:
    shared = selectors.likeness(selectors.words_of(row), selectors.words_of(sample))
    return _has_target_of(row, sample) and shared >= _NEAR_COPY


def _tokens_scored(all_picks: Sequence[Picks], selector: selectors.Selector) -> int:
    lengths = list[int]()

    def counted(requests: Sequence[Request]) -> list[np.ndarray]:
        lengths.extend(request.length for request in requests)
        return [np.zeros(1) for _ in requests]

    select([picks.episode for picks in all_picks], counted, selector=selector)
    return sum(lengths)


def _costs(unpicked: Sequence[Picks]) -> dict[str, float]:
    """The arithmetic of an update under each mode of `coat`, as a multiple of that under a rule that scores nothing."""
    some = unpicked[:_EPISODES_COSTED]
    step = _PASSES_A_STEP * sum(picks.request().length for picks in some)
    return {name: round(1 + _tokens_scored(some, selector) / step, 1) for name, selector in _SCORING.items()}


def _share_showing(all_picks: Sequence[Picks], matches: Callable[[StoredRow, StoredRow], bool]) -> float:
    """The share of prompts in which a demonstration matches the sample."""
    return float(np.mean([any(matches(row, one.episode.sample) for row in one.demonstrations) for one in all_picks]))


def _spread(values_N: np.ndarray) -> dict[str, int]:
    quantiles = np.quantile(values_N, [0, 0.5, 0.95, 1], method="inverted_cdf")
    return dict(zip(("min", "median", "p95", "max"), map(int, quantiles), strict=True))


class Survey:
    """`arms` has the same samples' prompts with demonstrations of their concept (`shared`) and with `random` ones.

    Where no sample is usable, `arms` is empty and `unusable` says why.
    """

    def __init__(
        self,
        source: Source,
        tokenizer: Tokenizer | None = None,
        rules: Rules | None = None,
        *,
        split: str = "train",
        seed: int = 0,
        limit: int = DEFAULT_SAMPLES,
        prompt_format: PromptFormat | str | None = None,
        template: Template | None = None,
    ) -> None:
        source, prompt_format = with_template(source, template), template.words if template else prompt_format
        if limit < 1 or seed < 0:
            raise CoatError(f"The limit must be 1 or more and the seed 0 or more, not {limit} and {seed}.")
        self._source, self._split, self.rules = source, split, rules or Rules()
        self.tokenizer, self.unit = tokenizer or WordCounter(), "tokens" if tokenizer else "words"
        prompt_format = PromptFormat.named(prompt_format or "paper")
        self.store = open_store(source, split, self.tokenizer, prompt_format, allow_unknown=True)
        self.arms: dict[str, list[Picks]] = {}
        self.unusable = ""
        try:
            self.episodes = Episodes(self.store, self.rules, seed)
        except CoatError as error:
            self.unusable = str(error)
            return
        for name, selector in (("shared", selectors.info), ("random", selectors.random)):
            self.arms[name] = select(at_step(self.episodes, 0, min(limit, self.episodes.size)), selector=selector)

    @functools.cached_property
    def prompt_lengths(self) -> np.ndarray:
        """Of the drawn prompts with demonstrations of their concept."""
        return np.array([one.request().length for one in self.arms["shared"]])

    def findings(self, prompts: int = 2) -> dict[str, Any]:
        """JSON data, with that many example prompts. `docs/reference/concepts.md` lists the fields."""
        store = self.store
        sizes_C = store.concept_sizes
        lengths = {"input": store.query_lengths, "target": store.demonstration_lengths - store.query_lengths}
        findings: dict[str, Any] = {
            "data": store.description,
            "examples": len(store),
            "rules": {key: value for key, value in flattened(self.rules).items() if key not in _OF_PICKING},
            "concepts": {store.concept_names[c]: int(sizes_C[c]) for c in np.argsort(-sizes_C, kind="stable")},
            "alone": int(store.alone.sum()),
            "unit": self.unit,
            "lengths": {part: _spread(values) for part, values in lengths.items()},
            "duplicates": self._duplicates(),
        }
        if not self.arms:
            return findings | {"usable": 0, "unusable": self.unusable}
        shared = self.arms["shared"]
        findings["lengths"]["prompt"] = _spread(self.prompt_lengths)
        return findings | {
            "usable": self.episodes.size,
            "left_out": self._left_out(self.episodes),
            "samples": len(shared),
            "cut_short": float(np.mean([len(one.demonstrations) < one.episode.k for one in shared])),
            "own_target_shown": {name: _share_showing(arm, _has_target_of) for name, arm in self.arms.items()},
            "near_copy_shown": _share_showing(shared, _is_near_copy),
            "rule_costs": _costs(shared),
            "prompts": [one.record() for one in shared[:prompts]],
        }

    def _ids(self, indices: Any) -> list[str]:
        return [self.store.example(index).id for index in indices[:_IDS_NAMED]]

    def _left_out(self, episodes: Episodes) -> dict[str, Any]:
        found = {verdict.name.lower(): np.flatnonzero(episodes.verdicts == verdict) for verdict in Verdict if verdict}
        return {reason: {"count": len(indices), "ids": self._ids(indices)} for reason, indices in found.items()}

    def _duplicates(self) -> dict[str, Any]:
        store, hashes_N = self.store, self.store.input_hashes
        _, group_N, sizes_G = np.unique(hashes_N, return_inverse=True, return_counts=True)
        groups = collections.defaultdict(list)
        for index in np.flatnonzero(sizes_G[group_N] > 1).tolist():
            groups[group_N[index]].append(index)
        conflicts = [group for group in groups.values() if len({store.example(i).targets[0] for i in group}) > 1]
        return {
            "repeated_inputs": len(store) - len(sizes_G),
            "conflicting_inputs": len(conflicts),
            "ids": self._ids(next(iter(conflicts or groups.values()), [])),
            "also_in": {split: self._shared_with(split) for split in self._source.splits if split != self._split},
        }

    def _shared_with(self, split: str) -> int | None:
        """How many examples of another split have an input of this one. None if it can't be read."""
        try:
            hashes = np.fromiter((copy_key(one.input) for one in self._source.examples(split)), np.uint64)
        except CoatError as error:
            logger.warning("The %s split isn't compared: %s", split, error)
            return None
        return int(np.isin(hashes, self.store.input_hashes).sum())
