"""Weighs the patterns against the embedder, by their scores for labelled rows that they didn't learn from."""

from collections.abc import Sequence

import numpy as np
import scipy.optimize
import scipy.special

from coat_jax.pet.rows import Row

FOLDS = 2
# Before the evidence, each weight is a half, give or take this much in its logarithm.
_EVEN, _DOUBT = 0.5, 0.5
# With this many rows, patterns that don't lower the loss by this share aren't worth their time.
_ENOUGH_ROWS, _WORTHWHILE = 100, 0.05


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
        log_probs_NC = scipy.special.log_softmax(np.tensordot(np.exp(log_weights_T), scores_TNC, axes=1), axis=1)
        return -float(log_probs_NC[np.arange(len(labels_N)), labels_N].sum())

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
