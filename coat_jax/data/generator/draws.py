"""Random draws that are the same on every Python version."""

import random
from collections.abc import Sequence
from typing import TypeVar

T = TypeVar("T")


class Draws:
    """Built on `random()` alone, the one method whose sequence Python promises to keep."""

    def __init__(self, key: str) -> None:
        self._random = random.Random(key).random

    def integer(self, low: int, high: int) -> int:
        """Both ends are included."""
        return low + int(self._random() * (high - low + 1))

    def choice(self, items: Sequence[T]) -> T:
        return items[self.integer(0, len(items) - 1)]

    def sample(self, items: Sequence[T], count: int) -> list[T]:
        """Draws without replacement, and without copying `items`, which may be a long range."""
        moved: dict[int, int] = {}
        picks = []
        for position in range(count):
            other = self.integer(position, len(items) - 1)
            picks.append(items[moved.get(other, other)])
            moved[other] = moved.get(position, position)
        return picks

    def shuffled(self, items: Sequence[T]) -> list[T]:
        return self.sample(items, len(items))
