"""Figures for answers that are labels: accuracy's baselines, macro-F1 and the confusion matrix."""

import collections
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from coat_jax.evaluation.metrics import exact_match

_Samples = Sequence[Mapping[str, Any]]


@functools.lru_cache(4096)
def _label_meant(answer: str, labels: tuple[str, ...]) -> str | None:
    return answer if answer in labels else next((label for label in labels if exact_match(answer, [label])), None)


def chance(samples: _Samples) -> float:
    """What a guess among each sample's labels scores on average."""
    return float(np.mean([len({*one["references"]} & {*one["labels"]}) / len(one["labels"]) for one in samples]))


def class_figures(samples: _Samples) -> dict[str, Any] | None:
    """None unless every sample has labels, and `chance` alone unless they all have the same, and one right one.

    The confusion matrix has a row for each true label and a column for each answer, and a last column for answers that
    are no label. Macro-F1 is over the labels that are true or answered at least once.
    """
    if not all(sample["labels"] for sample in samples):
        return None
    if len({frozenset(one["labels"]) for one in samples}) > 1 or any(len(one["references"]) > 1 for one in samples):
        return {"chance": chance(samples)}
    offered, true = tuple(samples[0]["labels"]), [sample["references"][0] for sample in samples]
    labels = sorted({*offered, *true})
    answered = [_label_meant(sample["prediction"], offered) or "" for sample in samples]
    counts_CA = metrics.confusion_matrix(true, answered, labels=[*labels, ""])[:-1]
    seen = sorted({*true, *answered} - {""})
    return {
        "chance": chance(samples),
        "majority": max(collections.Counter(true).values()) / len(samples),
        "macro_f1": float(metrics.f1_score(true, answered, labels=seen, average="macro")),
        "confusion": {"labels": labels, "counts": counts_CA.tolist()},
    }
