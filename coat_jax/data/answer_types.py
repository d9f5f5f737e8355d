"""Tells an answer's type from its spelling. The words are English, German, Dutch, French, Spanish and Chinese."""

import regex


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
