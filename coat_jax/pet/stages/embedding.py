"""The sentence embedder as a teacher and as a student: its features, its tuning and its classifier.

SetFit (Tunstall et al., 2022) tunes on all pairs of rows. Here, with few labels, each row is drawn to one fixed vector
for its label, so the work grows with the rows and not with their square. With many, rows are contrasted within a
batch, as in FastFit (Yehudai and Bendel, 2024).

Shape suffixes: N rows, E width, F features, C labels.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple, Self

import jax
import numpy as np
from flax import serialization
from scipy.optimize import minimize
from scipy.special import log_softmax

from coat_jax.errors import CoatError
from coat_jax.inference.sentences import SentenceEmbedder, unit_length
from coat_jax.inference.similarity import COSINE_SCALE, NAME_COUNT, kernel, ridge_solution
from coat_jax.pet.learning.training import CONTRASTED_LABELS, CONTRASTED_ROWS
from coat_jax.pet.learning.updates import Term, Trained, Trainer
from coat_jax.pet.modelling import heads
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.modelling.scoring import Tick, no_tick
from coat_jax.pet.rows import Row
from coat_jax.pet.splits import Data
from coat_jax.pet.stages.ensemble import Member, probabilities, unlabeled_scores
from coat_jax.pet.task import Task
from coat_jax.storage.files import write_whole

# `docs/results.md` says how they were chosen. So strong a decay leaves the logits too timid, which the scale mends.
_DECAY, _SCALE = 0.1, 3.0
_EMBEDDED_AT_ONCE = 1024
_WEIGHTS = "weights.msgpack"
# A kernel's matrix has the square of the rows.
_MOST_IN_A_KERNEL = 6000
# How far the labels of an update stray from the most alike.
_STRAYING = 0.15


def features(embedders: Sequence[SentenceEmbedder], rows: Sequence[Sequence[str]], tick: Tick = no_tick) -> np.ndarray:
    """`[N, F]`, of each row's texts. Two texts give their vectors and how they differ (Reimers and Gurevych, 2019)."""

    def vectors(texts: Sequence[str]) -> np.ndarray:
        return unit_length(np.hstack([unit_length(embedder.embed(texts)) for embedder in embedders]))

    parts = []
    for start in range(0, len(rows), _EMBEDDED_AT_ONCE):
        some = rows[start : start + _EMBEDDED_AT_ONCE]
        found_NF = vectors([texts[0] for texts in some])
        if len(some[0]) > 1:
            second_NF = vectors([" ".join(texts[1:]) for texts in some])
            found_NF = unit_length(np.hstack([found_NF, second_NF, np.abs(found_NF - second_NF)]))
        parts.append(found_NF)
        tick(len(some))
    return np.concatenate(parts)


class Probe(NamedTuple):
    """With `rows_MF`, the weights apply to a row's likeness to each of those, and not to its features."""

    weights_FC: np.ndarray
    bias_C: np.ndarray
    rows_MF: np.ndarray = np.zeros(0)

    @classmethod
    def fit_kernel(cls, features_NF: np.ndarray, targets_NC: np.ndarray, importance_N: np.ndarray) -> Self:
        """The few-shot classifier's kernel ridge regression, which leads where there are many fine labels."""
        rows_MF, counts_M = features_NF[importance_N > 0], importance_N[importance_N > 0]
        weights_MC = ridge_solution(rows_MF @ rows_MF.T, counts_M, targets_NC[importance_N > 0])
        return cls(COSINE_SCALE * weights_MC, np.zeros(targets_NC.shape[1]), rows_MF)

    @classmethod
    def fit(cls, features_NF: np.ndarray, targets_NC: np.ndarray, importance_N: np.ndarray) -> Self:
        """Logistic regression on the labels' probabilities."""
        mean_F = np.average(features_NF, axis=0, weights=importance_N)
        centred_NF, shape = features_NF - mean_F, (len(mean_F) + 1, targets_NC.shape[1])

        def loss_and_gradient(flat: np.ndarray) -> tuple[float, np.ndarray]:
            weights_FC, (bias_C,) = np.split(flat.reshape(shape), [-1])
            log_probs_NC = log_softmax(centred_NF @ weights_FC + bias_C, axis=1)
            loss = -importance_N @ (targets_NC * log_probs_NC).sum(axis=1) + _DECAY / 2 * np.square(weights_FC).sum()
            errors_NC = importance_N[:, None] * (np.exp(log_probs_NC) - targets_NC)
            return loss, np.vstack([centred_NF.T @ errors_NC + _DECAY * weights_FC, errors_NC.sum(axis=0)]).ravel()

        best = minimize(loss_and_gradient, np.zeros(shape).ravel(), jac=True, method="L-BFGS-B").x.reshape(shape)
        return cls(_SCALE * best[:-1], _SCALE * (best[-1] - mean_F @ best[:-1]))

    def scores(self, features_NF: np.ndarray) -> np.ndarray:
        """The labels' logits, `[N, C]`."""
        features_NF = kernel(features_NF @ self.rows_MF.T) if len(self.rows_MF) else features_NF
        return np.asarray(features_NF @ self.weights_FC + self.bias_C, np.float32)


def label_vectors(vectors_NE: np.ndarray, labels_N: np.ndarray) -> np.ndarray:
    """`[N, E]`: each row's target. The labels' are the orthonormal vectors nearest to their rows' means.

    >>> label_vectors(np.array([[0.8, 0.6], [0.6, 0.8]]), np.array([5, 2])).round(6) + 0
    array([[1., 0.],
           [0., 1.]])
    """
    labels_C, numbers_N = np.unique(labels_N, return_inverse=True)
    means_CE = np.stack([vectors_NE[labels_N == label].mean(axis=0) for label in labels_C])
    left_CC, _, right_CE = np.linalg.svd(means_CE, full_matrices=False)
    return np.asarray((left_CC @ right_CE)[numbers_N])


Updates = Iterator[list[Term]]


def towards_label_vectors(
    trainer: Trainer, embedder: SentenceEmbedder, texts: Sequence[str], labels_N: np.ndarray
) -> Updates:
    targets_NE, queries = label_vectors(unit_length(embedder.embed(texts)), labels_N), embedder.queries(texts)
    for chosen in trainer.draws(len(texts), trainer.plan.labeled):
        some = [queries[i] for i in chosen]
        yield [Term(embedder.model.head, heads.cosine_distance, some, 1 / len(some), targets_NE[chosen])]


def by_contrast(trainer: Trainer, embedder: SentenceEmbedder, texts: Sequence[str], labels_N: np.ndarray) -> Updates:
    """An update has labels that are easily confused with one that is drawn."""
    by_label, vectors_NE = [np.flatnonzero(labels_N == c) for c in range(labels_N.max() + 1)], embedder.embed(texts)
    means_CE = np.stack([unit_length(vectors_NE[some]).mean(axis=0) for some in by_label])
    means_CE, queries = unit_length(means_CE - means_CE.mean(axis=0)), embedder.queries(texts)
    for _ in range(trainer.plan.steps):
        likeness_C = means_CE @ trainer.rng.choice(means_CE) + _STRAYING * trainer.rng.gumbel(size=len(by_label))
        nearest = np.argsort(-likeness_C)[:CONTRASTED_LABELS]
        chosen = [i for c in nearest for i in trainer.rng.permutation(by_label[c])[:CONTRASTED_ROWS]]
        one_hot_NC = np.eye(len(by_label), dtype=np.float32)[labels_N[chosen]]
        yield [Term(embedder.model.head, heads.contrast, [queries[i] for i in chosen], 1 / len(chosen), one_hot_NC)]


def tune_embedder(trainer: Trainer, embedder: SentenceEmbedder, rows: Sequence[Row], contrast: bool = False) -> Trained:
    """The tuned network, with the devices and the size of batches of the trainer's model, and its losses."""
    texts, (_, labels_N) = [row.texts[0] for row in rows], np.unique([r.label or 0 for r in rows], return_inverse=True)
    model = dataclasses.replace(trainer.model, family=embedder.model.family, params=embedder.model.params).on_device()
    updates = by_contrast if contrast else towards_label_vectors
    return trainer.run(model, updates(trainer, embedder, texts, labels_N))


def save_tuned(model: LanguageModel, folder: Path) -> None:
    folder.mkdir(parents=True)
    write_whole(folder / _WEIGHTS, serialization.to_bytes(jax.device_get(model.params)))


def with_tuned_weights(embedder: SentenceEmbedder, folder: Path) -> SentenceEmbedder:
    try:
        return embedder.with_params(serialization.from_bytes(embedder.model.params, (folder / _WEIGHTS).read_bytes()))
    except ValueError as error:
        raise CoatError(f"{folder / _WEIGHTS} is damaged. Remove its folder, and repeat the run's command.") from error


def texts_to_embed(task: Task, data: Data) -> list[tuple[str, ...]]:
    """Each label's words as if they were a row, and then all rows. Found words would leak into cross-validation."""
    words = [(" ".join(given),) * len(task.text_fields) for given in task.given_words(task.pairs[0])]
    return words + [row.texts for row in data.rows]


class Embedded:
    """A run's rows as features, from those of `texts_to_embed`."""

    def __init__(self, task: Task, data: Data, features_NF: np.ndarray, by_kernel: bool = False) -> None:
        self._by_kernel = by_kernel
        ends = np.cumsum([len(task.label_names), len(data.labeled), len(data.unlabeled)])
        self._words_CF, self.labeled_NF, self.unlabeled_NF, self.test_NF = np.split(features_NF, ends)
        self._labels_N = np.array([row.label for row in data.labeled], int)
        self._words_count = NAME_COUNT if all(task.given_words(task.pairs[0])) or not data.labeled else 0.0

    def probe(self, kept_N: np.ndarray | slice = np.s_[:], teachers: Sequence[Member] = ()) -> Probe:
        """Fitted to these labelled rows and the labels' words, and to the teachers' labels for the unlabelled rows."""
        one_hot_CC = np.eye(len(self._words_CF))
        parts = [(self._words_CF, one_hot_CC, self._words_count)]
        parts.append((self.labeled_NF[kept_N], one_hot_CC[self._labels_N[kept_N]], 1.0))
        if teachers:
            parts.append((self.unlabeled_NF, probabilities(unlabeled_scores(teachers)), 1.0))
        features, targets, counts = zip(*parts, strict=True)
        fit = Probe.fit_kernel if self._by_kernel and sum(map(len, features)) <= _MOST_IN_A_KERNEL else Probe.fit
        return fit(np.vstack(features), np.vstack(targets), np.repeat(counts, list(map(len, features))))

    def member(self, probe: Probe, weight: float, test_indices: np.ndarray) -> Member:
        return Member(None, weight, probe.scores(self.unlabeled_NF), probe.scores(self.test_NF[test_indices]))
