"""Chooses a chain's program: it infers the steps' types, tries the wirings on drawn facts, and finds scenes for it."""

import collections
import dataclasses
import functools
import itertools
from collections.abc import Iterator, Sequence

from coat_jax.data.generator import forms
from coat_jax.data.generator.forms import PRIMITIVES, Form
from coat_jax.data.generator.programs import Chain, Program, Step
from coat_jax.data.generator.scenes import Drafter, Scene
from coat_jax.data.generator.settings import Settings
from coat_jax.data.generator.values import LISTS, ROLES, Draws, Type, UnfitFacts

Wiring = Sequence[tuple[Form, tuple[int, ...]]]

_ANSWER_COSTS = dict.fromkeys((Type.NAME, Type.NAMES, Type.NUMBER, Type.DATE, Type.LABEL), 0)
_ANSWER_COSTS |= {Type.TRUTH: 0, Type.VERDICT: 0, Type.OPTION: 0, Type.NUMBERS: 3}
_GIVES = {name: {form.gives for form in forms} for name, forms in PRIMITIVES.items()}
_NAMING = ((Type.NAME,), (Type.PLACE,))
_COMBINING = ("union", "intersection", "arg_intersection")
MAX_NAMES = 10
"""The most names that a program may need."""

_WIRINGS_TRIED, _SIZES_TRIED = 6, 3
_TRIAL_ATTEMPTS, _TRIAL_SUCCESSES = 40, 3
_EASY_EFFORT = 8
_MAX_ATTEMPTS = 20_000
_PATIENCE = 40
_TIGHT = Settings(spare=0)


def programs(chain: Chain) -> Iterator[Program]:
    """The well-typed programs of a chain in which every step feeds the last, the most natural first."""
    wirings = [wiring for answer in _ANSWER_COSTS for wiring in _wirings(chain, (*[None] * (len(chain) - 1), answer))]
    # Equally natural wirings are taken in a random order, so that the answers' types vary between chains.
    for wiring in sorted(Draws(" ".join(chain)).shuffled(wirings), key=_cost):
        if program := _program(wiring):
            yield program


def _cost(wiring: Wiring) -> int:
    return sum(form.cost for form, _ in wiring) + _ANSWER_COSTS[wiring[-1][0].gives]


def _wirings(chain: Chain, wanted: tuple[Type | None, ...]) -> Iterator[Wiring]:
    """Works backwards. `wanted` has the type that later steps ask of each step yet to be wired."""
    if not wanted:
        yield ()
        return
    *earlier, gives = wanted
    for form in PRIMITIVES[chain[len(earlier)]] if gives else ():
        if form.gives is not gives:
            continue
        able = [
            [i for i, asked in enumerate(earlier) if asked is type_ or (not asked and type_ in _GIVES[chain[i]])]
            for type_ in form.takes
        ]
        for inputs in itertools.product(*able):
            mirrored = not form.ordered and len(set(form.takes)) == 1 and list(inputs) != sorted(inputs)
            if len(set(inputs)) == len(inputs) and not mirrored:
                asks = dict(zip(inputs, form.takes, strict=True))
                for start in _wirings(chain, tuple(asks.get(i, asked) for i, asked in enumerate(earlier))):
                    yield (*start, (form, inputs))


def _program(wiring: Wiring) -> Program | None:
    """None if the wiring is senseless whatever the facts."""
    fewest, steps = _lengths(wiring), list[Step]()
    supersets: list[set[int]] = []
    for i, (form, inputs) in enumerate(wiring):
        if _is_idle(wiring, i, supersets):
            return None
        keys = _keys(wiring[inputs[1]]) if form.keyed else None
        if form.keyed and keys not in supersets[inputs[0]]:
            return None
        labels = [j for j in inputs if wiring[j][0].gives in (Type.LABEL, Type.LABELS)]
        if len({steps[j].relation for j in labels}) > 1:  # A sport is never the same as a color.
            return None
        sources = frozenset({i}).union(*(steps[j].sources for j in inputs))
        owners = _owners(steps, inputs) if form.gives is Type.OPTION or form.draw == "owners" else ()
        if form.draw == "owners" and not (owners and steps[owners[0]].form.constants == (Type.NAME,)):
            return None
        steps.append(Step(form, inputs, sources, keys, _relation(steps, form, inputs, sources), owners, fewest[i]))
        supersets.append({i} | _supersets(form, [supersets[j] for j in inputs]))

    named = sum(Type.NAME in step.form.constants for step in steps)
    lengths = [step.fewest for step in steps if step.form.gives is Type.NAMES]
    counted = any(form.primitive == "count" and form.takes == (Type.NAMES,) for form, _ in wiring)
    program = Program(tuple(steps), max(3, named + 1, max(lengths, default=0) + 1 + 2 * counted))
    used = collections.Counter(program.roles.values())
    return program if all(count <= ROLES[role].most for role, count in used.items()) else None


def _keys(column: tuple[Form, tuple[int, ...]]) -> int | None:
    """The step of whose names a step gives one value each."""
    form, inputs = column
    return inputs[0] if form.run is forms.look_up_each or form.phrase == "each" else None


def _supersets(form: Form, of_inputs: Sequence[set[int]]) -> set[int]:
    if form.primitive == "union":
        return set.intersection(*of_inputs)
    if form.primitive in _COMBINING:
        return set.union(*of_inputs)
    return of_inputs[0] if form.narrows else set()


def _is_idle(wiring: Wiring, position: int, supersets: Sequence[set[int]]) -> bool:
    form, inputs = wiring[position]
    if not form.draw and wiring[position] in wiring[:position]:
        return True
    if form.primitive == "arg_intersection" and not supersets[inputs[0]] & supersets[inputs[1]]:
        return True
    if form.primitive in _COMBINING:
        return any(first in supersets[second] for first, second in itertools.permutations(inputs, 2))
    if form.primitive == "list_subtraction":
        return not supersets[inputs[0]].isdisjoint(inputs[1:])
    return form.primitive == "count" and _keys(wiring[inputs[0]]) is not None


def _owners(steps: Sequence[Step], options: Sequence[int]) -> tuple[int, ...]:
    naming = {i for i, step in enumerate(steps) if step.form.constants in _NAMING}
    owners: list[int] = []
    for option in options:
        own = (steps[option].sources & naming).difference(*(steps[o].sources for o in options if o != option))
        if len(own) != 1 or steps[min(own)].form.narrows:
            return ()
        owners += own
    return tuple(owners) if len({steps[owner].form.constants for owner in owners}) == 1 else ()


def _relation(steps: Sequence[Step], form: Form, inputs: tuple[int, ...], sources: frozenset[int]) -> int | None:
    """Parallel branches read one relation, so that a rating is compared with a rating."""
    if not form.role:
        return None
    for relation in range(len(steps)) if not form.narrows else ():
        readers = {i: step for i, step in enumerate(steps) if step.relation == relation}
        if readers and all(
            step.form.role == form.role
            and not step.form.narrows
            and i not in sources
            and step.inputs != (inputs or None)
            for i, step in readers.items()
        ):
            return relation
    return len(steps)


def _lengths(wiring: Wiring) -> list[int]:
    """The least length of each list, for every later step to have a choice to make."""
    fewest = [1] * len(wiring)
    for i, (form, inputs) in reversed(list(enumerate(wiring))):
        if form.draw == "rank" or form.draw == "bounds":
            needed = max(3, fewest[i] + (2 if form.draw == "bounds" else 1))
        elif form.narrows:
            needed = fewest[i] + 1
        elif form.primitive == "union":
            needed = max(1, fewest[i] - 1)
        else:
            needed = 1 if form.primitive == "count" else max(2, fewest[i])
        for j in inputs[:1] if form.primitive == "list_subtraction" else inputs:
            if wiring[j][0].gives in LISTS:
                fewest[j] = max(fewest[j], needed)
    return fewest


def _scenes(program: Program, settings: Settings, draws: Draws, attempts: int) -> Iterator[tuple[int, Scene]]:
    """The attempts that succeed, with their numbers."""
    for attempt in range(1, attempts + 1):
        try:
            yield attempt, Drafter(program, settings, draws).scene()
        except UnfitFacts:
            continue


def _shortcuts(program: Program, scene: Scene) -> int:
    return sum(program.survives(drop, scene.results, scene.drawn) for drop in program.drops)


def _is_tight(program: Program, scene: Scene) -> bool:
    """Whether it has no more shortcuts than the program must allow."""
    allowed = program.shortcuts
    for drop in program.drops:
        allowed -= program.survives(drop, scene.results, scene.drawn)
        if allowed < 0:
            return False
    return True


def _trial(program: Program, settings: Settings) -> Program | None:
    """The program with its `shortcuts` and `effort` measured. None if scenes are hard to find, or some outcome is."""
    counts, outcomes = list[int](), [0] * program.outcomes
    for attempts, scene in _scenes(program, settings, Draws("trial"), _TRIAL_ATTEMPTS):
        if outcomes:
            outcomes[scene.results[-1]] += 1
        else:
            counts.append(_shortcuts(program, scene))
        if min(outcomes, default=counts.count(0)) == _TRIAL_SUCCESSES:
            return dataclasses.replace(program, shortcuts=0, effort=attempts / _TRIAL_SUCCESSES)
    if len(counts) < _TRIAL_SUCCESSES:
        return None
    return dataclasses.replace(program, shortcuts=min(counts), effort=_TRIAL_ATTEMPTS / counts.count(min(counts)))


def is_easy(program: Program) -> bool:
    """Whether scenes without any shortcut are soon found."""
    return program.shortcuts == 0 and program.effort <= _EASY_EFFORT


@functools.cache
def plan(chain: Chain) -> Program | None:
    """The most natural program that is easy, at its smallest size; or else that with the fewest shortcuts."""
    tried = []
    for program in itertools.islice(programs(chain), _WIRINGS_TRIED):
        for size in range(program.size, min(program.size + _SIZES_TRIED, MAX_NAMES + 1)):
            if measured := _trial(dataclasses.replace(program, size=size), _TIGHT):
                if is_easy(measured):
                    return measured
                tried.append(measured)
    return min(tried, key=lambda program: (program.shortcuts, program.effort), default=None)


def fits(program: Program, settings: Settings) -> bool:
    """Whether the settings' limits on facts and numbers leave room for the program."""
    if settings.max_facts is None and settings.max_number >= _TIGHT.max_number:
        return True
    measured = _trial(program, settings)
    return measured is not None and measured.shortcuts <= program.shortcuts


def find_scene(program: Program, settings: Settings, draws: Draws) -> Scene:
    """A scene with a fairly drawn outcome, or without an avoidable shortcut; failing that, the best of many."""
    wanted = draws.integer(0, program.outcomes - 1) if program.outcomes else None
    seen = []
    for _, scene in itertools.islice(_scenes(program, settings, draws, _MAX_ATTEMPTS), _PATIENCE):
        if _is_tight(program, scene) if wanted is None else scene.results[-1] == wanted:
            return scene
        seen.append(scene)
    return min(seen, key=functools.partial(_shortcuts, program))
