"""From an episode's candidates to its demonstrations."""

import dataclasses
import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from coat_jax.errors import TrainingDiverged
from coat_jax.inference.scoring import LogProbs
from coat_jax.models.family import Request
from coat_jax.selection.interface import Episode, EpisodeSet


@dataclasses.dataclass
class Picks:
    """An episode's demonstrations in order, with the scores of the candidates of each round where any were scored."""

    episode: Episode
    demonstrations: list[int] = dataclasses.field(default_factory=list)
    rounds: list[dict[int, float]] = dataclasses.field(default_factory=list)
    in_one_round: bool = False

    @property
    def scores(self) -> list[float]:
        """The target's likelihood after each pick, or `in_one_round` after that pick alone."""
        if self.in_one_round:
            return [self.rounds[0][pick] for pick in self.demonstrations]
        return [scores[pick] for pick, scores in zip(self.demonstrations, self.rounds, strict=False)]


def likelihood(log_probs_T: np.ndarray, kind: str) -> float:
    """The mean of the tokens' probabilities, or for `joint` the sum of their logarithms."""
    log_probs_T = log_probs_T.astype(np.float64)
    return float(np.exp(log_probs_T).mean() if kind == "mean" else log_probs_T.sum())


def _likelihoods(episodes: EpisodeSet, requests: Sequence[Request], log_probs: LogProbs) -> Iterator[float]:
    for tokens_T in log_probs(requests):
        if not math.isfinite(score := likelihood(tokens_T, episodes.rules.likelihood)):
            raise TrainingDiverged("The model gave a candidate a score that isn't finite.")
        yield score


def likelihoods(
    episodes: EpisodeSet, prompts: Sequence[tuple[Episode, Sequence[int]]], log_probs: LogProbs
) -> list[float]:
    """The likelihood of each sample's target after the given demonstrations."""
    return list(_likelihoods(episodes, [episodes.request_of(episode, shown) for episode, shown in prompts], log_probs))


def pick_in_order(episodes: EpisodeSet, episode: Episode) -> Picks:
    """Without a model: this is `info`, or `random` by its candidates."""
    return Picks(episode, episodes.unpicked(episode))


class _Contest(NamedTuple):
    """One round of a sample: the rivals for its next pick, and the prompt with each."""

    picks: Picks
    rivals: list[int]
    requests: list[Request]


def pick_hardest(
    episodes: EpisodeSet,
    batch: Sequence[Episode],
    log_probs: LogProbs,
    shortlist_after: Callable[[int], int | None] | None = None,
) -> list[Picks]:
    """CoAT's greedy pick. One call of `log_probs` scores a round's candidates for the whole batch.

    `shortlist_after` takes the place of the rules' shortlist: it gives the size after so many rounds.
    """
    all_picks = [Picks(episode) for episode in batch]
    size = shortlist_after or (lambda rounds: episodes.rules.shortlist)

    def next_contest(picks: Picks) -> _Contest:
        rivals = _shortlisted(episodes, picks, size(len(picks.rounds)))
        return _Contest(picks, rivals, [episodes.request_of(picks.episode, [*picks.demonstrations, c]) for c in rivals])

    def decided(contest: _Contest, scores: Iterator[float]) -> Picks:
        picks = contest.picks
        picks.rounds.append({candidate: next(scores) for candidate in contest.rivals})
        picks.demonstrations.append(min(contest.rivals, key=picks.rounds[-1].__getitem__))
        return picks

    contests = list(map(next_contest, all_picks))
    while contests := [contest for contest in contests if contest.rivals]:
        # The scorer ends with the shortest prompts. While it is at those, the other samples' next round is built.
        contests.sort(key=lambda contest: -min(request.length for request in contest.requests))
        scores = _likelihoods(episodes, [request for contest in contests for request in contest.requests], log_probs)
        contests = [next_contest(decided(contest, scores)) for contest in contests]
        next(scores, None)  # Lets the scorer end its call.
    return all_picks


def _shortlisted(episodes: EpisodeSet, picks: Picks, size: int | None) -> list[int]:
    candidates = episodes.rivals(picks.episode, picks.demonstrations)
    if size is None or not picks.rounds:
        return candidates
    last_scores = {candidate: score for scores in picks.rounds for candidate, score in scores.items()}
    lowest = sorted(candidates, key=lambda candidate: last_scores.get(candidate, -np.inf))[:size]
    return [candidate for candidate in candidates if candidate in lowest]


def pick_in_one_round(episodes: EpisodeSet, batch: Sequence[Episode], log_probs: LogProbs) -> list[Picks]:
    """Scores each candidate alone, and shows the hardest. The very hardest goes last, where it has the most effect."""
    contests = [(episode, episodes.rivals(episode, [])) for episode in batch]
    scores = iter(likelihoods(episodes, [(episode, [c]) for episode, rivals in contests for c in rivals], log_probs))
    all_picks = []
    for episode, rivals in contests:
        alone, picked = {candidate: next(scores) for candidate in rivals}, list[int]()
        while fitting := episodes.rivals(episode, picked):
            picked.append(min(fitting, key=alone.__getitem__))
        all_picks.append(Picks(episode, picked[::-1], [alone], in_one_round=True))
    return all_picks


def _pick_by_model(episodes: EpisodeSet, batch: Sequence[Episode], log_probs: LogProbs) -> list[Picks]:
    if not batch:
        return []
    if not episodes.rules.one_round:
        return pick_hardest(episodes, batch, log_probs)
    at_once = iter(pick_in_one_round(episodes, [one for one in batch if one.reorderable], log_probs))
    greedy = iter(pick_hardest(episodes, [one for one in batch if not one.reorderable], log_probs))
    return [next(at_once if one.reorderable else greedy) for one in batch]


def final_likelihoods(episodes: EpisodeSet, all_picks: Sequence[Picks], log_probs: LogProbs) -> list[float]:
    """After each whole prompt. The greedy pick has scored that already."""
    unscored = [(picks.episode, picks.demonstrations) for picks in all_picks if picks.in_one_round]
    scores = iter(likelihoods(episodes, unscored, log_probs) if unscored else ())
    return [next(scores) if picks.in_one_round else picks.scores[-1] for picks in all_picks]


def select(
    episodes: EpisodeSet, batch: Sequence[Episode], log_probs: LogProbs, *, always_score: bool = False
) -> list[Picks]:
    """The picks of the rules' strategy. Any but `coat` calls the model only with `always_score`."""
    by_model = _pick_by_model(episodes, list(filter(episodes.picks_hardest, batch)), log_probs)
    in_order = [pick_in_order(episodes, episode) for episode in batch if not episodes.picks_hardest(episode)]
    if always_score and in_order:
        prefixes = [
            (picks.episode, picks.demonstrations[: i + 1])
            for picks in in_order
            for i in range(len(picks.demonstrations))
        ]
        scores = iter(likelihoods(episodes, prefixes, log_probs))
        for picks in in_order:
            picks.rounds = [{pick: next(scores)} for pick in picks.demonstrations]
    return [(by_model if episodes.picks_hardest(episode) else in_order).pop(0) for episode in batch]


def to_request(episodes: EpisodeSet, picks: Picks) -> Request:
    return episodes.request_of(picks.episode, picks.demonstrations)


def to_record(episodes: EpisodeSet, picks: Picks, *, with_candidates: bool = False) -> dict[str, Any]:
    """The picks as a line of `coat construct`'s output; `with_candidates` adds every round's scores by id."""
    record = episodes.record(picks.episode, picks.demonstrations)
    if picks.rounds:
        record["scores"] = picks.scores
    if picks.rounds and with_candidates:
        record["candidates"] = [
            {episodes.id_of(picks.episode, c): s for c, s in scores.items()} for scores in picks.rounds
        ]
    return record


def audit(
    episodes: EpisodeSet, fast: Sequence[Picks], info_likelihoods: Sequence[float], log_probs: LogProbs
) -> dict[str, float]:
    """How far the given picks, and exact ones of the same episodes, lower the likelihood below `info`'s."""
    exact = pick_hardest(episodes, [picks.episode for picks in fast], log_probs, lambda rounds: None)
    return {
        name: float(np.mean(info_likelihoods) - np.mean(final_likelihoods(episodes, all_picks, log_probs)))
        for name, all_picks in (("audit_gain", fast), ("audit_exact_gain", exact))
    }


def gain_kept(audits: Iterable[Mapping[str, float]]) -> float | None:
    """The share of exact selection's gain, over several audits: one alone is too noisy. None while there is no gain."""
    fast, exact = np.sum([(row["audit_gain"], row["audit_exact_gain"]) for row in audits], axis=0)
    return float(fast / exact) if exact > 0 else None
