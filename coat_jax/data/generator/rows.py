"""Turns programs and scenes into rows."""

import datetime
from collections.abc import Iterator, Sequence
from typing import Any

from coat_jax.data.generator.catalogue import CHAINS, PROGRAMS
from coat_jax.data.generator.draws import Draws
from coat_jax.data.generator.programs import Program
from coat_jax.data.generator.scenes import Scene, draw_scene
from coat_jax.data.generator.values import Kind, UnfitFacts, Values
from coat_jax.data.generator.wording import Wording, load
from coat_jax.errors import CoatError

VERSION = 1
"""Keys caches of generated rows. Raise it with any change to the rows, be it in code or in wording."""

_MAX_ATTEMPTS = 10_000


def generate(
    count: int, *, seed: int = 0, split: str = "train", chains: Sequence[tuple[str, ...]] = CHAINS
) -> Iterator[dict[str, Any]]:
    """Streams `count` generated rows, taking the chains in turn.

    Row i depends on `seed`, `split`, i and `chains` alone, so a longer run extends a shorter one.

    >>> row = next(generate(1, chains=[("select", "count")]))
    >>> row["id"], row["program_modules"]
    ('generated-train-0', ['select', 'count'])
    """
    if count < 0:
        raise CoatError(f"Cannot generate {count} rows. Ask for 0 or more.")
    if not chains:
        raise CoatError("No reasoning chains were given. Choose at least one from coat_jax.data.generator.CHAINS.")
    for chain in chains:
        if tuple(chain) not in PROGRAMS:
            raise CoatError(f"The generator has no chain {chain!r}. Choose from coat_jax.data.generator.CHAINS.")
    programs = [PROGRAMS[tuple(chain)] for chain in chains]
    wording = load("en")
    return (
        _row(f"generated-{split}-{i}", programs[i % len(programs)], wording, Draws(f"{seed}/{split}/{i}"))
        for i in range(count)
    )


def _row(row_id: str, program: Program, wording: Wording, draws: Draws) -> dict[str, Any]:
    scene, answer = _solved_scene(program, wording, draws)
    return {
        "id": row_id,
        "question_text": _question(program, scene, wording, draws),
        "context_text": _context(scene, wording),
        "program_modules": list(program.chain),
        "answers_objects": [_answer_object(answer, program.answer_kind, scene, wording)],
    }


def _solved_scene(program: Program, wording: Wording, draws: Draws) -> tuple[Scene, Values]:
    for _ in range(_MAX_ATTEMPTS):
        scene = draw_scene(program, wording, draws)
        try:
            return scene, program.execute(scene.bindings())
        except UnfitFacts:
            continue
    raise RuntimeError(f"None of {_MAX_ATTEMPTS} scenes suits the program {program.name}.")


def _question(program: Program, scene: Scene, wording: Wording, draws: Draws) -> str:
    words = {slot: wording.say(value) for slot, value in scene.constants.items()}
    for relation in scene.relations.values():
        words.update(relation.words)
    if "rank" in words:
        words["rank"] = wording.ranks[int(words["rank"])]
    if "comparison" in words:
        words.update(draws.choice(wording.comparisons[words["comparison"]]))
    return draws.choice(wording.questions[program.name]).format_map(words)


def _context(scene: Scene, wording: Wording) -> str:
    """As in TeaBReaC, a fact is `description -> value`, and only a space parts it from the next."""
    return " ".join(
        f"{wording.facts[relation.role].format(subject=subject, **relation.words)} -> {wording.say(value)}"
        for relation, subject, value in scene.facts
    )


def _answer_object(answer: Values, kind: Kind, scene: Scene, wording: Wording) -> dict[str, Any]:
    empty = {"number": "", "date": {"day": "", "month": "", "year": ""}, "spans": []}
    match answer:
        case (datetime.date() as date,):
            return {**empty, "date": wording.date_fields(date)}
        case (number,) if kind is Kind.NUMBER:
            return {**empty, "number": wording.say(number)}
        case (single,):
            return {**empty, "spans": [wording.say(single)]}
        case _:
            mentions = [atom for fact in scene.facts for atom in (fact.subject, fact.value)]
            return {**empty, "spans": [wording.say(atom) for atom in sorted(answer, key=mentions.index)]}
