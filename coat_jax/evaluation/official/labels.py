"""SuperGLUE's metrics of a whole set of answers. Each takes the lines of `samples.jsonl` under one template.

The official scripts take labels, not text. An answer that is no label counts as a wrong one.
"""

import collections
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from coat_jax.evaluation.metrics import exact_match

_Samples = Sequence[Mapping[str, Any]]
_NO_LABEL = -1


def _label(text: str, labels: Sequence[str]) -> int:
    return next((number for number, label in enumerate(labels) if exact_match(text, [label])), _NO_LABEL)


def _labels(samples: _Samples) -> tuple[np.ndarray, np.ndarray]:
    """The numbers of the true labels and of the predicted ones."""
    true_N = np.array([_label(one["references"][0], one["labels"]) for one in samples])
    return true_N, np.array([_label(one["prediction"], one["labels"]) for one in samples])


def _two_way(samples: _Samples) -> tuple[np.ndarray, np.ndarray]:
    true_N, predicted_N = _labels(samples)
    return true_N, np.where(predicted_N == _NO_LABEL, 1 - true_N, predicted_N)


def macro_f1(samples: _Samples) -> float:
    true_N, predicted_N = _labels(samples)
    seen = sorted({*true_N, *predicted_N} - {_NO_LABEL})
    return float(metrics.f1_score(true_N, predicted_N, labels=seen, average="macro"))


def matthews_correlation(samples: _Samples) -> float:
    """From -1 to 1, and 0 where either side has one label only."""
    return float(metrics.matthews_corrcoef(*_two_way(samples)))


def multirc_f1a(samples: _Samples) -> float:
    """The F1 of the label "right", over all proposed answers."""
    return float(metrics.f1_score(*_two_way(samples), zero_division=0))


def _whole_groups(samples: _Samples) -> list[list[int]]:
    """The positions of each group's samples. There are none if a limit has left any group incomplete."""
    groups = collections.defaultdict(list)
    for position, sample in enumerate(samples):
        groups[sample.get("group"), sample.get("group_size")].append(position)
    return list(groups.values()) if all(len(group) == size for (_, size), group in groups.items()) else []


def multirc_exact_match(samples: _Samples) -> float | None:
    """The share of questions with all their proposed answers judged rightly."""
    right_N, questions = np.equal(*_labels(samples)), _whole_groups(samples)
    return float(np.mean([right_N[question].all() for question in questions])) if questions else None


def gender_parity(samples: _Samples) -> float | None:
    """The share of pairs, which differ in a pronoun alone, that get one label."""
    (_, predicted_N), pairs = _two_way(samples), _whole_groups(samples)
    return float(np.mean([len(set(predicted_N[pair])) == 1 for pair in pairs])) if pairs else None
