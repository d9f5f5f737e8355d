"""The models of a generation, how their scores become one, and the weight that the patterns get beside the embedder."""

import dataclasses
from collections.abc import Sequence
from typing import Self

import numpy as np
import scipy.optimize
import scipy.special

from coat_jax.inference.confidence import FEWEST_ROWS, Weights, loss_of
from coat_jax.pet.rows import Row

EMBEDDER = "embedder"
FOLDS = 2
# Before the evidence, each weight is a half, give or take this much in its logarithm.
_EVEN, _DOUBT = 0.5, 0.5
# With this many rows, patterns that don't lower the loss by this share aren't worth their time.
_ENOUGH_ROWS, _WORTHWHILE = 100, 0.05
_SCALES = Weights.around(1.0, 0.6)


@dataclasses.dataclass(frozen=True)
class Member:
    """A model, as far as it is needed once its weights are gone. `pair` is its pattern's id, if it has a pattern."""

    pair: int | None
    weight: float
    unlabeled_NC: np.ndarray
    test_NC: np.ndarray


def merge(scores: Sequence[np.ndarray], weights: Sequence[float]) -> np.ndarray:
    """The weighted mean `[N, C]` of the models' raw scores. Where every weight is zero, all count alike.

    >>> merge([np.array([[4.0, 0.0]]), np.array([[0.0, 8.0]])], [0.75, 0.25]).tolist()
    [[3.0, 2.0]]
    """
    weights_M = np.array(weights if any(weights) else [1.0] * len(weights))
    return np.tensordot(weights_M / weights_M.sum(), np.stack(scores), axes=1)


def unlabeled_scores(members: Sequence[Member]) -> np.ndarray:
    return merge([member.unlabeled_NC for member in members], [member.weight for member in members])


def probabilities(scores_NC: np.ndarray, temperature: float = 1.0) -> np.ndarray:
    return np.asarray(scipy.special.softmax(np.asarray(scores_NC, np.float64) / temperature, axis=1))


def fold_numbers(labeled: Sequence[Row], seed: int) -> np.ndarray:
    """`[N]`: the fold that holds each row out, evenly within a label. A label's only row has -1, and is in none."""
    labels_N, order_N = np.array([row.label for row in labeled]), np.random.default_rng(seed).permutation(len(labeled))
    order_N = order_N[np.argsort(labels_N[order_N], kind="stable")]
    folds_N = np.empty(len(labeled), int)
    folds_N[order_N] = np.arange(len(labeled)) % FOLDS
    return np.where(np.bincount(labels_N)[labels_N] > 1, folds_N, -1)


def _likeliest(scores_TNC: np.ndarray, labels_N: np.ndarray) -> tuple[np.ndarray, float]:
    """The weights of T teachers, and the summed loss of their vote."""

    def loss(log_weights_T: np.ndarray) -> float:
        return loss_of(np.tensordot(np.exp(log_weights_T), scores_TNC, axes=1), labels_N)

    even_T = np.full(len(scores_TNC), np.log(_EVEN))
    best = scipy.optimize.minimize(lambda x: loss(x) + np.square((x - even_T) / _DOUBT).sum() / 2, even_T)
    return np.exp(best.x), loss(best.x)


def patterns_share(patterns_NC: np.ndarray, embedder_NC: np.ndarray, labels_N: np.ndarray) -> float:
    """Their share of the vote, from 0 to 1. Few rows move it only a little from a half."""
    scores_2NC = np.stack([patterns_NC, embedder_NC]).astype(np.float64)
    (weights_2, together), (_, alone) = _likeliest(scores_2NC, labels_N), _likeliest(scores_2NC[1:], labels_N)
    if len(labels_N) >= _ENOUGH_ROWS and together > (1 - _WORTHWHILE) * alone:
        return 0.0
    # Rounded, so that another processor's rounding doesn't change what later stages are keyed by.
    return round(float(weights_2[0] / weights_2.sum()), 2)


@dataclasses.dataclass(frozen=True)
class Vote:
    """What the rows held out have chosen. The ensemble's scores are multiplied by `scale`.

    `accuracy` is that of models which had half of the rows, and so errs on the low side.
    """

    patterns_share: float = _EVEN
    scale: float = 1.0
    rows_left_out: int = 0
    accuracy: float | None = None

    @classmethod
    def of(cls, patterns_NC: np.ndarray | None, embedder_NC: np.ndarray, labels_N: np.ndarray, calibrate: bool) -> Self:
        share = 0.0 if patterns_NC is None else patterns_share(patterns_NC, embedder_NC, labels_N)
        scores_NC = embedder_NC if patterns_NC is None else merge([patterns_NC, embedder_NC], [share, 1 - share])
        calibrate = calibrate and len(labels_N) >= FEWEST_ROWS
        scale = _SCALES.mean(_SCALES.log_posterior(scores_NC, labels_N)) if calibrate else 1.0
        return cls(share, scale, len(labels_N), float(np.mean(scores_NC.argmax(axis=1) == labels_N)))
