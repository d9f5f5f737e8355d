"""A text's words, in any script."""

import re
import unicodedata

import regex

# These scripts put no spaces between words, so each of their characters counts as one.
UNSPACED = regex.compile(r"([\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}])")

_WORD = regex.compile(r"[\p{L}\p{M}\p{N}]+")


def words(text: str) -> list[str]:
    """The runs of letters and digits, without case. On ASCII they are ROUGE's usual tokens, which drop all else."""
    spaced = UNSPACED.sub(r" \1 ", unicodedata.normalize("NFKC", text).casefold())
    return _WORD.findall(spaced) or text.split()


def spoken(name: str) -> str:
    """
    >>> [spoken(name) for name in ("card_arrival", "Sci/Tech", "PlayMusic", "NOT-SPAM")]
    ['card arrival', 'Sci Tech', 'Play Music', 'not spam']
    """
    parts = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
    return " ".join(part.lower() if part.isupper() and len(part) > 1 else part for part in parts)
