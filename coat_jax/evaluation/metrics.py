"""Exact match and token F1, as SQuAD defines them but for any script. Each is the best over the references, 0 to 1."""

import collections
import re
import unicodedata
from collections.abc import Sequence

_ARTICLES = {"a", "an", "the"}
# Chinese, Japanese and Thai put no spaces between words, so each of their characters counts as one.
_UNSPACED = re.compile(r"([\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff])")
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
    words = _UNSPACED.sub(r" \1 ", kept).split()
    return [word for word in words if word not in _ARTICLES] or words or text.split()


def exact_match(prediction: str, references: Sequence[str]) -> float:
    return float(any(answer_tokens(prediction) == answer_tokens(reference) for reference in references))


def token_f1(prediction: str, references: Sequence[str]) -> float:
    predicted = collections.Counter(answer_tokens(prediction))
    expected = [collections.Counter(answer_tokens(reference)) for reference in references]
    return max(2 * (predicted & words).total() / max(predicted.total() + words.total(), 1) for words in expected)
