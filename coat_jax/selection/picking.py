"""Runs a selection rule on a batch of episodes: it hands the rule a scorer, and checks and records what comes back."""

import collections
import dataclasses
import math
import traceback
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from coat_jax.errors import CoatError, Interrupted, TrainingDiverged
from coat_jax.inference.scoring import LogProbs
from coat_jax.models.family import Request
from coat_jax.selection import selectors
from coat_jax.selection.episode import Episode, StoredRow
from coat_jax.selection.selectors import Selector

Prompt = tuple[Episode, Sequence[StoredRow]]
_Scored = dict[tuple[StoredRow, ...], float]


@dataclasses.dataclass
class Picks:
    """An episode's demonstrations in order. `scored` has the likelihood after each list that the rule asked about."""

    episode: Episode
    demonstrations: list[StoredRow]
    scored: _Scored = dataclasses.field(default_factory=dict)

    @property
    def prefixes(self) -> list[tuple[StoredRow, ...]]:
        return [tuple(self.demonstrations[: count + 1]) for count in range(len(self.demonstrations))]

    @property
    def scores(self) -> list[float]:
        """The target's likelihood after each pick, or else after each pick alone, if either is known."""
        for lists in (self.prefixes, [(row,) for row in self.demonstrations]):
            if all(shown in self.scored for shown in lists):
                return [self.scored[shown] for shown in lists]
        return []

    @property
    def rounds(self) -> list[dict[StoredRow, float]]:
        """For each place that had any, the scores of the rows that were tried there."""
        tried = [
            {shown[-1]: score for shown, score in self.scored.items() if shown and shown[:-1] == prefix[:-1]}
            for prefix in self.prefixes
        ]
        return list(filter(None, tried))

    def request(self) -> Request:
        return self.episode.request(self.demonstrations)

    def record(self, *, with_candidates: bool = False) -> dict[str, Any]:
        """A line of `coat construct`'s output. `with_candidates` adds every round's scores by id."""
        record = self.episode.record(self.demonstrations) | ({"scores": self.scores} if self.scores else {})
        if with_candidates and self.scored:
            record["candidates"] = [{row.id: score for row, score in scores.items()} for scores in self.rounds]
        return record


def likelihood(log_probs_T: np.ndarray, kind: str) -> float:
    """The mean of the tokens' probabilities, or for `joint` the sum of their logarithms."""
    log_probs_T = log_probs_T.astype(np.float64)
    return float(np.exp(log_probs_T).mean() if kind == "mean" else log_probs_T.sum())


def _checked(episode: Episode, given: Any, what: str) -> list[StoredRow]:
    """The rows, or else an error that begins with `what` they are."""
    start = f"{what} for the sample {episode.sample.id}"
    if isinstance(given, str | set | frozenset) or not isinstance(given, Iterable):
        raise CoatError(f"{start} is {given!r:.60}, and not a list of candidates.")
    rows = list(given)
    if odd := [getattr(row, "id", row) for row in rows if not episode.offers(row)]:
        raise CoatError(f"{start} holds {odd[0]!r:.60}, which isn't one of that episode's `candidates`.")
    if len(set(rows)) < len(rows):
        raise CoatError(f"{start} holds one candidate twice.")
    return rows


class Likelihoods:
    """The `score` that a rule gets. It notes what it has `scored` for each episode."""

    def __init__(self, log_probs: LogProbs | None) -> None:
        self._log_probs = log_probs
        self.scored: dict[Episode, _Scored] = collections.defaultdict(dict)

    def __call__(self, prompts: Iterable[Prompt]) -> list[float]:
        return list(self.as_made(prompts))

    def as_made(self, prompts: Iterable[Prompt]) -> Iterator[float]:
        """Gives each score as it arrives, so that the host can work while the device does."""
        if self._log_probs is None:
            raise CoatError("This rule scores demonstrations, which needs a model. Name one.")
        prompts = list(prompts)
        if not all(isinstance(one, tuple | list) and len(one) == 2 and isinstance(one[0], Episode) for one in prompts):
            raise CoatError("`score` takes a list of pairs, each of an episode and its demonstrations.")
        asked = [(one, one.fitted(_checked(one, shown, "A list to score"))) for one, shown in prompts]
        found = self._log_probs([episode.request(shown) for episode, shown in asked]) if asked else ()
        for tokens_T, (episode, shown) in zip(found, asked, strict=True):
            if not math.isfinite(score := likelihood(tokens_T, episode.rules.likelihood)):
                raise TrainingDiverged("The model gave a candidate a score that isn't finite.")
            self.scored[episode][tuple(shown)] = score
            yield score


def _called(selector: Selector, name: str, batch: Sequence[Episode], score: Likelihoods) -> list[Any]:
    try:
        result = selector(list(batch), score)
        return list(result) if isinstance(result, Iterable) else [None] * len(batch)
    except (CoatError, Interrupted, TrainingDiverged):
        raise
    except Exception as error:
        if name in selectors.SELECTORS:
            raise
        frame = traceback.extract_tb(error.__traceback__)[:2][-1]
        problem = f"{type(error).__name__}: {error} ({frame.filename}, line {frame.lineno})"
        raise CoatError(f"The rule {name} raised {problem}. It is called as f(episodes, score).") from error


def _picks_of(selector: Selector, name: str, batch: Sequence[Episode], score: Likelihoods) -> Iterator[Picks]:
    if len(results := _called(selector, name, batch, score)) != len(batch):
        raise CoatError(f"The rule {name} gave {len(results)} lists for {len(batch)} episodes. It must give one each.")
    for episode, result in zip(batch, results, strict=True):
        shown = _checked(episode, result, f"What the rule {name} gave")
        if not 1 <= len(shown) <= episode.k:
            raise CoatError(
                f"The rule {name} gave {len(shown)} demonstrations for the sample {episode.sample.id}. It must give "
                f"from 1 to that episode's `k`, which is {episode.k}."
            )
        yield Picks(episode, episode.fitted(shown, whole=True), dict(score.scored[episode]))


def select(
    batch: Sequence[Episode],
    log_probs: LogProbs | None = None,
    *,
    selector: Selector | None = None,
    always_score: bool = False,
) -> list[Picks]:
    """The picks of each episode's own rule, or of the `selector`. With `always_score`, all have their `scores`."""
    score, groups = Likelihoods(log_probs), collections.defaultdict(list)
    for episode in batch:
        groups[episode.rules.strategy_name, episode.rules.one_round and episode.reorderable].append(episode)
    found = {
        picks.episode: picks
        for (name, _), some in groups.items()
        for picks in _picks_of(selector or selectors.selector_of(some[0].rules, some[0].reorderable), name, some, score)
    }
    if always_score and (unscored := [picks for picks in found.values() if not picks.scores]):
        score([(picks.episode, shown) for picks in unscored for shown in picks.prefixes])
        for picks in unscored:
            picks.scored = score.scored[picks.episode]
    return [found[episode] for episode in batch]


def final_likelihoods(all_picks: Sequence[Picks], log_probs: LogProbs) -> list[float]:
    """After each whole prompt. A greedy rule has scored that already."""
    known = [picks.scored.get(tuple(picks.demonstrations)) for picks in all_picks]
    unknown = [(one.episode, one.demonstrations) for one, score in zip(all_picks, known, strict=True) if score is None]
    scores = iter(Likelihoods(log_probs)(unknown))
    return [next(scores) if score is None else score for score in known]


def audit(fast: Sequence[Picks], info_likelihoods: Sequence[float], log_probs: LogProbs) -> dict[str, float]:
    """How far the given picks, and exact ones of the same episodes, lower the likelihood below `info`'s."""
    exact = select([picks.episode for picks in fast], log_probs, selector=selectors.coat)
    return {
        name: float(np.mean(info_likelihoods) - np.mean(final_likelihoods(all_picks, log_probs)))
        for name, all_picks in (("audit_gain", fast), ("audit_exact_gain", exact))
    }


def gain_kept(audits: Iterable[Mapping[str, float]]) -> float | None:
    """The share of exact selection's gain, over several audits: one alone is too noisy. None while there is no gain."""
    fast, exact = np.sum([(row["audit_gain"], row["audit_exact_gain"]) for row in audits], axis=0)
    return float(fast / exact) if exact > 0 else None
