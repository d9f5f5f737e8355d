"""Chooses a chain's program, by trying its wirings on drawn facts, and finds scenes that suit a program."""

import dataclasses
import functools
import itertools
from collections.abc import Iterator

from coat_jax.data.generator import wiring
from coat_jax.data.generator.draws import Draws
from coat_jax.data.generator.programs import Chain, Program
from coat_jax.data.generator.scenes import Scene, draw_scene
from coat_jax.data.generator.settings import Settings
from coat_jax.data.generator.values import UnfitFacts

MAX_NAMES = 10
"""The most names that a program may need."""

_WIRINGS_TRIED, _SIZES_TRIED = 6, 3
_TRIAL_ATTEMPTS, _TRIAL_SUCCESSES = 40, 3
_EASY_EFFORT = 8
_MAX_ATTEMPTS = 20_000
_PATIENCE = 40
_TIGHT = Settings(spare=0)


def _scenes(program: Program, settings: Settings, draws: Draws, attempts: int) -> Iterator[tuple[int, Scene]]:
    """The attempts that succeed, with their numbers."""
    for attempt in range(1, attempts + 1):
        try:
            yield attempt, draw_scene(program, settings, draws)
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
    for program in itertools.islice(wiring.programs(chain), _WIRINGS_TRIED):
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
