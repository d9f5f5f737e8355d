"""The reasoning steps, under TeaBReaC's names. A new one is a function and a line in `PRIMITIVES`.

Each refuses input on which it would be ambiguous or idle, so that a row's chain names work that the row really needs.
"""

import datetime
import operator
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

from coat_jax.data.generator.values import Atom, Kind, Shape, Table, Type, Values, only, require

Ordered = TypeVar("Ordered", int, datetime.date)

COMPARISONS: dict[str, Callable[[int, int], bool]] = {"greater": operator.gt, "less": operator.lt}


class Primitive(NamedTuple):
    function: Callable[..., Any]
    takes: tuple[Type, ...]
    gives: Type


def _select(table: Table, subject: str) -> Values:
    return table[subject]


def _lookup(table: Table, subject: str) -> Atom:
    return only(table[subject])


def _project(table: Table, subjects: Sequence[str]) -> list[Atom]:
    return [_lookup(table, subject) for subject in subjects]


def _keep(items: Sequence[Atom], marks: Iterable[object]) -> list[Atom]:
    kept = [item for item, mark in zip(items, marks, strict=True) if mark]
    require(0 < len(kept) < len(items), "a filter must keep something and drop something")
    return kept


def _filter(table: Table, subjects: Sequence[str]) -> list[Atom]:
    return _keep(subjects, _project(table, subjects))


def _without(items: Values, others: Values) -> list[Atom]:
    return _keep(items, (item not in others for item in items))


def _union(first: Values, second: Values) -> list[Atom]:
    return list(dict.fromkeys(first + second))


def _ranked(values: Sequence[Ordered], rank: int = 1, *, highest: bool) -> Ordered:
    require(len(values) > rank, "too few values to rank")
    require(len(set(values)) == len(values), "a tie")
    return sorted(values, reverse=highest)[rank - 1]


def _where_extreme(items: Values, keys: Sequence[Ordered], *, highest: bool) -> Atom:
    return items[keys.index(_ranked(keys, highest=highest))]


def _arg_extreme(first: str, first_key: Ordered, second: str, second_key: Ordered, *, highest: bool) -> Atom:
    return _where_extreme((first, second), (first_key, second_key), highest=highest)


def _arg_true(first: str, first_holds: bool, second: str, second_holds: bool) -> Atom:
    return _keep((first, second), (first_holds, second_holds))[0]


def _compare(first: int, comparison: str, second: int) -> bool:
    return COMPARISONS[comparison](first, second)


def _where_compared(items: Values, keys: Sequence[int], comparison: str, limit: int) -> list[Atom]:
    return _keep(items, (_compare(key, comparison, limit) for key in keys))


def _where_in_range(items: Values, keys: Sequence[int], low: int, high: int) -> list[Atom]:
    require(low not in keys and high not in keys, "a question does not say whether a range includes its ends")
    return _keep(items, (low < key < high for key in keys))


def _where_equal(items: Values, keys: Values, value: Atom) -> list[Atom]:
    return _keep(items, (key == value for key in keys))


def _sum(numbers: Sequence[int]) -> int:
    require(len(numbers) > 1, "nothing to add")
    return sum(numbers)


def _mean(numbers: Sequence[int]) -> int:
    mean, remainder = divmod(_sum(numbers), len(numbers))
    require(remainder == 0, "a question does not say how to round")
    return mean


def _excess(first: int, second: int) -> int:
    require(first > second, "the question takes the first to be the larger")
    return first - second


def _days_after(first: datetime.date, second: datetime.date) -> int:
    return _excess(first.toordinal(), second.toordinal())


NAME, NAMES = Type(Shape.ONE, Kind.NAME), Type(Shape.MANY, Kind.NAME)
NUMBER, NUMBERS = Type(Shape.ONE, Kind.NUMBER), Type(Shape.MANY, Kind.NUMBER)
DATE, DATES = Type(Shape.ONE, Kind.DATE), Type(Shape.MANY, Kind.DATE)
ITEM, ITEMS = Type(Shape.ONE, Kind.ANY), Type(Shape.MANY, Kind.ANY)
TRUTH, COMPARISON = Type(Shape.ONE, Kind.TRUTH), Type(Shape.ONE, Kind.COMPARISON)
RELATION, PREDICATE = Type(Shape.TABLE, Kind.ANY), Type(Shape.TABLE, Kind.TRUTH)

PRIMITIVES: dict[str, Primitive] = {
    "select": Primitive(_select, (RELATION, NAME), ITEMS),
    "project": Primitive(_project, (RELATION, NAMES), ITEMS),
    "filter": Primitive(_filter, (PREDICATE, NAMES), NAMES),
    "boolean": Primitive(_lookup, (PREDICATE, NAME), TRUTH),
    "count": Primitive(len, (ITEMS,), NUMBER),
    "union": Primitive(_union, (ITEMS, ITEMS), ITEMS),
    "list_subtraction": Primitive(_without, (ITEMS, ITEMS), ITEMS),
    "arithmetic_sum_single": Primitive(_sum, (NUMBERS,), NUMBER),
    "arithmetic_mean_single": Primitive(_mean, (NUMBERS,), NUMBER),
    "arithmetic_sum_multiple": Primitive(operator.add, (NUMBER, NUMBER), NUMBER),
    "arithmetic_subtraction": Primitive(_excess, (NUMBER, NUMBER), NUMBER),
    "date_subtraction": Primitive(_days_after, (DATE, DATE), NUMBER),
    "maximum_number": Primitive(partial(_ranked, highest=True), (NUMBERS,), NUMBER),
    "minimum_number": Primitive(partial(_ranked, highest=False), (NUMBERS,), NUMBER),
    "kth_highest": Primitive(partial(_ranked, highest=True), (NUMBERS, NUMBER), NUMBER),
    "maximum_date": Primitive(partial(_ranked, highest=True), (DATES,), DATE),
    "minimum_date": Primitive(partial(_ranked, highest=False), (DATES,), DATE),
    "arg_maximum_number": Primitive(partial(_arg_extreme, highest=True), (NAME, NUMBER, NAME, NUMBER), NAME),
    "arg_minimum_number": Primitive(partial(_arg_extreme, highest=False), (NAME, NUMBER, NAME, NUMBER), NAME),
    "arg_minimum_date": Primitive(partial(_arg_extreme, highest=False), (NAME, DATE, NAME, DATE), NAME),
    "arg_bool": Primitive(_arg_true, (NAME, TRUTH, NAME, TRUTH), NAME),
    "compare_numbers": Primitive(_compare, (NUMBER, COMPARISON, NUMBER), TRUTH),
    "are_items_same": Primitive(operator.eq, (ITEM, ITEM), TRUTH),
    "logical_and": Primitive(operator.and_, (TRUTH, TRUTH), TRUTH),
    "logical_or": Primitive(operator.or_, (TRUTH, TRUTH), TRUTH),
    "filter_a_where_b_is_max": Primitive(partial(_where_extreme, highest=True), (NAMES, NUMBERS), NAME),
    "filter_a_where_b_is_min": Primitive(partial(_where_extreme, highest=False), (NAMES, NUMBERS), NAME),
    "filter_a_where_b_is_max_date": Primitive(partial(_where_extreme, highest=True), (NAMES, DATES), NAME),
    "filter_a_where_b_is_compared_to": Primitive(_where_compared, (NAMES, NUMBERS, COMPARISON, NUMBER), NAMES),
    "filter_a_where_b_is_in_range": Primitive(_where_in_range, (NAMES, NUMBERS, NUMBER, NUMBER), NAMES),
    "filter_a_where_b_is_given_value": Primitive(_where_equal, (NAMES, ITEMS, ITEM), NAMES),
}
