"""The 46 primitives under TeaBReaC's names, and what they compute.

Each refuses input on which a question would have no answer, or two.
"""

import dataclasses
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from coat_jax.data.generator.values import Type, UnfitFacts

Items = Sequence[int]
Column = Mapping[int, int]
Best = Callable[..., int]
"""`max` or `min`."""
NAME, NAMES, NUMBER, NUMBERS, GROUPS = Type.NAME, Type.NAMES, Type.NUMBER, Type.NUMBERS, Type.GROUPS
DATE, DATES, LABEL, LABELS, TRUTH = Type.DATE, Type.DATES, Type.LABEL, Type.LABELS, Type.TRUTH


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


@dataclasses.dataclass(frozen=True, eq=False, slots=True)
class Form:
    """`run` is given the results of earlier steps (`takes`), then the `constants`, then the facts of its `role`."""

    primitive: str
    takes: tuple[Type, ...]
    gives: Type
    run: Callable[..., Any]
    phrase: str
    """Its key in a language file."""
    constants: tuple[Type, ...] = ()
    role: str = ""
    draw: str = ""
    """The method of `Drafter` that draws the constants and facts."""
    cost: int = 0
    """How far-fetched it reads. A chain is wired at the least cost."""
    narrows: bool = False
    """It gives a part of its first input."""
    keyed: bool = False
    """Its second input holds a value for each item of its first, and arrives as a mapping."""
    ordered: bool = False
    """Inputs of one type can't change places."""


def _lookups() -> Iterator[Form]:
    yield Form("select", (), NAMES, look_up, "many", (Type.PLACE,), "member", "members")
    single = {"link": NAME, "amount": NUMBER, "date": DATE, "label": LABEL}
    several = {"circle": NAMES, "series": NUMBERS, "event": DATES}
    for role, gives in (single | several).items():
        phrase, draw, cost = ("one", "values", 0) if role in single else ("many", "lists", 1)
        if role != "circle":
            yield Form("select", (), gives, look_up, phrase, (NAME,), role, draw, cost=int(role == "link"))
        yield Form("select", (NAME,), gives, look_up, phrase, (), role, draw, cost=3)
        yield Form("project", (NAME,), gives, look_up, phrase, (), role, draw, cost)
    for role, gives in {"link": NAMES, "amount": NUMBERS, "date": DATES, "label": LABELS}.items():
        yield Form("project", (NAMES,), gives, look_up_each, "many", (), role, "values")
    yield Form("project", (NAMES,), GROUPS, look_up_each, "many", (), "series", "groups")
    yield Form("project", (NAMES,), NAMES, gather, "many", (), "circle", "groups", cost=2)
    yield Form("select", (NAMES,), NAMES, gather, "many", (), "circle", "groups", cost=5)
    for role, takes, gives in (("keeper", NUMBER, NAME), ("host", DATE, NAME), ("rate", NUMBER, NUMBER)):
        yield Form("project", (takes,), gives, look_up, "one", (), role, "about_values", cost=4 + (role == "rate"))
    yield Form("project", (NUMBERS,), NAMES, look_up_distinct, "many", (), "keeper", "about_values", cost=5)


def _filters() -> Iterator[Form]:
    narrowing = partial(Form, narrows=True)
    yield narrowing("filter", (NAMES,), NAMES, keep, "having", (), "trait", "subset")
    yield narrowing("filter", (NAMES,), NAME, partial(only, keep), "one_having", (), "trait", "subset", 2)
    yield narrowing("filter", (NUMBERS,), NUMBERS, keep, "having", (), "mark", "subset", 3)
    yield narrowing("filter", (NAMES, NAME), NAMES, keep_related, "related", (), "circle", "related", 2)

    def where(name: str, takes: tuple[Type, ...], gives: Type, *rest: Any, **named: Any) -> Form:
        return partial(narrowing, keyed=True)(f"filter_a_where_b_is_{name}", (NAMES, *takes), gives, *rest, **named)

    for suffix, one, many, side, high, low in (
        ("", NUMBER, NUMBERS, Type.ABOVE, "highest", "lowest"),
        ("_date", DATE, DATES, Type.AFTER, "latest", "earliest"),
    ):
        yield where(f"max{suffix}", (many,), NAME, partial(where_best, max), f"where_{high}")
        yield where(f"min{suffix}", (many,), NAME, partial(where_best, min), f"where_{low}")
        name, run = f"compared_to{suffix}", where_compared
        yield where(name, (many,), NAMES, run, "where_compared", (one, side), draw="limit")
        yield where(name, (many, one), NAMES, run, "where_compared", (side,), draw="side", cost=1)
        yield where(name, (many,), NAME, partial(only, run), "one_where_compared", (one, side), draw="limit", cost=3)
        yield where(f"in_range{suffix}", (many,), NAMES, where_between, "where_between", (one, one), draw="bounds")
    for one, many, cost in ((LABEL, LABELS, 0), (NUMBER, NUMBERS, 2)):
        yield where("given_value", (many,), NAMES, where_equal, "where_equal", (one,), draw="present", cost=cost)
        yield where("given_value", (many, one), NAMES, where_equal, "where_equal", cost=cost + 1)


def _sets() -> Iterator[Form]:
    for one, many, cost in ((NAME, NAMES, 0), (NUMBER, NUMBERS, 1)):
        for takes in ((many, many), (many, one)):
            yield Form("list_subtraction", takes, many, without, "without", cost=cost, narrows=True, ordered=True)
    yield Form("list_subtraction", (NAMES,), NAMES, without, "without", (NAME,), draw="item", cost=4, narrows=True)
    for parts in ((NAMES, NAMES), (NAME, NAME), (NAME, NAMES), (NAMES,) * 3, (NAME,) * 3):
        yield Form("union", parts, NAMES, union, "union", cost=int(NAME in parts))
    yield Form("union", (NUMBERS, NUMBERS), NUMBERS, union, "union", cost=2)
    yield Form("intersection", (NAMES, NAMES), NAMES, intersection, "overlap", narrows=True)
    yield Form("arg_intersection", (NAMES, NAMES), NAMES, intersection, "both", narrows=True)


def _aggregates() -> Iterator[Form]:
    for many in (NAMES, NUMBERS, DATES):
        yield Form("count", (many,), NUMBER, len, "count", cost=int(many is not NAMES))
    yield Form("arithmetic_sum_single", (NUMBERS,), NUMBER, sum, "total")
    yield Form("arithmetic_mean_single", (NUMBERS,), NUMBER, mean, "mean")
    highest, lowest = partial(ranked, True), partial(ranked, False)
    yield Form("maximum_number", (NUMBERS,), NUMBER, highest, "highest")
    yield Form("minimum_number", (NUMBERS,), NUMBER, lowest, "lowest")
    yield Form("maximum_date", (DATES,), DATE, highest, "latest")
    yield Form("minimum_date", (DATES,), DATE, lowest, "earliest")
    yield Form("kth_highest", (NUMBERS,), NUMBER, highest, "kth_highest", (Type.ORDINAL,), draw="rank")
    yield Form("kth_lowest", (NUMBERS,), NUMBER, lowest, "kth_lowest", (Type.ORDINAL,), draw="rank")
    yield Form("k_lowest", (NUMBERS,), NUMBERS, lowest_few, "k_lowest", (Type.CARDINAL,), draw="rank", narrows=True)
    aggregates: dict[str, Callable[[Items], int]] = {"count": len, "sum": sum, "mean": mean}
    for name, aggregate in aggregates.items():
        yield Form(f"grouped_{name}", (NAMES, GROUPS), NUMBERS, partial(for_each, aggregate), "each", keyed=True)


def _arithmetic() -> Iterator[Form]:
    for name, run, phrase in (
        ("sum_multiple", add, "sum"),
        ("subtraction", difference, "difference"),
        ("multiplication", operator.mul, "product"),
        ("division", ratio, "ratio"),
    ):
        yield Form(f"arithmetic_{name}", (NUMBER, NUMBER), NUMBER, run, phrase, ordered=name == "division")
        yield Form(f"arithmetic_{name}", (NUMBER,), NUMBER, run, phrase, (NUMBER,), draw="operand", cost=4)
    for count in (3, 4, 5):
        yield Form("arithmetic_sum_multiple", (NUMBER,) * count, NUMBER, add, "sum", cost=1)
    yield Form("date_subtraction", (DATE, DATE), NUMBER, difference, "days")


def _decisions() -> Iterator[Form]:
    yield Form("boolean", (), TRUTH, look_up, "has", (NAME,), "trait", "values")
    yield Form("boolean", (NAME,), TRUTH, look_up, "has", (), "trait", "values", cost=1)
    yield Form("boolean", (NAMES,), TRUTH, operator.contains, "among", (NAME,), draw="candidate")
    for name, one, side in (("numbers", NUMBER, Type.ABOVE), ("dates", DATE, Type.AFTER)):
        yield Form(f"compare_{name}", (one, one), TRUTH, compare, "compared", (side,), draw="side")
        yield Form(f"compare_{name}", (one,), TRUTH, compare, "compared", (one, side), draw="rival", cost=1)
    for one, cost in ((LABEL, 0), (NUMBER, 2)):
        yield Form("are_items_same", (one, one), TRUTH, operator.eq, "same", cost=cost)
        yield Form("are_items_different", (one, one), TRUTH, operator.ne, "different", cost=cost)
    yield Form("logical_and", (TRUTH, TRUTH), Type.VERDICT, operator.and_, "and")
    yield Form("logical_or", (TRUTH, TRUTH), Type.VERDICT, operator.or_, "or")
    for name, one, best, phrase in (
        ("maximum_number", NUMBER, max, "highest"),
        ("minimum_number", NUMBER, min, "lowest"),
        ("maximum_date", DATE, max, "latest"),
        ("minimum_date", DATE, min, "earliest"),
        ("bool", TRUTH, max, "true"),
    ):
        choose = partial(position_of, best)
        for count in (2, 3):
            yield Form(f"arg_{name}", (one,) * count, Type.OPTION, choose, f"which_{phrase}", cost=count - 2)
        if one is not TRUTH:
            run = partial(owner_of, best)
            yield Form(f"arg_{name}", (one, one), NAME, run, f"who_{phrase}", draw="owners", cost=1)


FORMS = (*_lookups(), *_aggregates(), *_filters(), *_sets(), *_arithmetic(), *_decisions())
PRIMITIVES = {name: [form for form in FORMS if form.primitive == name] for name in (form.primitive for form in FORMS)}
