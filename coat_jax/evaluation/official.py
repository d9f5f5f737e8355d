"""The benchmarks' own metrics, with the quirks of their scripts, so that figures compare with published ones.

A target of DROP or TeaBReaC has its spans parted by ", ". SuperGLUE's metrics are of a whole set of answers, and take
the lines of `samples.jsonl` under one template.

The official scripts take labels, not text. An answer that is no label counts as a wrong one.
"""

import collections
import functools
import logging
import re
import string
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from coat_jax.evaluation.metrics import Metric, best_over_references, exact_match, overlap_f1, subsequence_f1

logger = logging.getLogger(__name__)

NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
ARTICLES = re.compile(r"\b(?:a|an|the)\b")

_GPT2 = "openai-community/gpt2"
_BETWEEN_SPANS = ", "
_Samples = Sequence[Mapping[str, Any]]
_NO_LABEL = -1


def _bare(text: str) -> str:
    return text.lower().translate(NO_PUNCTUATION)


def _squad_tokens(text: str) -> list[str]:
    return ARTICLES.sub(" ", _bare(text)).split()


@best_over_references
def squad_exact_match(prediction: str, reference: str) -> float:
    return _squad_tokens(prediction) == _squad_tokens(reference)


@best_over_references
def squad_f1(prediction: str, reference: str) -> float:
    return overlap_f1(_squad_tokens(prediction), _squad_tokens(reference))


@best_over_references
def hotpot_qa_f1(prediction: str, reference: str) -> float:
    """SQuAD's, but with no part credit where either side is a verdict."""
    predicted, expected = _squad_tokens(prediction), _squad_tokens(reference)
    if any(side in (["yes"], ["no"], ["noanswer"]) for side in (predicted, expected)):
        return predicted == expected
    return overlap_f1(predicted, expected)


@best_over_references
def ni_exact_match(prediction: str, reference: str) -> float:
    """SQuAD's, but articles count."""
    return _bare(prediction).split() == _bare(reference).split()


@best_over_references
def ni_rouge_l(prediction: str, reference: str) -> float:
    return subsequence_f1(prediction, reference, None)


def _gpt2_pieces() -> Callable[[str], list[str]]:
    import tokenizers

    gpt2 = tokenizers.Tokenizer.from_pretrained(_GPT2)
    # The script strips the mark of the space before a piece.
    return lambda text: [piece.lstrip("Ġ") for piece in gpt2.encode(text).tokens]


@functools.cache
def ni_cross_lingual_rouge_l() -> Metric | None:
    """The cross-lingual track's ROUGE-L, on the pieces of GPT-2's tokenizer. None if that can't be had."""
    try:
        pieces = _gpt2_pieces()
    except Exception as error:  # The library passes on the errors of the Hub's client, of many classes.
        logger.warning("The cross-lingual ROUGE-L is left out, as the tokenizer of %s can't be had: %s", _GPT2, error)
        return None
    return best_over_references(functools.partial(subsequence_f1, tokenize=pieces))


def _is_number(word: str) -> bool:
    try:
        float(word)
    except ValueError:
        return False
    return True


def _normalised(span: str) -> str:
    """A hyphen parts words even before a number, so these benchmarks take -5 for 5."""
    words = []
    for word in re.split("[ -]", span.lower()):
        bare = word if _is_number(word) else word.translate(NO_PUNCTUATION)
        words += [str(float(bare))] if _is_number(bare) else ARTICLES.sub(" ", bare).split()
    return " ".join(words)


def _span_f1(predicted: set[str], expected: set[str]) -> float:
    """Where numbers are expected, the other words earn nothing without one of them."""
    numbers = set(filter(_is_number, expected))
    if numbers and numbers.isdisjoint(predicted):
        return 0.0
    shared = len(predicted & expected)
    precision, recall = (shared / len(side) if side else 1.0 for side in (predicted, expected))
    return 2 * precision * recall / (precision + recall) if precision + recall else 0.0


def _match_and_f1(predicted: Sequence[str], expected: Sequence[str]) -> tuple[float, float]:
    """F1 pairs the spans off in the best way, and is rounded to whole points."""
    from scipy.optimize import linear_sum_assignment  # It takes a third of a second to import.

    predicted, expected = list(map(_normalised, predicted)), list(map(_normalised, expected))
    match = set(predicted) == set(expected) and len(predicted) == len(expected)
    f1_EP = np.array([[_span_f1(set(p.split()), set(e.split())) for p in predicted] for e in expected])
    rows, columns = linear_sum_assignment(-f1_EP)
    f1_S = np.zeros(max(f1_EP.shape))
    f1_S[rows] = f1_EP[rows, columns]
    return float(match), float(f1_S.mean().round(2))


def _drop(prediction: str, reference: str) -> tuple[float, float]:
    return _match_and_f1(prediction.split(_BETWEEN_SPANS), reference.split(_BETWEEN_SPANS))


@best_over_references
def drop_exact_match(prediction: str, reference: str) -> float:
    return _drop(prediction, reference)[0]


@best_over_references
def drop_f1(prediction: str, reference: str) -> float:
    return _drop(prediction, reference)[1]


def _teabreac(prediction: str, reference: str) -> tuple[float, float]:
    """DROP's, but a repeated span counts once, and a blank one that is predicted not at all."""
    predicted = {_normalised(span) for span in prediction.split(_BETWEEN_SPANS) if span.strip()}
    return _match_and_f1(sorted(predicted), sorted(set(map(_normalised, reference.split(_BETWEEN_SPANS)))))


@best_over_references
def teabreac_exact_match(prediction: str, reference: str) -> float:
    return _teabreac(prediction, reference)[0]


@best_over_references
def teabreac_f1(prediction: str, reference: str) -> float:
    return _teabreac(prediction, reference)[1]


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


CROSS_LINGUAL_ROUGE_L = "ni_cross_lingual_rouge_l"

# Of one answer. A task's figure is their mean.
OF_AN_ANSWER: dict[str, Metric] = {
    "accuracy": exact_match,
    "squad_exact_match": squad_exact_match,
    "squad_f1": squad_f1,
    "record_exact_match": squad_exact_match,
    "record_f1": squad_f1,
    "hotpot_qa_exact_match": squad_exact_match,
    "hotpot_qa_f1": hotpot_qa_f1,
    "drop_exact_match": drop_exact_match,
    "drop_f1": drop_f1,
    "teabreac_exact_match": teabreac_exact_match,
    "teabreac_f1": teabreac_f1,
    "ni_exact_match": ni_exact_match,
    "ni_rouge_l": ni_rouge_l,
}
OF_ALL_LABELS = {
    "macro_f1": macro_f1,
    "matthews_correlation": matthews_correlation,
    "gender_parity": gender_parity,
    "multirc_f1a": multirc_f1a,
    "multirc_exact_match": multirc_exact_match,
}
NAMES = frozenset({*OF_AN_ANSWER, *OF_ALL_LABELS, CROSS_LINGUAL_ROUGE_L})

# The benchmarks whose metrics suit any task with written answers.
SCRIPTS = {
    "squad": ("squad_exact_match", "squad_f1"),
    "adversarial_qa": ("squad_exact_match", "squad_f1"),
    "record": ("record_exact_match", "record_f1"),
    "hotpot_qa": ("hotpot_qa_exact_match", "hotpot_qa_f1"),
    "drop": ("drop_exact_match", "drop_f1"),
    "teabreac": ("teabreac_exact_match", "teabreac_f1"),
    "natural_instructions": ("ni_exact_match", "ni_rouge_l"),
}
SUPER_GLUE: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(["boolq", "copa", "rte", "wic", "wsc"], ("accuracy",)),
    "axb": ("matthews_correlation",),
    "axg": ("accuracy", "gender_parity"),
    "cb": ("accuracy", "macro_f1"),
    "multirc": ("multirc_f1a", "multirc_exact_match"),
    "record": SCRIPTS["record"],
}
