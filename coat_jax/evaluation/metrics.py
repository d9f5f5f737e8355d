"""Exact match, token F1 and ROUGE-L, for any script. Each is the best over the references, from 0 to 1."""

import collections
import functools
import re
import unicodedata
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import regex

_ARTICLES = {"a", "an", "the"}
# These scripts put no spaces between words, so each of their characters counts as one.
_UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])")
_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")
# Punctuation goes, but for a number's sign and separators: -5 isn't 5, and 1.5 isn't 15.
_NUMBER_MARKS = re.compile(r"(?<=\d)\.(?=\d)|(?<!\w)-(?=\d)")


def answer_tokens(text: str) -> list[str]:
    """The words without case, punctuation or English articles, unless that leaves nothing, as it would of option "A".

    >>> answer_tokens("The Řeka, -1.5"), answer_tokens("A")
    (['řeka', '-1.5'], ['a'])
    """
    text = unicodedata.normalize("NFKC", text).casefold()
    marks = {match.start() for match in _NUMBER_MARKS.finditer(text)}
    kept = "".join(c for i, c in enumerate(text) if i in marks or not unicodedata.category(c).startswith("P"))
    tokens = _UNSPACED.sub(r" \1 ", kept).split()
    return [token for token in tokens if token not in _ARTICLES] or tokens or text.split()


def exact_match(prediction: str, references: Sequence[str]) -> float:
    return float(any(answer_tokens(prediction) == answer_tokens(reference) for reference in references))


def token_f1(prediction: str, references: Sequence[str]) -> float:
    predicted = collections.Counter(answer_tokens(prediction))
    expected = [collections.Counter(answer_tokens(reference)) for reference in references]
    return max(2 * (predicted & one).total() / max(predicted.total() + one.total(), 1) for one in expected)


def words(text: str) -> list[str]:
    """The runs of letters and digits, without case. On ASCII they are ROUGE's usual tokens, which drop all else."""
    spaced = _UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).casefold())
    return _WORD.findall(spaced) or text.split()


@functools.cache
def _rouge() -> Any:
    from rouge_score.rouge_scorer import RougeScorer  # It takes a second to import.

    return RougeScorer(["rougeL"], tokenizer=SimpleNamespace(tokenize=words))


def rouge_l(prediction: str, references: Sequence[str]) -> float:
    """The F-measure of the longest common subsequence of `words`, without stemming.

    >>> rouge_l("Yes it is.", ["yes"])
    0.5
    """
    return float(_rouge().score_multi(references, prediction)["rougeL"].fmeasure)


METRICS: dict[str, Callable[[str, Sequence[str]], float]] = {
    "exact_match": exact_match,
    "token_f1": token_f1,
    "rouge_l": rouge_l,
}
