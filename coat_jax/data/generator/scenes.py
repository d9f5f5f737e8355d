"""Draws the facts that a program reads, with distractors, and binds the program's slots.

Nothing here looks at answers. Where the facts don't suit the question, a primitive refuses them.
"""

import dataclasses
import datetime
from collections.abc import Sequence
from typing import NamedTuple

from coat_jax.data.generator.draws import Draws
from coat_jax.data.generator.primitives import COMPARISONS
from coat_jax.data.generator.programs import ROLES, Program
from coat_jax.data.generator.values import Atom, Table, Values
from coat_jax.data.generator.wording import Relation, Wording

_DAYS = range(datetime.date(1985, 1, 1).toordinal(), datetime.date(2020, 1, 1).toordinal())
_WIDE_SPAN_DAYS = 3000
_NARROW_SPAN_DAYS = 40


class Fact(NamedTuple):
    relation: Relation
    subject: str
    value: Atom


@dataclasses.dataclass
class Scene:
    """The facts in context order, and the relations and constants that the question is about."""

    facts: list[Fact]
    relations: dict[str, Relation]
    constants: dict[str, Atom]

    def bindings(self) -> dict[str, Values | Table]:
        bound: dict[str, Values | Table] = {slot: (value,) for slot, value in self.constants.items()}
        for role, relation in self.relations.items():
            table: dict[str, Values] = {}
            for fact in self.facts:
                if fact.relation is relation:
                    table[fact.subject] = (*table.get(fact.subject, ()), fact.value)
            bound[role] = table
        return bound


def draw_scene(program: Program, wording: Wording, draws: Draws) -> Scene:
    return _Drafter(program, wording, draws).scene()


class _Drafter:
    def __init__(self, program: Program, wording: Wording, draws: Draws) -> None:
        self.program = program
        self.wording = wording
        self.draws = draws
        self.theme = draws.choice(wording.themes)
        self.roles = [role for role in ROLES if role in program.slots]
        # Questions say "which player" even where no fact is about membership.
        self.relations = {role: draws.choice(self.theme.relations[role]) for role in ("member", *self.roles)}
        self.constants: dict[str, Atom] = {}

    def scene(self) -> Scene:
        if "member" in self.roles:
            facts = self._facts_about_members()
        elif self.roles[0] in ("series", "event"):
            facts = self._repeated_facts(self.relations[self.roles[0]])
        else:
            facts = self._facts_about_named()
        self._bind_conditions(facts)
        return Scene(facts, self.relations, self.constants)

    def _facts_about_members(self) -> list[Fact]:
        """The members of one more place are the distractors. More relations mean fewer members, to keep rows short."""
        places = self._bind_names(("place", "other_place"), self.wording.places)
        attributes = [self.relations[role] for role in self.roles if role != "member"]
        if attributes:
            sizes = [self.draws.integer(3, 4), 1 if len(attributes) > 1 else self.draws.integer(1, 2)]
        else:
            most = 4 if "other_place" in self.program.slots else 6
            sizes = [*(self.draws.integer(1, most) for _ in places[:-1]), self.draws.integer(2, 3)]
        homes = self.draws.shuffled([place for place, size in zip(places, sizes, strict=True) for _ in range(size)])
        names = self.draws.sample(self.theme.names, len(homes))
        members = [Fact(self.relations["member"], home, name) for home, name in zip(homes, names, strict=True)]
        return self._arranged([members, *(self._one_each(relation, names) for relation in attributes)])

    def _repeated_facts(self, relation: Relation) -> list[Fact]:
        """The values of one more subject are the distractors."""
        *asked, extra = self._bind_names(("x", "y"), self.theme.names)
        fewest, most = (3, 5) if len(asked) == 1 else (2, 3)
        subjects = [name for name in asked for _ in range(self.draws.integer(fewest, most))]
        return self._one_each(relation, self.draws.shuffled(subjects + [extra] * self.draws.integer(2, 3)))

    def _facts_about_named(self) -> list[Fact]:
        """One more subject is a distractor, and so is a second relation where the question needs only one."""
        names = self.draws.shuffled(self._bind_names(("x", "y"), self.theme.names))
        relations = [self.relations[role] for role in self.roles]
        if len(relations) == 1:
            alike = self.theme.relations[self.roles[0]]
            relations.append(self.draws.choice([relation for relation in alike if relation not in relations]))
        return self._arranged([self._one_each(relation, names) for relation in self.draws.shuffled(relations)])

    def _bind_names(self, slots: Sequence[str], pool: Sequence[str]) -> list[str]:
        """Returns a name for each of the slots that the program has, then one that the question leaves out."""
        used = [slot for slot in slots if slot in self.program.slots]
        names = self.draws.sample(pool, len(used) + 1)
        self.constants.update(zip(used, names[:-1], strict=True))
        return names

    def _arranged(self, columns: Sequence[Sequence[Fact]]) -> list[Fact]:
        """By relation or by subject. Either way all relations list subjects alike, so "context order" is one order."""
        groups = self.draws.choice((columns, list(zip(*columns, strict=True))))
        return [fact for group in groups for fact in group]

    def _one_each(self, relation: Relation, subjects: Sequence[str]) -> list[Fact]:
        values = self._values(relation, subjects)
        return [Fact(relation, subject, value) for subject, value in zip(subjects, values, strict=True)]

    def _values(self, relation: Relation, subjects: Sequence[str]) -> Sequence[Atom]:
        match relation.role:
            case "trait":
                return [self.draws.choice((True, False)) for _ in subjects]
            case "label":
                options = self.draws.sample(relation.values, 2)
                return [self.draws.choice(options) for _ in subjects]
            case "link":
                return self.draws.sample([name for name in self.wording.people if name not in subjects], len(subjects))
            case "date" | "event":
                # Days are counted across a month or two; dates are compared across years.
                span = _NARROW_SPAN_DAYS if "date_subtraction" in self.program.chain else _WIDE_SPAN_DAYS
                start = self.draws.choice(_DAYS[:-span])
                days = self.draws.sample(range(start, start + span), len(subjects))
                return [datetime.date.fromordinal(day) for day in days]
            case _:
                return self.draws.sample(relation.values, len(subjects))

    def _bind_conditions(self, facts: Sequence[Fact]) -> None:
        slots = self.program.slots
        if "rank" in slots:
            self.constants["rank"] = self.draws.choice(list(self.wording.ranks))
        if "comparison" in slots:
            self.constants["comparison"] = self.draws.choice(list(COMPARISONS))
        if "value" in slots:
            self.constants["value"] = self.draws.choice([f.value for f in facts if f.relation.role == "label"])
        if "limit" in slots:
            self.constants["limit"] = self.draws.choice(self.relations["amount"].values)
        if "low" in slots:
            amounts = self.relations["amount"].values
            low, high = sorted(self.draws.sample(range(len(amounts)), 2))
            self.constants.update(low=amounts[low], high=amounts[high])
