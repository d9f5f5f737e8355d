"""The types of what steps pass along, the kinds of fact, and random draws that are the same on every Python version.

Until a row is put into words, every atom is an integer: a name is a position among the scene's names, a date is a day
number. A list is a Python list, without repeats if it holds names.
"""

import enum
import random
from collections.abc import Iterable, Sequence
from typing import NamedTuple, TypeVar

T = TypeVar("T")


class Type(enum.IntEnum):
    """Integers, because a plain enum is several times slower to hash."""

    NAME = enum.auto()
    NAMES = enum.auto()
    NUMBER = enum.auto()
    NUMBERS = enum.auto()
    GROUPS = enum.auto()  # A list of numbers for each of some names.
    DATE = enum.auto()
    DATES = enum.auto()
    LABEL = enum.auto()
    LABELS = enum.auto()
    TRUTH = enum.auto()
    # Only a last step gives these two.
    VERDICT = enum.auto()  # Yes or no, about other truths.
    OPTION = enum.auto()  # The position of one of the step's inputs.
    # Only constants have these.
    PLACE = enum.auto()
    ORDINAL = enum.auto()
    CARDINAL = enum.auto()
    ABOVE = enum.auto()  # True for "above", false for "below".
    AFTER = enum.auto()


LISTS = frozenset({Type.NAMES, Type.NUMBERS, Type.GROUPS, Type.DATES, Type.LABELS})


class Role(NamedTuple):
    """A kind of fact. A program uses at most `most` relations of it, so a theme must offer that many."""

    subject: Type
    value: Type
    several: bool
    most: int


ROLES = {
    "member": Role(Type.PLACE, Type.NAME, True, 1),  # player from Boston -> Adam
    "circle": Role(Type.NAME, Type.NAME, True, 3),  # guest of Adam -> Eric
    "link": Role(Type.NAME, Type.NAME, False, 5),  # mentor of Adam -> Eric; no two names share one
    "amount": Role(Type.NAME, Type.NUMBER, False, 4),  # rating of Adam -> 41
    "series": Role(Type.NAME, Type.NUMBER, True, 2),  # score of Adam -> 17
    "date": Role(Type.NAME, Type.DATE, False, 2),  # debut of Adam -> 3 May 1999
    "event": Role(Type.NAME, Type.DATE, True, 2),  # game of Adam -> 3 May 1999
    "label": Role(Type.NAME, Type.LABEL, False, 2),  # sport of Adam -> golf
    "trait": Role(Type.NAME, Type.TRUTH, False, 5),  # Adam is tall -> yes
    "mark": Role(Type.NUMBER, Type.TRUTH, False, 2),  # number 17 is confirmed -> yes
    "rate": Role(Type.NUMBER, Type.NUMBER, False, 2),  # reward for 17 -> 60
    "keeper": Role(Type.NUMBER, Type.NAME, False, 2),  # judge for 17 -> Eric
    "host": Role(Type.DATE, Type.NAME, False, 2),  # host on 3 May 1999 -> Eric
}


class UnfitFacts(Exception):
    """The facts leave the answer empty or open to two readings, or leave a step nothing to do. Others are drawn."""


class Draws:
    """Built on `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, key: str) -> None:
        self.uniform = random.Random(key).random

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self.uniform() * (high - low + 1))

    def choice(self, items: Sequence[T]) -> T:
        return items[int(self.uniform() * len(items))]

    def sample(self, items: Iterable[T], count: int) -> list[T]:
        """Draws without replacement. Gives all the items if there are too few."""
        left, uniform = list(items), self.uniform
        return [left.pop(int(uniform() * size)) for size in range(len(left), max(0, len(left) - count), -1)]

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))
