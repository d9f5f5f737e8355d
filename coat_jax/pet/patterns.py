"""Patterns as they are written: `It was {mask}. {review}`, with `||` before a second segment."""

import dataclasses
import string

MASK = "mask"
SEGMENT_BREAK = "||"
NO_END_PUNCTUATION = "no_end_punctuation"


@dataclasses.dataclass(frozen=True)
class Piece:
    """What is tokenised on its own: the mask, the name of one of a row's texts, or fixed words."""

    text: str
    is_field: bool = False
    no_end_punctuation: bool = False

    @property
    def is_mask(self) -> bool:
        return self.is_field and self.text == MASK

    @property
    def is_text(self) -> bool:
        return self.is_field and self.text != MASK


def _pieces(segment: str) -> tuple[Piece, ...]:
    pieces = []
    words = ""
    for literal, name, option, conversion in string.Formatter().parse(segment):
        words += literal
        if name is None:
            continue
        if not name.strip() or conversion or option not in ("", NO_END_PUNCTUATION):
            raise ValueError(f"write a text as {{name}} or {{name:{NO_END_PUNCTUATION}}}")
        pieces += [Piece(words.strip()), Piece(name.strip(), True, bool(option))]
        words = ""
    return tuple(piece for piece in [*pieces, Piece(words.strip())] if piece.text)


def parse_pattern(pattern: str) -> tuple[tuple[Piece, ...], ...]:
    """The pieces of its one or two segments. A `ValueError` says what is wrong.

    >>> [[piece.text for piece in segment] for segment in parse_pattern('"{a}"? || {mask}, "{b}"')]
    [['"', 'a', '"?'], ['mask', ', "', 'b', '"']]
    """
    try:
        segments = tuple(map(_pieces, pattern.split(SEGMENT_BREAK)))
    except ValueError as error:
        raise ValueError(f"the pattern {pattern!r} has a broken placeholder: {error}") from error
    pieces = [piece for segment in segments for piece in segment]
    if len(segments) > 2 or not all(segments):
        raise ValueError(f"the pattern {pattern!r} may have one {SEGMENT_BREAK}, with something on each side")
    if (masks := sum(piece.is_mask for piece in pieces)) != 1:
        raise ValueError(f"the pattern {pattern!r} needs {{mask}} once, however long the words are, not {masks} times")
    if not any(piece.is_text for piece in pieces):
        raise ValueError(f"the pattern {pattern!r} holds none of the row's text; name a column, as in {{text}}")
    return segments


def text_names(pattern: str) -> list[str]:
    return [piece.text for segment in parse_pattern(pattern) for piece in segment if piece.is_text]
