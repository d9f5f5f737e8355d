"""Whether a model reads a text well, told from how many tokens its vocabulary needs to spell the words."""

import math
from collections.abc import Sequence

import regex

from coat_jax.text.tokenizer import Tokenizer
from coat_jax.text.words import UNSPACED, words

# In an English model's vocabulary, English costs under 1, French about 1.3 and most languages more.
_ENGLISH_COST = 1.1
# A multilingual model spells its languages at up to 1.2.
_READABLE_COST = 1.25
_LETTERS = regex.compile(r"[\p{L}\p{M}]+")
_TEXTS_READ, _BYTES_A_TOKEN, _COMMON_SHARE = 300, 6, 0.3


def _sample(texts: Sequence[str]) -> str:
    return " ".join(text[:1000] for text in texts[:: math.ceil(len(texts) / _TEXTS_READ) or 1])


def is_plain_english(texts: Sequence[str]) -> bool:
    """Whether so many words are English's commonest that no vocabulary need be asked.

    >>> is_plain_english(["Where is my order?"]), is_plain_english(["Wo ist mein Paket? Es war so spät."])
    (True, False)
    """
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    found = words(_sample(texts))
    return sum(word in ENGLISH_STOP_WORDS for word in found) >= _COMMON_SHARE * len(found)


def spelling_cost(tokenizer: Tokenizer, texts: Sequence[str]) -> float:
    """Tokens for every six bytes of a word, or for each character of a script without spaces. Unknown words cost 3."""
    tokens = units = 0
    for word in _LETTERS.findall(_sample(texts).lower()):
        ids, size = tokenizer.encode(f" {word}"), math.ceil(len(word.encode()) / _BYTES_A_TOKEN)
        size = max(size, len(UNSPACED.findall(word)))
        tokens, units = tokens + (3 * size if tokenizer.count_unknown(ids) else len(ids)), units + size
    return tokens / max(units, 1)


def is_english_to(tokenizer: Tokenizer, texts: Sequence[str]) -> bool:
    """For an English model's tokenizer, which may know a few hundred Chinese characters without reading them."""
    letters = "".join(_LETTERS.findall(_sample(texts)))
    is_latin = sum(map(str.isascii, letters)) >= 0.8 * len(letters)
    return is_latin and spelling_cost(tokenizer, texts) <= _ENGLISH_COST


def reads_well(tokenizer: Tokenizer, texts: Sequence[str]) -> bool:
    return is_plain_english(texts) or spelling_cost(tokenizer, texts) <= _READABLE_COST
