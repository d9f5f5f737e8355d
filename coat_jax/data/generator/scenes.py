"""Draws the facts and constants of a program, step by step, executing each step on what was drawn.

A relation states facts about more subjects than the question needs. Those are the distractors.
"""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import Any

from coat_jax.data.generator.forms import Column, Items
from coat_jax.data.generator.programs import Program, Step
from coat_jax.data.generator.settings import Settings
from coat_jax.data.generator.values import LISTS, ROLES, Draws, Type, UnfitFacts

LABELS_IN_A_SCENE = 3
_FIRST_DAY, _LAST_DAY = datetime.date(1985, 1, 1).toordinal(), datetime.date(2012, 1, 1).toordinal()
# Days are counted across a month or two; dates are compared across years.
_NARROW_SPAN_DAYS, _WIDE_SPAN_DAYS = 45, 3000
_OTHER_PLACE = 0

Table = dict[int, Any]
"""One relation: the value, or the list of values, of each subject."""


@dataclasses.dataclass(slots=True)
class Scene:
    """`drawn` has each step's constants and then its table; `results` has what each step gives."""

    size: int
    tables: dict[int, Table]
    drawn: list[tuple[Any, ...]]
    results: list[Any]


class Drafter:
    """A form's `draw` names one of the methods, which is given the step and the results that it reads."""

    def __init__(self, program: Program, settings: Settings, draws: Draws) -> None:
        self._program, self._settings, self._draws = program, settings, draws
        self._names = range(program.size + draws.integer(0, settings.spare))
        self._unnamed, self._places = list(self._names), 0
        self._days: range | None = None
        self._scene = Scene(len(self._names), {relation: {} for relation in program.roles}, [], [])

    def scene(self) -> Scene:
        """One attempt, which may raise `UnfitFacts`."""
        scene = self._scene
        for step in self._program.steps:
            form, arguments = step.form, step.arguments(scene.results)
            drawn = getattr(self, form.draw)(step, *arguments) if form.draw else ()
            result = form.run(*arguments, *drawn)
            if not _does_work(step, arguments, result):
                raise UnfitFacts("a step has nothing to do, or leaves too little for the next")
            scene.drawn.append(drawn)
            scene.results.append(result)
        if (most := self._settings.max_facts) and _count_facts(scene) > most:
            raise UnfitFacts("too many facts")
        return scene

    def members(self, step: Step) -> tuple[int, Table]:
        """The names that no step selects belong to one more place."""
        table, self._places = self._table(step), self._places + 1
        unselected = table.get(_OTHER_PLACE, self._names)
        outsider, size = self._draws.choice(unselected), self._draws.integer(step.fewest, len(self._names) - 1)
        table[self._places] = chosen = self._draws.sample([name for name in self._names if name != outsider], size)
        table[_OTHER_PLACE] = [name for name in unselected if name not in chosen]
        return self._places, table

    def values(self, step: Step, *subjects: Any) -> tuple[Any, ...]:
        """A value for every name."""
        if not (table := self._table(step)):
            table.update(enumerate(self._one_each(step.form.role, len(self._names))))
        return (table,) if subjects else (self._new_name(), table)

    def lists(self, step: Step, *subjects: int) -> tuple[Any, ...]:
        """Several values for the subject, and for one other name."""
        table, subject = self._table(step), subjects[0] if subjects else self._new_name()
        fewest, other = max(2, step.fewest), self._names[-1 if subject != self._names[-1] else -2]
        if subject not in table:
            self._add_list(step, subject, self._draws.integer(fewest, fewest + 1 + self._settings.spare))
        if len(table) == 1:
            self._add_list(step, other, self._draws.integer(2, 2 + self._settings.spare))
        return (table,) if subjects else (subject, table)

    def groups(self, step: Step, _subjects: Items) -> tuple[Table]:
        """A few values for every name."""
        table, most = self._table(step), 2 if step.form.role == "circle" else 3
        chain = self._program.chain
        if "grouped_count" in chain and ("kth_highest" in chain or "kth_lowest" in chain):
            sizes = self._draws.shuffled(range(1, len(self._names) + 1))  # Counts that are ranked may not tie.
        else:
            sizes = [self._draws.integer(1, most) for _ in self._names]
        for name, size in enumerate(sizes):
            if name not in table:
                self._add_list(step, name, size)
        return (table,)

    def about_values(self, step: Step, subjects: Items | int) -> tuple[Table]:
        """Facts about numbers or dates: those asked about, and those that could be mistaken for them."""
        table, role = self._table(step), ROLES[step.form.role]
        missing = [value for value in self._confusable(role.subject, subjects) if value not in table]
        if role.value is Type.NAME:
            table.update((value, self._draws.choice(self._names)) for value in missing)
        else:
            table.update(zip(missing, self._distinct(role.value, len(missing)), strict=True))
        return (table,)

    def subset(self, step: Step, items: Items) -> tuple[Table]:
        """A trait that some of the items have. Outsiders mostly have it, so that only an earlier step excludes them."""
        table, uniform = self._table(step), self._draws.uniform
        everyone = self._names if step.form.role == "trait" else self._confusable(Type.NUMBER, items)
        kept = self._some(items, step.fewest) if step.form.gives in LISTS else [self._draws.choice(items)]
        table.update({item: item in kept if item in items else uniform() < 0.8 for item in everyone})
        return (table,)

    def related(self, step: Step, items: Items, subject: int) -> tuple[Table]:
        table = self._table(step)
        outsiders = [name for name in self._names if name not in items][:2]
        table[subject] = [name for name in (*self._some(items, step.fewest), *outsiders) if name != subject]
        self._add_list(step, self._draws.choice([name for name in self._names if name != subject]), 2)
        return (table,)

    def limit(self, step: Step, items: Items, column: Column) -> tuple[int, bool]:
        above = self._coin()
        values = sorted([column[item] for item in items], reverse=above)
        kept = self._draws.integer(step.fewest, len(values) - 1) if step.form.gives in LISTS else 1
        return self._between(values[kept - 1], values[kept], or_second=True), above

    def bounds(self, step: Step, items: Items, column: Column) -> tuple[int, int]:
        """No value lies on a bound, as a question doesn't say whether a range includes its ends."""
        values = sorted([column[item] for item in items])
        kept = self._draws.integer(step.fewest, len(values) - 2)
        first = self._draws.integer(1, len(values) - 1 - kept)
        low, high = (self._between(values[i - 1], values[i]) for i in (first, first + kept))
        return low, high

    def present(self, _step: Step, items: Items, column: Column) -> tuple[int]:
        return (column[self._draws.choice(items)],)

    def item(self, _step: Step, items: Items) -> tuple[int]:
        return (self._name_among(items),)

    def side(self, _step: Step, *_inputs: Any) -> tuple[bool]:
        return (self._coin(),)

    def rival(self, _step: Step, value: int) -> tuple[int, bool]:
        gap = self._draws.integer(1, min(9, max(1, value)))
        return value + gap if self._coin() else abs(value - gap), self._coin()

    def rank(self, step: Step, values: Items) -> tuple[int]:
        return (self._draws.integer(max(2, step.fewest), max(2, min(4, len(values) - 1))),)

    def operand(self, _step: Step, value: int) -> tuple[int]:
        return (self._draws.integer(2, max(2, min(9, value - 1))),)

    def candidate(self, _step: Step, items: Items) -> tuple[int]:
        """A name that is as likely to be among the items as not."""
        inside = self._coin()
        return (self._name_among([name for name in self._names if (name in items) == inside]),)

    def owners(self, step: Step, *_inputs: int) -> tuple[list[int]]:
        return ([self._scene.drawn[owner][0] for owner in step.owners],)

    def _table(self, step: Step) -> Table:
        assert step.relation is not None
        return self._scene.tables[step.relation]

    def _coin(self) -> bool:
        return self._draws.uniform() < 0.5

    def _new_name(self) -> int:
        return self._unnamed.pop(0)

    def _name_among(self, names: Items) -> int:
        """No two steps mention the same name, so that a name can stand for an option."""
        if not (free := [name for name in names if name in self._unnamed]):
            raise UnfitFacts("there is no such name")
        self._unnamed.remove(name := self._draws.choice(free))
        return name

    def _some(self, items: Items, fewest: int) -> list[int]:
        return self._draws.sample(items, self._draws.integer(fewest, len(items) - 1))

    def _between(self, first: int, second: int, *, or_second: bool = False) -> int:
        low, high = sorted((first, second))
        if high - low > 1:
            return self._draws.integer(low + 1, high - 1)
        if or_second and high > low:
            return second
        raise UnfitFacts("no room for a limit")

    def _one_each(self, role: str, count: int) -> Sequence[Any]:
        if role == "link":
            ring = self._draws.shuffled(self._names)
            following = dict(zip(ring, [*ring[1:], ring[0]], strict=True))
            return [following[name] for name in self._names]
        if role == "trait":
            return [self._coin() for _ in range(count)]
        if role == "label":
            return [self._draws.integer(0, 1 if count < 6 else LABELS_IN_A_SCENE - 1) for _ in range(count)]
        return self._distinct(ROLES[role].value, count)

    def _add_list(self, step: Step, subject: int, count: int) -> None:
        table, kind = self._table(step), ROLES[step.form.role].value
        if kind is Type.NAME:
            table[subject] = self._draws.sample([name for name in self._names if name != subject], count)
        else:
            table[subject] = self._distinct(kind, count, [value for values in table.values() for value in values])

    def _distinct(self, kind: Type, count: int, taken: Items = ()) -> list[int]:
        """Numbers or dates."""
        span = self._dates() if kind is Type.DATE else range(1, self._settings.max_number + 1)
        if count + len(taken) > len(span):
            raise UnfitFacts("too few numbers")
        found: list[int] = []
        uniform, start, length = self._draws.uniform, span.start, len(span)
        while len(found) < count:
            value = start + int(uniform() * length)
            if value not in found and value not in taken:
                found.append(value)
        return found

    def _dates(self) -> range:
        if self._days is None:
            start = self._draws.integer(_FIRST_DAY, _LAST_DAY)
            span = _NARROW_SPAN_DAYS if "date_subtraction" in self._program.chain else _WIDE_SPAN_DAYS
            self._days = range(start, start + span)
        return self._days

    def _confusable(self, kind: Type, asked: Items | int) -> list[int]:
        """The values asked about, then the others of their relation, or else their neighbours."""
        values = [asked] if isinstance(asked, int) else asked
        for relation, role in self._program.roles.items():
            if ROLES[role].value is kind:
                stated = list(self._scene.tables[relation].values())
                stated = [value for part in stated for value in part] if ROLES[role].several else stated
                if values[0] in stated:
                    return list(dict.fromkeys([*values, *stated]))
        start = max(0, values[0] - self._draws.integer(0, 2))
        return list(dict.fromkeys([*values, *range(start, start + 3)]))


def _does_work(step: Step, arguments: Sequence[Any], result: Any) -> bool:
    form = step.form
    if isinstance(result, list):
        if len(result) < step.fewest:
            return False
        if form.primitive == "union":
            lengths = [1 if isinstance(part, int) else len(part) for part in arguments]
            # Whether a number that is in both lists counts twice would be unclear.
            return len(result) == sum(lengths) if form.gives is Type.NUMBERS else len(result) > max(lengths)
        if form.primitive == "list_subtraction" and len(set(arguments[0])) < len(arguments[0]):
            return False  # So would be whether a repeated number is removed once or wholly.
        return not form.narrows or len(result) < len(arguments[0])
    if form.phrase == "ratio":
        return bool(result > 0 and result != arguments[0])
    return bool(result != 0) if form.phrase in ("difference", "days") else True


def _count_facts(scene: Scene) -> int:
    return sum(
        len(value) if isinstance(value, list) else 1 for table in scene.tables.values() for value in table.values()
    )
