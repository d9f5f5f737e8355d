"""Tells when two texts are one, so that no row is trained on or shown beside its own copy and then scored."""

import hashlib
import unicodedata

import regex

# Accents, apostrophes, and characters that print as nothing, such as a soft hyphen.
_SILENT = regex.compile(r"[\u0300-\u036f'`‘’\p{Cf}]")
# A mark between digits is part of a number, and a dash that isn't between letters may be a minus.
_SEPARATORS = regex.compile(r"""[!?¿¡;"“”„«»。、]|[.,:](?!\d)|(?<=\p{L})[.,:]|(?<=\p{L} ?)-+(?= ?\p{L})""")
_DASHES = regex.compile(r"[\p{Pd}−]")
_SYMBOLS = regex.compile(r"[^\w\s]")


def text_hash(text: str) -> int:
    """64 bits that are the same in every process, and ignore differences in spacing."""
    return int.from_bytes(hashlib.blake2b(" ".join(text.split()).encode(), digest_size=8).digest())


def copy_key(text: str) -> int:
    """The same for texts that differ only in case, width, accents, spacing or a sentence's punctuation.

    >>> copy_key("Where's the café?") == copy_key("WHERES  THE CAFE"), copy_key("2 + 1.5") == copy_key("2 - 15")
    (True, False)
    """
    plain = text.casefold()
    if not text.isascii():
        plain = _DASHES.sub("-", unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold()))
    plain = _SYMBOLS.sub(r" \g<0> ", _SEPARATORS.sub(" ", " ".join(_SILENT.sub("", plain).split())))
    return text_hash(plain.strip() or text)
