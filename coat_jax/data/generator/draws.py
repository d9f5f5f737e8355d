"""Random draws that are the same on every Python version."""

import random
from collections.abc import Iterable, Sequence
from typing import TypeVar

T = TypeVar("T")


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
