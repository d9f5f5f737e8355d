"""Exact match, token F1 and ROUGE-L, for any script. Each is the best over the references, from 0 to 1."""

import collections
import functools
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

from coat_jax.evaluation.normalisation import paired_tokens
from coat_jax.text.words import words

VERSION = 2
"""Stored with an evaluation. Raise it when a metric comes to give the same answer another score."""

Metric = Callable[[str, Sequence[str]], float]


def best_over_references(score: Callable[[str, str], float]) -> Metric:
    """From the score of a prediction against one reference to its best against several."""

    @functools.wraps(score)
    def metric(prediction: str, references: Sequence[str]) -> float:
        references = [references] if isinstance(references, str) else references
        return float(max((score(prediction, reference) for reference in references), default=0))

    return metric


def overlap_f1(predicted: Sequence[str], expected: Sequence[str]) -> float:
    shared = collections.Counter(predicted) & collections.Counter(expected)
    return 2 * shared.total() / max(len(predicted) + len(expected), 1)


@best_over_references
def exact_match(prediction: str, reference: str) -> float:
    predicted, expected = paired_tokens(prediction, reference)
    return predicted == expected


@best_over_references
def same_label(prediction: str, reference: str) -> float:
    """For a ranked label, which is right only as it is written: "A" isn't "a"."""
    return prediction == reference


@best_over_references
def token_f1(prediction: str, reference: str) -> float:
    return overlap_f1(*paired_tokens(prediction, reference))


@functools.cache
def _rouge(tokenize: Callable[[str], list[str]] | None) -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # It takes a second to import.

    return RougeScorer(["rougeL"], use_stemmer=True, tokenizer=tokenize and SimpleNamespace(tokenize=tokenize))


def subsequence_f1(prediction: str, reference: str, tokenize: Callable[[str], list[str]] | None) -> float:
    """ROUGE-L on the given tokens, or else on `rouge_score`'s own, which are stemmed."""
    return float(_rouge(tokenize).score(reference, prediction)["rougeL"].fmeasure)


@best_over_references
def rouge_l(prediction: str, reference: str) -> float:
    """The F-measure of the longest common subsequence of `words`, without stemming.

    >>> rouge_l("Yes it is.", ["yes"])
    0.5
    """
    return subsequence_f1(prediction, reference, words)


METRICS: dict[str, Metric] = {
    "same_label": same_label,
    "exact_match": exact_match,
    "token_f1": token_f1,
    "rouge_l": rouge_l,
}
