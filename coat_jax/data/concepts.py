"""What a `concept` setting can say, and the rules that read a concept off a single row.

The words that tell an answer's type are English, German, Dutch, French, Spanish and Chinese.
"""

import dataclasses
import functools
import logging
from collections.abc import Callable, Sequence
from typing import Any

import regex

from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

VERSION = 1
"""Part of the cache's key. Raise it when a rule comes to group the same rows differently."""

FIELD, TAGS, FIRST_WORD, REGEX, ANSWER_TYPE = "field", "tags", "first-word", "regex", "answer-type"
LABEL_MAPPING = "label-mapping"
PYTHON, CLUSTERS = COMPUTED = ("python", "clusters")
NO_MATCH = "(no match)"

UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}\p{Tibetan}]"
"""A character of a script that puts no spaces between words."""

_EXAMPLES = {FIELD: "topic", TAGS: "topics", REGEX: r"^\w+ \w+", PYTHON: "my_concepts.py:concept_of"}
_UNSPACED = regex.compile(UNSPACED)
# Chinese, Japanese and Thai. Where one word starts another, the longer comes first.
_QUESTION_WORDS = regex.compile(
    "什么时候|什麼時候|为什么|為什麼|为何|為何|什么|什麼|多少|多久|多[长長大远遠高]|哪一?年|哪[里裡儿]|哪|谁|誰|何时|何時|"
    "如何|怎[么麼样樣]|是否|[吗嗎]|[几幾](?![乎何])|いつ|どこ|なぜ|いく[つら]|どの|どれ|どう|(?<![任几幾])何|"
    "อะไร|ใคร|ที่ไหน|เมื่อ(?:ไร|ไหร่|ใด)|ทำไม|อย่างไร|เท่า(?:ไร|ไหร่|ใด)|กี่|ไหน|ใด"
)
_MATCH_SECONDS = 5


def _pattern(text: str) -> "regex.Pattern[str]":
    return regex.compile(text, regex.IGNORECASE | regex.VERBOSE)


_YES_NO = _pattern("yes|no|true|false|ja|nein|nee|oui|non|sí|是的?|不是|否")
_MONTH = """(?: january|february|march|april|may|june|july|august|september|october|november|december
    | jan|feb|mar|apr|jun|jul|aug|sept?|oct|nov|dec | januari?|februari?|märz|maart|mai|mei|juni|juli|augustus|oktober
    | dezember | janvier|février|mars|avril|juin|juillet|août|septembre|octobre|novembre|décembre
    | enero|febrero|marzo|abril|mayo|junio|julio|agosto|septiembre|octubre|noviembre|diciembre )"""
_YEAR = r"(?:1\d{3}|20\d\d)"
_DATE = _pattern(
    rf"""\b{_MONTH}\b\.?,?\s(?:de\s|of\s)?\d | \d(?:\.|st|nd|rd|th|er)?\s(?:de\s|of\s)?{_MONTH}\b
    | ^(?:\p{{L}}+[\s-]){{0,3}}{_YEAR}(?:s|er(?:\sJahren?|n)?|\s?(?:-|–|/|to|and|bis|und)\s?\d{{2,4}})?$
    | \b\d{{4}}-\d\d-\d\d\b | \b\d\d?([./])\d\d?\1\d{{2,4}}\b | \d\s?(?:BCE?|AD|CE|[vn]\.\s?Chr)\b
    | \b(?:century|jahrhunderts?|eeuw|siècle|siglo)$ | \d{{4}}\s?年 | \d\s?(?:月|年代|世纪)"""
)
_NUMBER = _pattern(
    r"""^(?:(?:about|around|over|under|nearly|almost|approximately|(?:more|less)\sthan|etwa|rund|über|fast|mehr\sals)\s
          | 大?约\s?|超过\s?)?
    (?: [\p{Sc}+−~-]?\s?\d
      | (?:zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|twenty|thirty|forty|fifty|hundreds?
          |thousands?|millions?|eins|zwei|drei|vier|fünf|sechs|sieben|acht|neun|zehn|elf|zwölf|twee|drie|vijf|zes
          |deux|trois|quatre|cinq|dos|tres|cuatro|cinco)\b
      | [一二两三四五六七八九十百千万]+.?$ )"""
)
_NAME = regex.compile(
    r"""(?:(?:the|der|die|das)\s)? \p{Lu}\S* (?:\s(?:(?:of|the|and|de|la|van|von|der|den|und|&)\s)*\p{Lu}\S*)*
    | \p{Han}+(?:[·•]\p{Han}+)+""",
    regex.VERBOSE,
)
_HAN = regex.compile(r"\p{Han}")
_MOST_WORDS = {"date": 6, "number": 4, "name": 6}


def answer_type(answer: str) -> str:
    """
    >>> [answer_type(text) for text in ("No.", "3 May 1999", "about 40%", "Ludwig van Beethoven", "by boat")]
    ['yes/no', 'date', 'number', 'name', 'span']
    """
    words = answer.strip().rstrip(".!。").split()
    text = " ".join(words)
    if _YES_NO.fullmatch(text):
        return "yes/no"
    length = len(words) + len(_HAN.findall(text)) // 3
    tests = {"date": _DATE.search, "number": _NUMBER.match, "name": _NAME.fullmatch}
    return next((kind for kind, test in tests.items() if length <= _MOST_WORDS[kind] and test(text)), "span")


@dataclasses.dataclass(frozen=True)
class Rule:
    """A parsed `concept` setting. `count` and `model` belong to clusters."""

    kind: str
    argument: str = ""
    count: int | None = None
    model: str = ""

    @property
    def field(self) -> str | None:
        return self.argument if self.kind in (FIELD, TAGS) else None


def parse(setting: str | Callable[..., Any]) -> Rule:
    """Anything that isn't a rule is a field's name.

    >>> parse("topic").field, parse("clusters:12").count, parse("field:clusters").field
    ('topic', 12, 'clusters')
    """
    if callable(setting):
        return Rule(PYTHON)
    kind, colon, argument = setting.partition(":")
    if setting in (FIRST_WORD, ANSWER_TYPE, LABEL_MAPPING):
        return Rule(setting)
    if kind == CLUSTERS:
        count, _, model = argument.partition(":")
        if count and not (count.isdecimal() and int(count) >= 2):
            raise CoatError(f"The number of clusters must be 2 or more, as in clusters:20, not {count!r}.")
        return Rule(kind, count=int(count) if count else None, model=model)
    if not (colon and kind in _EXAMPLES):
        return Rule(FIELD, setting)
    if not argument:
        raise CoatError(f"The concept {setting} is incomplete. An example is {kind}:{_EXAMPLES[kind]}")
    if kind == REGEX:
        _compiled(argument)
    return Rule(kind, argument)


@functools.cache
def _compiled(pattern: str) -> "regex.Pattern[str]":
    try:
        return regex.compile(pattern, regex.IGNORECASE)
    except regex.error as error:
        raise CoatError(f"The concept's pattern {pattern} isn't a regular expression: {error}.") from error


def is_unspaced(text: str) -> bool:
    """Whether the text is in a script without spaces, and doesn't just quote a word of one."""
    if text.isascii() or not (count := len(_UNSPACED.findall(text))):
        return False
    return count > 2 * len(text.split()) or text.endswith(("？", "。")) or bool(_UNSPACED.match(text))


def first_word(text: str) -> str:
    """Without spaces, the first "word" would be the whole text. Its question word or first character stands in.

    >>> first_word("Who won?"), first_word("黑豹队的防守丢了多少分")
    ('who', '多少')
    """
    if not is_unspaced(text):
        return text.split()[0].lower()
    return str((_QUESTION_WORDS.search(text) or _UNSPACED.findall(text))[0])


class Labeller:
    """Gives the concepts of a file's rows, and afterwards reports the rows that its rule didn't suit."""

    def __init__(self, setting: str | None) -> None:
        """Without a setting, a row's concept field counts, or else its first word."""
        self.rule = parse(setting) if setting else Rule(FIELD)
        self._rows = self._unsuited = 0
        self._first_unsuited = ""

    def label(self, where: str, text: str, targets: Sequence[str], stated: Sequence[str]) -> list[str]:
        """`text` is the input without its context, and `stated` is what the concept's field holds."""
        self._rows += 1
        if self.rule.kind == TAGS:
            tags = [tag for cell in stated for part in regex.split(r"[,;|]", cell) if (tag := part.strip(" \t\n[]'\""))]
            if not tags:
                raise CoatError(f"{where}: {self.rule.field!r} holds no tag. Fill it in or remove the row.")
            return tags
        if self.rule.kind == LABEL_MAPPING:
            return list(targets)
        if self.rule.kind == ANSWER_TYPE:
            return [answer_type(target) for target in targets[:1]]
        if self.rule.kind == REGEX:
            return [self._match(where, text)]
        if not stated and is_unspaced(text):
            self._note(where)
        return list(stated) or [first_word(text)]

    def _note(self, where: str) -> None:
        self._first_unsuited, self._unsuited = self._first_unsuited or where, self._unsuited + 1

    def _match(self, where: str, text: str) -> str:
        try:
            match = _compiled(self.rule.argument).search(text, timeout=_MATCH_SECONDS)
        except TimeoutError as error:
            raise CoatError(f"{where}: the concept's pattern takes too long to match. Simplify it.") from error
        if match and (found := " ".join(filter(None, match.groups() or [match[0]])).strip()):
            return found.lower()
        self._note(where)
        return NO_MATCH

    def report(self) -> None:
        if not self._unsuited:
            return
        rows = f"{self._unsuited} of {self._rows} rows"
        if self.rule.kind != REGEX:
            logger.warning(
                "%s: this input has no spaces between words (%s), so its question word or else its first character "
                "stands in for its first word. Other concepts are regex:PATTERN, answer-type and clusters.",
                *(self._first_unsuited, rows),
            )
        elif self._unsuited == self._rows:
            raise CoatError(f"{self._first_unsuited}: the pattern {self.rule.argument} matches no input of the file.")
        else:
            logger.warning(
                "%s: no match for the pattern. %s form the concept %s.", self._first_unsuited, rows, NO_MATCH
            )
