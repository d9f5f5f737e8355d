"""The labelled rows choose: each is left out in turn, and labelled from the others.

That settles the embedders, how much the neighbours and the language model count, and the accuracy to expect.

Shape suffixes: N the rows left out, C labels, G and H the weights tried for the neighbours and for the model.
"""

import collections
import dataclasses
import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, logsumexp

from coat_jax.data import unknown_tokens
from coat_jax.data.copies import copy_key
from coat_jax.data.example import Example
from coat_jax.data.prompt import Template
from coat_jax.inference import embedders
from coat_jax.inference.choice import BM25, SIMILAR, Answering, Choice, Weighing
from coat_jax.inference.confidence import FEWEST_ROWS, SETTLED_LOSS, Weights, damping, least_nearness, loss_of, rounded
from coat_jax.inference.demonstrations import Chooser, questions_for
from coat_jax.inference.ranking import WEIGHT_AMONG_NEAREST, Question, Ranker, label_log_probs, likings, without
from coat_jax.inference.similarity import Neighbours
from coat_jax.models.history import ranks_by_default
from coat_jax.models.loading import Model, ModelFiles
from coat_jax.storage.cache import cached
from coat_jax.storage.identity import Identity

logger = logging.getLogger(__name__)

# `docs/results.md` says how these were chosen.
OF_NEIGHBOURS, _OF_THE_MODEL = Weights.around(0.87, 0.45), Weights.around(WEIGHT_AMONG_NEAREST, 0.6, 10, worthless=0)
_MOST_LEFT_OUT, _MOST_ASKED = 300, 56
# In nats over all rows: the lead that unseats the first choice, and the model's benefit of the doubt.
_CLEAR_LEAD, _BENEFIT = 2.0, 1.5
# In nats a row: what the model must add to be worth its time.
_WORTHWHILE = 0.02
# For pairs whose neighbours don't clearly beat guessing. With single texts, names that mean nothing would do harm.
_NAMES_WEIGHT = 5.0


class LeftOut(NamedTuple):
    """What the neighbours say of rows without those rows' own help."""

    neighbours: Neighbours
    rows: list[Example]
    labels_N: np.ndarray
    log_probs_NC: np.ndarray
    nearness_N: np.ndarray
    name_logits_NC: np.ndarray | float = 0.0

    @classmethod
    def of(cls, neighbours: Neighbours, rows: list[Example]) -> "LeftOut":
        chooser = Chooser(neighbours.rows, Choice(rank=True, choose=SIMILAR), True, neighbours)
        found = list(chooser.preferences([row.input for row in rows]))
        labels_N = np.array([chooser.labels.index(row.targets[0]) for row in rows])
        log_probs_NC, nearness_N = (
            np.array([one.neighbours for one in found]),
            np.array([one.nearness for one in found]),
        )
        return cls(neighbours, rows, labels_N, log_probs_NC, nearness_N)

    @property
    def log_posterior_G(self) -> np.ndarray:
        return OF_NEIGHBOURS.log_posterior(self.log_probs_NC, self.labels_N, self.name_logits_NC)

    @property
    def accuracy(self) -> float:
        log_probs_NC = self.log_probs(OF_NEIGHBOURS.mean(self.log_posterior_G))
        return float(np.mean(log_probs_NC.argmax(axis=1) == self.labels_N))

    @property
    def beats_guessing(self) -> bool:
        rows, labels = self.log_probs_NC.shape
        return bool(logsumexp(self.log_posterior_G) > _CLEAR_LEAD - rows * np.log(labels))

    @property
    def is_settled(self) -> bool:
        loss = loss_of(OF_NEIGHBOURS.mean(self.log_posterior_G) * self.log_probs_NC, self.labels_N)
        return loss < SETTLED_LOSS * len(self.rows)

    def log_probs(self, weight: float) -> np.ndarray:
        """`[N, C]`."""
        return np.asarray(log_softmax(weight * self.log_probs_NC + self.name_logits_NC, axis=1))

    def with_names(self) -> "LeftOut":
        neighbours = self.neighbours.changed(names_weight=_NAMES_WEIGHT)
        return self._replace(neighbours=neighbours, name_logits_NC=neighbours.name_logits(self.rows))

    def chosen(self) -> dict[str, Any]:
        weight = OF_NEIGHBOURS.mean(self.log_posterior_G)
        weight *= damping(lambda factor: self.log_probs(factor * weight), self.labels_N)
        return {"neighbours_weight": rounded(weight), "accuracy": self.accuracy}


def _rows_to_leave_out(demonstrations: Sequence[Example], seed: int) -> list[Example]:
    """One of each set of copies, where its label has another input. None if they are too few."""
    distinct = list({copy_key(row.input): row for row in demonstrations}.values())
    sizes = collections.Counter(row.targets[0] for row in distinct)
    rows = [row for row in distinct if sizes[row.targets[0]] > 1]
    chosen = np.random.default_rng(seed).permutation(len(rows))[:_MOST_LEFT_OUT]
    return [rows[i] for i in sorted(chosen)] if len(rows) >= FEWEST_ROWS and len(sizes) > 1 else []


def _best(tries: Sequence[LeftOut]) -> LeftOut:
    evidence = np.array([logsumexp(one.log_posterior_G) for one in tries])
    return tries[int(evidence.argmax())] if evidence.max() > evidence[0] + _CLEAR_LEAD else tries[0]


def best_neighbours(
    demonstrations: Sequence[Example], candidates: Sequence[tuple[str, ...]], seed: int
) -> LeftOut | None:
    """The best of these sets of embedders, with or without the labels' names. None if the rows are too few to tell."""
    if not (rows := _rows_to_leave_out(demonstrations, seed)):
        return None
    start = Neighbours(demonstrations, Weighing(rows_left_out=len(rows), names=candidates[0][0].lower() != BM25))
    best = _best([LeftOut.of(start.changed(embedders=names), rows) for names in candidates])
    return _best([best, LeftOut.of(best.neighbours.changed(names=False), rows)]) if start.weighing.names else best


def _scores(model: Model, questions: Sequence[Question], answering: Answering) -> list[np.ndarray]:
    """They take a second each on a CPU, so the cache keeps them. It gets the numbers alone."""

    def write(path: Path) -> None:
        logger.info("Trying the language model on %d labelled rows.", len(questions))
        np.save(path, np.concatenate(list(Ranker(model, answering).scores(questions))))

    asked = [[one.prompt, *one.ranked] for one in questions]
    identity = Identity(
        "scores of rows left out", {"model": model.identity(), "asked": asked, "dtype": answering.dtype}
    )
    sizes = [len(one.ranked) for one in questions]
    return np.split(cached("left_out/{}.npy", identity, np.load, write), np.cumsum(sizes)[:-1])


@dataclasses.dataclass(frozen=True)
class _Trial:
    """The model's `scores` for the rows left out that have the numbers `asked`, less what it has `liked`."""

    left: LeftOut
    asked: list[int]
    questions: list[Question]
    scores: list[np.ndarray]
    weights: Weights
    liked: dict[str, float] = dataclasses.field(default_factory=dict)

    @classmethod
    def of(cls, left: LeftOut, model: Model, choice: Choice, answering: Answering, template: Template) -> Self | None:
        """It is asked about the rows of which the neighbours are least sure, as it could change little in others."""
        longest = model.config.longest_prompt(answering.max_prompt_tokens, answering.max_target_tokens)
        doubtful = np.argsort(left.log_probs_NC.max(axis=1), kind="stable").tolist()
        fitting = (n for n in doubtful if template.room(left.rows[n].input, longest) >= 0)
        if len(asked := list(itertools.islice(fitting, _MOST_ASKED))) < 2:
            return None
        rows = [left.rows[n] for n in asked]
        shown = questions_for(rows, left.neighbours, choice, answering, template, model.config, hides_copies=True)
        questions, named = [question for _, question in shown], choice.model_weight
        weights = _OF_THE_MODEL if named is None else Weights(np.array([named]), np.zeros(1))
        return cls(left, asked, questions, _scores(model, questions, answering), weights)

    def _log_probs(self, of_neighbours: float, of_model: float) -> np.ndarray:
        """`[N, C]`. The rows that weren't asked keep the neighbours'."""
        log_probs_NC = self.left.log_probs(of_neighbours)
        for n, one, scores_R in zip(self.asked, self.questions, self._unbiased, strict=True):
            weighed = dataclasses.replace(one, neighbours=log_probs_NC[n], weight=of_model)
            log_probs_NC[n] = label_log_probs(weighed, scores_R)
        return log_probs_NC

    @functools.cached_property
    def _unbiased(self) -> list[np.ndarray]:
        return list(map(functools.partial(without, self.liked), self.questions, self.scores))

    @functools.cached_property
    def log_posterior_GH(self) -> np.ndarray:
        grid = itertools.product(OF_NEIGHBOURS.values_G, self.weights.values_G)
        prior_GH = OF_NEIGHBOURS.log_prior_G[:, None] + self.weights.log_prior_G
        losses = [loss_of(self._log_probs(*weights), self.left.labels_N) for weights in grid]
        return np.asarray(prior_GH - np.reshape(losses, prior_GH.shape))

    @property
    def gain(self) -> float:
        """In nats, over the neighbours alone."""
        return float(logsumexp(self.log_posterior_GH) - logsumexp(self.left.log_posterior_G))

    def chosen(self) -> dict[str, Any]:
        of_neighbours = OF_NEIGHBOURS.mean(logsumexp(self.log_posterior_GH, axis=1))
        of_model = self.weights.mean(logsumexp(self.log_posterior_GH, axis=0))
        if self.weights is _OF_THE_MODEL:  # A weight that the user has named stays.
            factor = damping(lambda one: self._log_probs(one * of_neighbours, one * of_model), self.left.labels_N)
            of_neighbours, of_model = rounded(factor * of_neighbours), rounded(factor * of_model)
        accuracy = float(np.mean(self._log_probs(of_neighbours, of_model).argmax(axis=1) == self.left.labels_N))
        return {"neighbours_weight": of_neighbours, "model_weight": of_model, "accuracy": accuracy}


def _with_the_model(
    left: LeftOut, model: Model, choice: Choice, answering: Answering, template: Template
) -> dict[str, Any]:
    """The changes to the neighbours' own choice. There are none if the model adds too little."""
    if not (raw := _Trial.of(left, model, choice, answering, template)):
        return {}
    unbiased = dataclasses.replace(raw, liked=likings(raw.questions, raw.scores))
    best = unbiased if choice.calibrate or unbiased.gain > raw.gain else raw
    # A label learner copies a label from its prompt, and so may not mind how long that is.
    whole = dataclasses.replace(best, questions=[dataclasses.replace(one, groups=()) for one in best.questions])
    best = whole if ranks_by_default(model.history) and whole.gain > best.gain else best
    # Small models read English best, so in another language the rows must show a gain.
    benefit = 0 if set(left.neighbours.embedders) <= set(embedders.MULTILINGUAL) else _BENEFIT
    if choice.model_weight is None and best.gain < _WORTHWHILE * len(left.rows) - benefit:
        return {}
    # With `calibrate`, the likings are taken from the inputs themselves.
    return best.chosen() | {"likings": {} if choice.calibrate else best.liked, "by_length": best is not whole}


def _cannot_spell(texts: Sequence[str], template: Template) -> bool:
    tally = unknown_tokens.UnknownTally(template.encoder)
    for text in texts[:_MOST_LEFT_OUT]:
        tally.add(text, template.encoder.encode(text))
    return tally.shares().overall > unknown_tokens.REFUSE_UNKNOWN and not embedders.is_english(texts)


def weigh(
    demonstrations: Sequence[Example],
    model: Model | ModelFiles,
    choice: Choice,
    answering: Answering,
    template: Template,
) -> Neighbours:
    """The labelled rows with all that they have chosen. What `choice` names stays as it is."""
    texts, labels = [row.input for row in demonstrations], {row.targets[0] for row in demonstrations}
    fixed = Neighbours(demonstrations, Weighing.named(choice))
    if not (choice.rank and texts and choice.way_for(len(texts), len(labels)) == SIMILAR):
        return fixed
    if not (choice.embedder or choice.model_weight or answering.allow_unknown) and _cannot_spell(texts, template):
        logger.warning("The language model can't spell these texts, so the neighbours alone label them.")
        choice, fixed = dataclasses.replace(choice, model_weight=0), fixed.changed(model_weight=0)
    candidates = [(choice.embedder,)] if choice.embedder else embedders.candidates_for(texts)
    if not (left := best_neighbours(demonstrations, candidates, choice.seed)):
        return fixed
    if all(row.context for row in demonstrations) and left.neighbours.weighing.names and not left.beats_guessing:
        left = left.with_names()
    chosen = left.chosen() | {"model_weight": choice.model_weight or 0.0}
    if choice.model_weight or (choice.model_weight is None and not left.is_settled):
        chosen |= _with_the_model(
            left, model if isinstance(model, Model) else model.load(), choice, answering, template
        )
    neighbours = left.neighbours.changed(**chosen, least_nearness=least_nearness(left.nearness_N))
    logger.info("%s", neighbours.weighing.describe())
    return neighbours
