"""Answers with a label: the model scores each one as a whole sequence, and the neighbours' evidence counts beside it.

Shape suffixes: C all labels, R the labels that the model ranks.
"""

import collections
import dataclasses
import functools
import logging
from collections.abc import Iterator, Mapping, Sequence

import jax
import numpy as np
from scipy.special import log_softmax

from coat_jax.data import limits
from coat_jax.errors import CoatError
from coat_jax.inference.choice import Answering
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.family import Request
from coat_jax.models.loading import Model

logger = logging.getLogger(__name__)

# Unless the labelled rows choose, the model's log-probability counts as much as the neighbours', and this much once
# those have narrowed the labels. `docs/results.md` says how it was chosen.
WEIGHT_AMONG_NEAREST = 0.5
# A model finds a label with this many more tokens than another far less likely, whatever the input is.
LENGTH_GAP = 4
_PROMPTS_A_CALL = 64
# Fewer inputs than this say little about a label's usual score.
_FEW_TO_CALIBRATE = 20


@dataclasses.dataclass(frozen=True, eq=False)
class Question:
    """A prompt. To be answered by ranking, it has `labels`, of which the model scores those that are `ranked`.

    `neighbours` has the log-probability that similar rows give each of the labels. With them, the model compares only
    those ranked labels that have the same number in `groups`, or all if that is empty. It then has this `weight`,
    and isn't asked at 0, and what it has `liked` in other rows is taken out of its scores.
    `nearness` is the input's similarity to the nearest labelled row.
    """

    prompt: str
    labels: tuple[str, ...] = ()
    ranked: tuple[str, ...] = ()
    neighbours: np.ndarray | None = None
    groups: tuple[int, ...] = ()
    weight: float | None = None
    nearness: float = np.inf
    liked: Mapping[str, float] = dataclasses.field(default_factory=dict)


def length_groups(lengths: Sequence[int]) -> tuple[int, ...]:
    """For each label's number of tokens, the least among the labels of about its length.

    >>> length_groups([2, 12, 3, 14, 5])
    (2, 12, 2, 12, 2)
    """
    starts = [min(lengths)]
    for length in sorted(lengths):
        if length - starts[-1] >= LENGTH_GAP:
            starts.append(length)
    return tuple(max(start for start in starts if start <= length) for length in lengths)


class Ranker:
    def __init__(self, model: Model, answering: Answering) -> None:
        self._tokenizer, self._log_probs = model.tokenizer, scorer_of(model, answering.dtype)
        self._at_once = (answering.batch_size or _PROMPTS_A_CALL) * jax.local_device_count()
        self._target = functools.cache(lambda label: np.array(model.tokenizer.encode_target(label), np.int32))

    def _check_distinct(self, labels: Sequence[str]) -> None:
        seen: dict[bytes, str] = {}
        for label in labels:
            limits.check_tokens(
                f"The length of the label {label!r:.60}", len(self._target(label)), limits.TARGET_TOKENS
            )
            if (other := seen.setdefault(self._target(label).tobytes(), label)) != label:
                raise CoatError(
                    f"The labels {other!r:.60} and {label!r:.60} are the same tokens to this model, so it can't tell "
                    "them apart. Rename one, or use a model whose vocabulary covers them."
                )

    def scores(self, questions: Sequence[Question]) -> Iterator[np.ndarray]:
        """For each question in turn, the log-probability `[R]` of each ranked label, with its end."""
        for labels in dict.fromkeys(question.labels for question in questions):
            self._check_distinct(labels)
        return (
            scores_R
            for start in range(0, len(questions), self._at_once)
            for scores_R in self._scores(questions[start : start + self._at_once])
        )

    def _scores(self, questions: Sequence[Question]) -> list[np.ndarray]:
        requests = [
            Request.whole(np.array(self._tokenizer.encode_prompt(one.prompt), np.int32), *map(self._target, one.ranked))
            for one in questions
        ]
        sums = np.array([tokens_T.sum(dtype=np.float64) for tokens_T in self._log_probs(requests)])
        if not np.isfinite(sums).all():
            raise CoatError("The model gave a label a score that isn't finite. Try --dtype float32.")
        return np.split(sums, np.cumsum([len(one.ranked) for one in questions])[:-1])


def likings(questions: Sequence[Question], scores: Sequence[np.ndarray]) -> dict[str, float]:
    """Each label's mean log-probability, which is how much the model likes it whatever the input.

    A label that is ranked for only some inputs has its mean drawn towards all labels', or one input would be its own.
    """
    of_label = collections.defaultdict(list)
    for question, scores_R in zip(questions, scores, strict=True):
        for label, score in zip(question.ranked, log_softmax(scores_R), strict=True):
            of_label[label].append(score)
    overall, means = np.concatenate([*of_label.values()]).mean(), {}
    for label in dict.fromkeys(label for question in questions for label in question.labels or question.ranked):
        some = of_label[label]
        imagined = min(len(questions) - len(some), _FEW_TO_CALIBRATE)
        means[label] = float((sum(some) + imagined * overall) / (len(some) + imagined))
    return means


def without(liked: Mapping[str, float], question: Question, scores_R: np.ndarray) -> np.ndarray:
    """The scores less the model's `likings`, if there are any."""
    return np.asarray(log_softmax(scores_R) - [liked[label] for label in question.ranked]) if liked else scores_R


def calibrated(questions: Sequence[Question], scores: Sequence[np.ndarray]) -> list[np.ndarray]:
    """Batch calibration (Zhou et al., 2024): the likings are those for these very inputs."""
    if len(questions) < 2:
        raise CoatError("Calibration compares inputs with each other, so it needs several. Leave out --calibrate.")
    if len(questions) < _FEW_TO_CALIBRATE:
        logger.warning("Calibrating on only %d inputs may do harm: it evens out their answers.", len(questions))
    return list(map(functools.partial(without, likings(questions, scores)), questions, scores))


def _ordered_by_neighbours(logits_R: np.ndarray, neighbours_R: np.ndarray, groups: Sequence[int]) -> np.ndarray:
    """Shifts each group's logits until its best is the best that the neighbours gave that group."""
    shifted_R = logits_R.copy()
    for group in set(groups):
        members_R = np.equal(groups, group) & np.isfinite(logits_R)
        if members_R.any():
            shifted_R[members_R] += neighbours_R[members_R].max() - logits_R[members_R].max()
    return shifted_R


def label_log_probs(question: Question, scores_R: np.ndarray) -> np.ndarray:
    """`[C]`. The ranked labels share out anew what the neighbours gave them together. The others keep what they had."""
    if question.neighbours is None:
        return np.asarray(log_softmax(scores_R))
    if (weight := question.weight) == 0 or not question.ranked:
        return question.neighbours
    log_probs_C, ranked_R = question.neighbours.copy(), [question.labels.index(label) for label in question.ranked]
    weight = weight or (WEIGHT_AMONG_NEAREST if len(ranked_R) < len(log_probs_C) else 1)
    neighbours_R, scores_R = log_probs_C[ranked_R], without(question.liked, question, scores_R)
    logits_R = _ordered_by_neighbours(neighbours_R + weight * scores_R, neighbours_R, question.groups)
    log_probs_C[ranked_R] = np.logaddexp.reduce(neighbours_R) + logits_R - np.logaddexp.reduce(logits_R)
    return log_probs_C


def ranking_of(question: Question, scores_R: np.ndarray) -> dict[str, float]:
    """Each label's probability, the likeliest first."""
    labels = question.ranked if question.neighbours is None else question.labels
    log_probs_C = label_log_probs(question, scores_R)
    return {labels[c]: float(np.exp(log_probs_C[c])) for c in np.argsort(-log_probs_C, kind="stable")}
