"""Turns rows into token ids: cloze questions for a pattern model, and plain text for a classifier."""

import dataclasses
import functools
import string

import numpy as np

from coat_jax.errors import CoatError
from coat_jax.models.cloze import Query
from coat_jax.pet.rows import Row
from coat_jax.pet.task import Pair, Piece, Task, parse_pattern
from coat_jax.text.tokenizer import NO_TOKEN, ClozeTokenizer, Ids


def _shorten(segments: list[list[list[int]]], excess: int) -> None:
    """Drops tokens one by one from the end of the segment with more text; a tie goes to the second."""
    for _ in range(excess):
        longest = max(reversed(segments), key=lambda texts: sum(map(len, texts)))
        next(text for text in reversed(longest) if text).pop()


@dataclasses.dataclass(frozen=True, eq=False)
class Cloze:
    """A pattern and a verbalizer in a model's tokens. Making one checks that the model can use them.

    With `one_mask`, all the tokens of a label's words are read at the same mask, so their order doesn't count.
    """

    task: Task
    pair: Pair
    tokenizer: ClozeTokenizer
    max_length: int
    one_mask: bool = False

    def __post_init__(self) -> None:
        spoken: dict[Ids, str] = {}
        for name, words, tokens in zip(self.task.label_names, self.pair.words, self.word_ids, strict=True):
            for word, ids in zip(words, tokens, strict=True):
                if not ids or self.tokenizer.unknown in ids:
                    raise CoatError(f"The model's vocabulary can't spell {word!r}, for {name}. Choose another word.")
                if (first := spoken.setdefault(tuple(sorted(ids)) if self.one_mask else ids, name)) != name:
                    raise CoatError(f"{first} and {name} both have the tokens of {word!r}. Choose another word.")
            if len(words) > 1 and self.several_tokens:
                raise CoatError(
                    f"{name} has several words ({', '.join(words)}), which works only when every word of the "
                    "verbalizer is one token. Keep one word a label, or choose shorter words."
                )
        if (
            fixed := len(self.encode(Row("", ("",) * len(self.task.text_fields)), cut=False).tokens)
        ) >= self.max_length:
            raise CoatError(
                f"The pattern {self.pair.pattern!r} takes {fixed} tokens, so max_length {self.max_length} leaves no "
                "room for the text. Raise it."
            )

    @functools.cached_property
    def word_ids(self) -> tuple[tuple[Ids, ...], ...]:
        """For each label, the tokens of each of its words."""
        return tuple(tuple(map(self.tokenizer.piece, words)) for words in self.pair.words)

    @functools.cached_property
    def longest_word(self) -> int:
        """In masks."""
        return 1 if self.one_mask else max(len(ids) for words in self.word_ids for ids in words)

    @property
    def several_tokens(self) -> bool:
        return self.longest_word > 1

    @functools.cached_property
    def label_tokens_CK(self) -> np.ndarray:
        """A row of ids for each label, padded with `NO_TOKEN`: the tokens of all its words."""
        rows = [sum(words, ()) for words in self.word_ids]
        return np.array([[*row, *[NO_TOKEN] * (max(map(len, rows)) - len(row))] for row in rows], np.int32)

    @functools.cached_property
    def _segments(self) -> tuple[tuple[Piece, ...], ...]:
        return parse_pattern(self.pair.pattern)

    def _piece_ids(self, piece: Piece, row: Row) -> list[int]:
        if piece.is_mask:
            # One sentinel stands for a span of any length.
            return [self.tokenizer.mask] * (1 if self.tokenizer.sentinels else self.longest_word)
        text = row.texts[list(self.task.text_fields).index(piece.text)] if piece.is_text else piece.text
        return list(self.tokenizer.piece(text.rstrip(string.punctuation) if piece.no_end_punctuation else text))

    def encode(self, row: Row, *, cut: bool = True) -> Query:
        """The row in the pattern, with the masks as slots. Only the row's own text is ever cut."""
        tokenizer = self.tokenizer
        segments = [[(piece, self._piece_ids(piece, row)) for piece in segment] for segment in self._segments]

        def joined() -> Ids:
            first, *second = ([i for _, ids in segment for i in ids] for segment in segments)
            return (
                *tokenizer.start,
                *first,
                *((*tokenizer.between, *second[0]) if second else ()),
                *tokenizer.prompt_end,
            )

        tokens = joined()
        if cut and (excess := len(tokens) - self.max_length) > 0:
            _shorten([[ids for piece, ids in segment if piece.is_text] for segment in segments], excess)
            tokens = joined()
        return Query(tokens, tuple(position for position, i in enumerate(tokens) if i == tokenizer.mask))


def encode_plain(row: Row, tokenizer: ClozeTokenizer, max_length: int) -> Ids:
    """One text, or the first and the rest as a pair, cut longest-first as Transformers' tokenizers do."""
    first, second = tokenizer.encode(row.texts[0]), tokenizer.encode(" ".join(filter(None, row.texts[1:])))
    between = tokenizer.pair_between if second else ()
    room = max_length - len(tokenizer.start + between + tokenizer.prompt_end)
    shorter = min(len(first), len(second), room // 2)
    kept = (room - shorter, shorter) if len(first) > len(second) else (shorter, room - shorter)
    return (*tokenizer.start, *first[: kept[0]], *between, *second[: kept[1]], *tokenizer.prompt_end)
