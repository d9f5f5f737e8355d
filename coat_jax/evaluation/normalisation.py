"""The tokens by which an answer is compared with a reference.

Case, articles and the punctuation of a sentence go. Whatever is part of a number or a name stays.
"""

import functools
import math
import unicodedata
from decimal import Decimal

import regex

from coat_jax.text.words import UNSPACED

NUMERAL = r"(?:\d+(?:[.,'_]\d+)*|(?<![\w.])\.\d+)(?:e[-+]?\d{1,3}(?!\w))?"

# The first that fits counts, so 1,500 has thousands and 1,50 has decimals.
_LAYOUTS = [
    regex.compile(pattern)
    for pattern in (
        r"(?P<whole>\d*)(?:\.(?P<decimals>\d+))?",
        r"(?P<whole>[1-9]\d{0,2}(?:,\d{3})+|[1-9]\d?(?:,\d\d)+,\d{3})(?:\.(?P<decimals>\d+))?",
        r"(?P<whole>[1-9]\d{0,2}(?:['_]\d{3})+)(?:[.,](?P<decimals>\d+))?",
        r"(?P<whole>[1-9]\d{0,2}(?:\.\d{3})+|\d+)(?:,(?P<decimals>\d+))?",
    )
]
_SPACED_THOUSANDS = regex.compile(r"(?<![\w.,:/])[1-9]\d{0,2}(?: \d{3})+(?![\d/])")
_POWER_OF_TEN = regex.compile(r"(?:(?<=\d)(?P<times> ?[×x*·] ?)|(?<![\w.,^]))10\^(?P<power>[-+]?\d{1,3})(?!\w|[.,^]\d)")
_FRACTION = regex.compile(
    r"(?<![\w.,/^]|\d-|\d / )(?:(?P<whole>\d{1,9}) )?(?P<above>[1-9]\d?)/(?P<below>[1-9]\d?)(?![\w/]|[-.,]\d)"
)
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


def _as_exponent(power: "regex.Match[str]") -> str:
    return f"{'' if power['times'] else '1'}e{power['power']}"


def _as_decimal(fraction: "regex.Match[str]") -> str:
    """Any but a proper fraction in its lowest terms is likelier a date or a mark, as 9/11 and 5/10 are."""
    above, below = int(fraction["above"]), int(fraction["below"])
    if above >= below or math.gcd(above, below) > 1 or 10**6 % below:
        return fraction[0]
    return str(int(fraction["whole"] or 0) + Decimal(above) / below)


def joined(text: str) -> str:
    """The text with each number that is written in several parts as one `NUMERAL`.

    >>> joined("12 000, 1 1/2, 3 x 10^8")
    '12000, 1.5, 3e8'
    """
    text = _SPACED_THOUSANDS.sub(lambda number: number[0].replace(" ", ""), text)
    return _FRACTION.sub(_as_decimal, _POWER_OF_TEN.sub(_as_exponent, text))


def spelling(numeral: str, keep_zeros: bool = False) -> str:
    """A `NUMERAL` in plain digits with a decimal point. With `keep_zeros`, 3.10 stays apart from 3.1.

    A list is parted by spaces. A code or a version stays as it is.

    >>> [spelling(one) for one in ("1,000", "1.000,50", ".5", "2e-3", "05", "007", "1.2.3", "1,2,3")]
    ['1000', '1000.5', '0.5', '0.002', '5', '007', '1.2.3', '1 2 3']
    """
    digits, _, power = numeral.partition("e")
    layout = next(filter(None, (one.fullmatch(digits) for one in _LAYOUTS)), None)
    if layout is None and "," in numeral:
        return " ".join(spelling(item, keep_zeros) for item in numeral.split(","))
    if layout is None or regex.fullmatch(r"0\d{2,}", numeral):
        return numeral
    whole, decimals = regex.sub(r"\D", "", layout["whole"]), layout["decimals"] or ""
    plain = format(Decimal(f"0{whole}.{decimals}e{power or 0}"), "f")
    return plain.rstrip("0").rstrip(".") if "." in plain and not keep_zeros else plain


def _plain(text: str) -> str:
    """In lower case, with one form of each character and digit, and without those that can't be seen."""
    text = regex.sub(r"\p{Cf}", "", text).translate(_MARKS)
    text = _RAISED.sub(r"^\g<0>", _AFTER_DIGITS.sub(" ", text))
    text = unicodedata.normalize("NFKC", text).casefold().translate(_MARKS)
    return " ".join(regex.sub(r"\d", lambda digit: str(unicodedata.decimal(digit[0], digit[0])), text).split())


def _spelt(token: "regex.Match[str]", keep_zeros: bool) -> str:
    if token["number"]:
        number = _NUMERALS.sub(lambda one: spelling(one[0], keep_zeros), token["number"].replace(" ", ""))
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
    tokens = " ".join(_spelt(token, keep_zeros) for token in _TOKEN.finditer(joined(spaced))).split()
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
