"""The values that facts state and programs pass along, and their types."""

import datetime
import enum
from collections.abc import Mapping
from typing import NamedTuple

Atom = str | int | bool | datetime.date
Values = tuple[Atom, ...]
Table = Mapping[str, Values]
"""One relation: what the facts state about each subject, in context order."""


class Kind(enum.Enum):
    """What an atom is. `ANY` is the type variable of a signature: the same kind wherever it stands."""

    NAME = enum.auto()
    NUMBER = enum.auto()
    DATE = enum.auto()
    TRUTH = enum.auto()
    COMPARISON = enum.auto()
    ANY = enum.auto()


class Shape(enum.Enum):
    ONE = enum.auto()
    MANY = enum.auto()
    TABLE = enum.auto()


class Type(NamedTuple):
    shape: Shape
    kind: Kind

    def __str__(self) -> str:
        return f"{self.shape.name} {self.kind.name}".lower()


class UnfitFacts(Exception):
    """The facts leave the answer empty or open to two readings, or leave a step nothing to do. Others are drawn."""


def require(condition: bool, reason: str) -> None:
    if not condition:
        raise UnfitFacts(reason)


def only(values: Values) -> Atom:
    require(len(values) == 1, "not exactly one value")
    return values[0]
