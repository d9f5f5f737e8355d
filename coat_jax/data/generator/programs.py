"""Programs, and their execution: whole, or with a step dropped."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from coat_jax.data.generator.forms import Form, gather
from coat_jax.data.generator.values import LISTS, Type, UnfitFacts

Chain = tuple[str, ...]


@dataclasses.dataclass(frozen=True, slots=True)
class Step:
    """A form with its wiring. Steps are referred to by their position in the program."""

    form: Form
    inputs: tuple[int, ...]
    sources: frozenset[int]
    """This step and all that it depends on."""
    keys: int | None
    """For a keyed form, the step whose items its second input is in line with."""
    relation: int | None
    """Steps with the same number read the same relation."""
    owners: tuple[int, ...]
    """For a choice, the step that names each option, if each has a name of its own."""
    fewest: int
    """For a list, the length that later steps need."""

    def arguments(self, results: Sequence[Any]) -> list[Any]:
        if len(self.inputs) == 1:  # The usual case, in the generator's innermost loop.
            return [results[self.inputs[0]]]
        arguments = list(map(results.__getitem__, self.inputs))
        if self.keys is not None:
            arguments[1] = dict(zip(results[self.keys], arguments[1], strict=False))
        return arguments


class Drop(NamedTuple):
    """A step left out: one of its inputs stands in for it, or, for a `select`, the values of every subject do."""

    step: int
    stand_in: int | None
    affected: tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Program:
    steps: tuple[Step, ...]
    size: int
    """The least number of names in a scene."""
    shortcuts: int = 0
    """How many `drops` must be let through: the highest of a union is always the highest of one of its parts."""
    effort: float = 1.0
    """About how many attempts it takes to draw a scene with no more shortcuts than that."""

    @functools.cached_property
    def chain(self) -> Chain:
        return tuple(step.form.primitive for step in self.steps)

    @functools.cached_property
    def roles(self) -> Mapping[int, str]:
        """The role of each relation."""
        return {step.relation: step.form.role for step in self.steps if step.relation is not None}

    @functools.cached_property
    def places(self) -> int:
        """How many a scene has: those that steps select from, and one more."""
        selected = sum(step.form.role == "member" for step in self.steps)
        return selected and selected + 1

    @functools.cached_property
    def outcomes(self) -> int:
        """How many answers a yes-or-no question or a choice has; 0 for an open question."""
        last = self.steps[-1]
        return {Type.TRUTH: 2, Type.VERDICT: 2, Type.OPTION: len(last.inputs)}.get(last.form.gives, 0)

    @functools.cached_property
    def drops(self) -> tuple[Drop, ...]:
        """The well-typed ways to leave a step out, each of which should change the answer.

        A yes or no and a choice have none: if every shortcut flipped such an answer, a shortcut would give it away.
        """
        if self.outcomes:
            return ()
        drops = []
        for i, step in enumerate(self.steps):
            form, affected = step.form, tuple(j for j, other in enumerate(self.steps) if j > i and i in other.sources)
            if not step.inputs and form.gives in LISTS:
                drops.append(Drop(i, None, affected))
            for j, type_ in zip(step.inputs, form.takes, strict=True):
                if type_ is form.gives or form.primitive == "union" or (form.narrows and j == step.inputs[0]):
                    drops.append(Drop(i, j, affected))
        return tuple(drops)

    def survives(self, drop: Drop, results: Sequence[Any], drawn: Sequence[Sequence[Any]]) -> bool:
        """Whether the answer stays the same. `drawn` holds each step's constants and facts."""
        if drop.stand_in is None:
            table = drawn[drop.step][-1]
            return self._same_answer(drop, gather(table, table), results, drawn)
        stand_in = results[drop.stand_in]
        if isinstance(stand_in, list) == isinstance(results[drop.step], list):
            return self._same_answer(drop, stand_in, results, drawn)
        # A step that picks one of a list is idle if any other pick would do as well.
        others = stand_in if isinstance(stand_in, list) else [[stand_in]]
        return all(other == results[drop.step] or self._same_answer(drop, other, results, drawn) for other in others)

    def _same_answer(self, drop: Drop, stand_in: Any, results: Sequence[Any], drawn: Sequence[Sequence[Any]]) -> bool:
        changed = list(results)
        changed[drop.step] = stand_in
        try:
            for i in drop.affected:
                step = self.steps[i]
                changed[i] = step.form.run(*step.arguments(changed), *drawn[i])
        except (UnfitFacts, KeyError):  # The shortcut leads to a tie, or to something that no fact is about.
            return False
        answer, other = results[-1], changed[-1]
        return bool(sorted(answer) == sorted(other) if isinstance(answer, list) else answer == other)
