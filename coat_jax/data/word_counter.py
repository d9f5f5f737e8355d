"""Lengths without a model."""

import regex

from coat_jax.data.concepts import UNSPACED
from coat_jax.text.tokenizer import Tokenizer, on_one_line

_PIECE = regex.compile(rf"{UNSPACED}|(?:(?!{UNSPACED})\w)+|\S")


class WordCounter(Tokenizer):
    """Counts a token for each word, punctuation mark or character of an unspaced script. The ids mean nothing.

    >>> len(WordCounter().encode("Who won? 黑豹"))
    5
    """

    def __init__(self) -> None:
        self.fingerprint = "words"
        # As with most models, one more token ends a prompt and a target.
        self.prompt_end = self.target_end = (1,)

    def encode(self, text: str) -> list[int]:
        return [0] * len(_PIECE.findall(text))

    def target_text(self, text: str) -> str:
        """As for a decoder-only model, which is what other trainers train."""
        return f" {on_one_line(text)}\n"
