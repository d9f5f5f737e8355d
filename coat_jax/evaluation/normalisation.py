"""The tokens by which an answer is compared with a reference.

Case, articles and the punctuation of a sentence go. Whatever is part of a number or a name stays.
"""

import functools
import unicodedata

import regex

from coat_jax.evaluation import numerals
from coat_jax.evaluation.numerals import NUMERAL
from coat_jax.text.words import UNSPACED

_SAME_MARKS = {"-": "‐‒–—―−➖", "/": "⁄∕", "'": "’ʼ`´", "#": "♯", ".": "\u066b", ",": "\u066c", "%": "\u066a"}
_MARKS = str.maketrans({other: mark for mark, others in _SAME_MARKS.items() for other in others})
# NFKC would make 102 of 10², and 11/2 of 1½. It may make km2 of km², which is often written so.
_RAISED = regex.compile(r"(?<!(?<!\p{L})(?:[kcdm]?m|ft|in|mi))[⁺⁻]?[⁰¹²³⁴-⁹]++(?!⁄)")
_AFTER_DIGITS = regex.compile(r"(?<=\d)(?=[\p{No}--[⁰¹²³⁴-⁹]]|[⁰¹²³⁴-⁹]+⁄)", regex.VERSION1)
_CURRENCY = regex.compile(r"\p{Sc}(?= ?[-+.]?\d)|(?<=\d ?)\p{Sc}")
_UNIT = r"(?:[ap]\.?m|[kmc]m|[km]?g|ml|lbs?|oz|ft|mph|[kmgt]b|[kmg]?hz)(?!\w)"
_REWRITTEN = [
    (regex.compile(pattern), replacement)
    for pattern, replacement in (
        (r"(?<=\d) ?(?:per ?cent|pct)\b", "%"),
        (rf"(?<=(?<![\p{{L}}\d])\d+)(?={_UNIT})", " "),
        (r"(?<=\d%?) ([-:/×x*^+÷]) (?=[-.]?\d)", r"\1"),
        (r"(?<=(?<!\w)0*[1-9]\d*)[x*](?=\d)", "×"),
        (r"<=", "≤"),
        (r">=", "≥"),
        (r"\+/?-(?= ?\d)", "±"),
    )
]
_TOKEN = regex.compile(
    rf"""
    (?P<number>
        (?:[<>≤≥≈~±√\p{{Sc}}]\ ?)?  (?:(?<![\w)%])[-+])?  {NUMERAL}
        (?:%?[-:/×^+÷][-+]?{NUMERAL})*      # A range, a score, a time or a date is one token.
        (?:\ ?[%‰‱]|\p{{Sc}}|\+(?!\w))?
    )
    (?P<ending>\p{{L}}[\p{{L}}\p{{M}}\d]*)?  # 5th, 1990s
    |
    (?P<start>(?<![\w.)])(?:\.|-(?=\p{{L}}(?!\w))))?  # .NET, -x
    (?P<word>[\p{{L}}\p{{M}}](?:(?:[-.'_/·&@$׳״]|\^-?|(?<=\d)[,:](?=\d))?[\p{{L}}\p{{M}}\d])*+)
    (?P<end>
        \+\++ | [+\#♭](?!\p{{L}})            # C++, C#
        | (?<=(?<![-\w*])\p{{L}}{{1,2}})[-*](?![-\w*])  # A-, A*
    )?
    |
    -?∞ | [\p{{S}}\p{{N}}′%]
    """,
    regex.VERBOSE,
)
_INNER_PUNCTUATION = regex.compile(r"(?<![\d^])[-.'_/·׳״]|[-.'_/·׳״](?!\d)")
# The minutes of 10:05 keep their zero.
_NUMERALS = regex.compile(rf"(?<=:)\d\d(?![\d.,])(*SKIP)(*FAIL)|{NUMERAL}")
_IDLE_SIGN = regex.compile(r"^\+|^-(?=0$)")

_VERSION = regex.compile(
    r"(?:\b(?!(?:About|Around|Nearly|Only|Over|Under|USD|EUR|GBP|CHF)\b)\p{L}*\p{Lu}\p{L}*|version|release|section|§)"
    r" \d+\.\d+(?!\d|%| percent)"
)
_DOT_BEFORE_THREE = regex.compile(r"(?<![\d.,])[1-9]\d{0,2}\.(\d{3})(?![.,]?\d)")
_LETTER_A = regex.compile(r"[\w,] A\b|\bA(?:[,)]| and | or | m(?:aj|in)or\b)")


def _plain(text: str) -> str:
    """In lower case, with one form of each character and digit, and without those that can't be seen."""
    text = regex.sub(r"\p{Cf}", "", text).translate(_MARKS)
    text = _RAISED.sub(r"^\g<0>", _AFTER_DIGITS.sub(" ", text))
    text = unicodedata.normalize("NFKC", text).casefold().translate(_MARKS)
    return " ".join(regex.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text).split())


def _spelt(token: "regex.Match[str]", keep_zeros: bool) -> str:
    if token["number"]:
        number = _NUMERALS.sub(lambda one: numerals.spelling(one[0], keep_zeros), token["number"].replace(" ", ""))
        return _IDLE_SIGN.sub("", number) + (token["ending"] or "")
    if token["word"]:
        return (token["start"] or "") + _INNER_PUNCTUATION.sub("", token["word"]) + (token["end"] or "")
    return token[0]


@functools.lru_cache(2**14)
def _tokens(text: str, keep_currency: bool, keep_zeros: bool, keep_a: bool) -> tuple[str, ...]:
    plain = _plain(text)
    spaced = UNSPACED.sub(r" \1 ", plain if keep_currency else _CURRENCY.sub("", plain))
    spaced = " ".join(spaced.split())
    for pattern, replacement in _REWRITTEN:
        spaced = pattern.sub(replacement, spaced)
    tokens = " ".join(_spelt(token, keep_zeros) for token in _TOKEN.finditer(numerals.joined(spaced))).split()
    if not tokens:
        return tuple(plain.split())
    articles = ("an", "the") if keep_a else ("a", "an", "the")
    # An article has something after it, which the A of "Plan A" hasn't.
    return (*(token for token in tokens[:-1] if token not in articles), tokens[-1])


def _zeros_count(texts: str) -> bool:
    """Whether a point may be a version's, as in Python 3.10, or part thousands, as in German."""
    groups = _DOT_BEFORE_THREE.findall(texts)
    return bool(_VERSION.search(texts) or "000" in groups or (groups and regex.search(r"\d,\d", texts)))


def paired_tokens(prediction: str, reference: str) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """The tokens of each. What one text shows to be significant is kept in both.

    >>> paired_tokens("The Řeka, $1,500.50", "C# 2 - 1")
    (('řeka', '1500.5'), ('c#', '2-1'))
    >>> paired_tokens("$5", "€5")
    (('$5',), ('€5',))
    """
    both = f"{prediction}\n{reference}"
    ours, theirs = (set(_CURRENCY.findall(unicodedata.normalize("NFKC", text))) for text in (prediction, reference))
    kept = bool(ours and theirs and ours != theirs), _zeros_count(both), bool(_LETTER_A.search(both))
    return _tokens(prediction, *kept), _tokens(reference, *kept)
