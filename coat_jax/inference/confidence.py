"""How far a classifier's scores can be trusted, as rows that were left out show it.

A few rows say little, so a weight is the mean of its posterior over a grid, and not the best fit.

Shape suffixes: N rows, C labels, G the grid's weights.
"""

import logging
from collections.abc import Callable, Sequence
from typing import NamedTuple, Self

import numpy as np
from scipy.special import log_softmax, softmax

from coat_jax.data.predictions import Abstaining, Prediction

logger = logging.getLogger(__name__)

# Fewer rows than this can't choose anything.
FEWEST_ROWS = 12
# Where the rows left out lose less than this each, in nats, another teacher has nothing to add.
SETTLED_LOSS = 0.1
# Before any evidence, scores are worth nothing with this probability. They keep a trace of weight, and so their order.
_WORTHLESS, _TRACE = 0.15, 1e-3
# Under the likeliest weights, mean confidence is usually within this much of the accuracy.
_USUAL_GAP = 0.08
# This share of the labelled rows would count as unlike the others.
_UNUSUAL = 0.03


class Weights(NamedTuple):
    """What a teacher's scores may be multiplied by."""

    values_G: np.ndarray
    log_prior_G: np.ndarray

    @classmethod
    def around(cls, usual: float, doubt: float, count: int = 30, worthless: float = _WORTHLESS) -> Self:
        """Log-normal, where `doubt` is the deviation of a weight's logarithm, unless the scores are `worthless`."""
        steps_G = np.linspace(-5, 4, count)
        values_G = np.append(_TRACE, usual * np.exp(doubt * steps_G))
        prior_G = np.append(worthless, (1 - worthless) * softmax(-(steps_G**2) / 2))
        return cls(values_G[prior_G > 0], np.log(prior_G[prior_G > 0]))

    def log_posterior(
        self, scores_NC: np.ndarray, labels_N: np.ndarray, added_NC: np.ndarray | float = 0
    ) -> np.ndarray:
        """`[G]`, not normalised. The logits `added_NC` count beside the scores, whatever their weight."""
        return self.log_prior_G - np.array([loss_of(value * scores_NC + added_NC, labels_N) for value in self.values_G])

    def mean(self, log_posterior_G: np.ndarray) -> float:
        return rounded(softmax(log_posterior_G) @ self.values_G)


def rounded(weight: float) -> float:
    """So that another processor's rounding seldom changes it."""
    return float(f"{weight:.3g}")


def loss_of(scores_NC: np.ndarray, labels_N: np.ndarray) -> float:
    """The summed cross-entropy."""
    return -float(log_softmax(scores_NC.astype(np.float64), axis=1)[np.arange(len(labels_N)), labels_N].sum())


def damping(log_probs_under: Callable[[float], np.ndarray], labels_N: np.ndarray) -> float:
    """A factor for all weights, up to 1, that lowers the rows' mean confidence towards their accuracy.

    The likeliest weights are too sure of the best label where the labels are grades, since they must also rule out the
    far ones. Few rows show little of that gap, so only a part of it is closed.
    """
    log_probs_NC = log_probs_under(1.0)
    confidence_N, accuracy = np.exp(log_probs_NC.max(axis=1)), np.mean(log_probs_NC.argmax(axis=1) == labels_N)
    luck = np.mean(confidence_N * (1 - confidence_N)) / len(labels_N)
    wanted = confidence_N.mean() - (confidence_N.mean() - accuracy) * _USUAL_GAP**2 / (_USUAL_GAP**2 + luck)
    factors = np.geomspace(1, 0.25, 25).tolist()
    return float(min(factors, key=lambda factor: abs(np.exp(log_probs_under(factor).max(axis=1)).mean() - wanted)))


def least_nearness(nearness_N: Sequence[float] | np.ndarray) -> float:
    """How near a text must be to a labelled row, from how near each of those is to the nearest other."""
    return float(np.quantile(nearness_N, _UNUSUAL))


def warn_if_all_are_familiar(abstaining: Abstaining, least: float | None) -> None:
    if abstaining.abstain and least is None:
        logger.warning(
            "Only doubtful texts get no label. Telling which are unlike the labelled rows takes an embedder, and %d "
            "rows or more.",
            FEWEST_ROWS,
        )


def abstained(record: Prediction, abstaining: Abstaining, nearness: float, least: float | None) -> Prediction:
    """The record without its prediction, and with the reason, if it should have none."""
    if abstaining.abstain and least is not None and nearness < least:
        return record | {"prediction": None, "abstained": "unlike the labelled rows"}
    if record["confidence"] < abstaining.least_confidence:
        return record | {"prediction": None, "abstained": "too doubtful"}
    return record
