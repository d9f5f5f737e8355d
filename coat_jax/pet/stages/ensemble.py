"""The models of a generation, and how their scores become one."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import scipy.special

EMBEDDER = "embedder"


@dataclasses.dataclass(frozen=True)
class Member:
    """A model, as far as it is needed once its weights are gone. `pair` is its pattern's id, if it has a pattern."""

    name: str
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
