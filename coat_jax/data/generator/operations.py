"""What the primitives compute. Each refuses input on which a question would have no answer, or two."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from coat_jax.data.generator.values import UnfitFacts

Items = Sequence[int]
Column = Mapping[int, int]
Best = Callable[..., int]
"""`max` or `min`."""


def look_up(subject: int, table: Mapping[int, Any]) -> Any:
    return table[subject]


def look_up_each(subjects: Items, table: Mapping[int, Any]) -> list[Any]:
    return [table[subject] for subject in subjects]


def look_up_distinct(subjects: Items, table: Column) -> list[int]:
    return list({table[subject]: None for subject in subjects})


def gather(subjects: Items, table: Mapping[int, Items]) -> list[int]:
    return list({value: None for subject in subjects for value in table[subject]})


def keep(items: Items, holds: Mapping[int, bool]) -> list[int]:
    return [item for item in items if holds[item]]


def keep_related(items: Items, subject: int, table: Mapping[int, Items]) -> list[int]:
    return intersection(items, table[subject])


def only(narrow: Callable[..., Items], *inputs: Any) -> int:
    items = narrow(*inputs)
    if len(items) != 1:
        raise UnfitFacts("the question speaks of exactly one")
    return items[0]


def union(*parts: Items | int) -> list[int]:
    return list({item: None for part in parts for item in ([part] if isinstance(part, int) else part)})


def intersection(items: Items, others: Items) -> list[int]:
    return [item for item in items if item in others]


def without(items: Items, others: Items | int) -> list[int]:
    unwanted = [others] if isinstance(others, int) else others
    return [item for item in items if item not in unwanted]


def add(*numbers: int) -> int:
    return sum(numbers)


def difference(first: int, second: int) -> int:
    return abs(first - second)


def ratio(dividend: int, divisor: int) -> int:
    """To the nearest whole number, halves up.

    >>> ratio(7, 2), ratio(7, 3)
    (4, 2)
    """
    if divisor == 0:
        raise UnfitFacts("a division by zero")
    return (2 * dividend + divisor) // (2 * divisor)


def mean(numbers: Items) -> int:
    return ratio(sum(numbers), len(numbers))


def ranked(descending: bool, values: Items, rank: int = 1) -> int:
    if len(values) < rank or (rank > 1 and len(set(values)) < len(values)):
        raise UnfitFacts("too few values to rank, or a tie")
    return sorted(values, reverse=descending)[rank - 1]


def lowest_few(values: Items, count: int) -> list[int]:
    limit = ranked(False, values, count)
    return [value for value in values if value <= limit]


def position_of(best: Best, *values: int) -> int:
    if not values or values.count(winner := best(values)) > 1:
        raise UnfitFacts("no winner, or a tie")
    return values.index(winner)


def owner_of(best: Best, first: int, second: int, owners: Items) -> int:
    return owners[position_of(best, first, second)]


def compare(first: int, second: int, above: bool) -> bool:
    return first > second if above else first < second


def where_best(best: Best, items: Items, column: Column) -> int:
    return items[position_of(best, *[column[item] for item in items])]


def where_compared(items: Items, column: Column, limit: int, above: bool) -> list[int]:
    return [item for item in items if (column[item] > limit if above else column[item] < limit)]


def where_between(items: Items, column: Column, low: int, high: int) -> list[int]:
    return [item for item in items if low < column[item] < high]


def where_equal(items: Items, column: Column, value: int) -> list[int]:
    return [item for item in items if column[item] == value]


def for_each(aggregate: Callable[[Items], int], items: Items, groups: Mapping[int, Items]) -> list[int]:
    return [aggregate(groups[item]) for item in items]
