"""Streams rows in TeaBReaC's schema, over chains from a file or a seeded sample.

Each chain belongs to the training, the validation or the test part.
"""

import collections
import contextlib
import functools
import gzip
import json
import logging
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data.generator.forms import FORMS, PRIMITIVES, Form
from coat_jax.data.generator.narration import Narrator
from coat_jax.data.generator.planning import find_scene, fits, is_easy, plan
from coat_jax.data.generator.programs import Chain, Program
from coat_jax.data.generator.settings import MAX_STEPS, MIN_STEPS, Settings
from coat_jax.data.generator.values import Draws, Type
from coat_jax.data.generator.wording import Wording, load_wording
from coat_jax.data.readers.files import read_lines
from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage.files import replacing
from coat_jax.storage.outputs import claimed

logger = logging.getLogger(__name__)

_HELD_OUT_SHARE = 0.1
_REUSE_SHARE = 0.6
_SIMPLEST: Chain = ("select", "count")
_TRIES_A_TURN = 150
_MOST_COST = 2
VERSION = 2
"""Part of the cache's key. Raise it with any change to the rows."""

_CHAINS_NAMED = 3


def part_of(chain: Sequence[str]) -> str:
    """About a tenth of all chains are for validation and a tenth for testing.

    It depends on the chain alone, so no seed, setting or list can move a test chain into training.

    >>> part_of(("select", "count"))
    'train'
    """
    tenth = int(Draws(f"part of {' '.join(chain)}").uniform() / _HELD_OUT_SHARE)
    return {0: "test", 1: "validation"}.get(tenth, "train")


def check_chain(chain: Sequence[str], where: str) -> Chain:
    if unknown := [name for name in chain if name not in PRIMITIVES]:
        hint = did_you_mean(unknown[0], PRIMITIVES) or " A chain is primitives' names in order, as in: select count."
        raise CoatError(f"{where}: there is no primitive {unknown[0]!r}.{hint}")
    if not MIN_STEPS <= len(chain) <= MAX_STEPS:
        raise CoatError(f"{where}: a chain has {MIN_STEPS} to {MAX_STEPS} steps, and this has {len(chain)}.")
    return tuple(chain)


def read_chains(path: str | os.PathLike[str]) -> list[Chain]:
    """A chain a line. Any punctuation may part the names, and `#` starts a comment."""
    chains = [
        check_chain(names, f"{path}, line {number}")
        for number, line in enumerate(read_lines(Path(path).expanduser()), 1)
        if (names := re.findall(r"\w+", line.partition("#")[0].lower()))
    ]
    if not chains:
        raise CoatError(f"{path} has no chains. Write one a line, as in: select filter count.")
    return chains


def sample_chains(settings: Settings) -> list[Chain]:
    """Up to `chain_count` chains that can be built under the settings, the shortest first. They take no seed.

    The primitives take turns at being the last step, each until it brings nothing new.
    """
    draws, found = Draws("chains"), {_SIMPLEST}
    turns = collections.deque(PRIMITIVES)
    while turns and len(found) < settings.chain_count:
        last = turns.popleft()
        tried = (_random_chain(last, draws) for _ in range(_TRIES_A_TURN))
        if new := next((chain for chain in tried if chain not in found and _suits(chain, settings)), None):
            found.add(new)
            turns.append(last)
    return sorted(found, key=lambda chain: (len(chain), chain != _SIMPLEST, chain))


def _suits(chain: Chain, settings: Settings) -> bool:
    if not (MIN_STEPS <= len(chain) <= settings.max_steps and (program := plan(chain))):
        return False
    natural = sum(step.form.cost for step in program.steps) <= _MOST_COST + 1
    return natural and is_easy(program) and fits(program, settings)


def _random_chain(last: str, draws: Draws) -> Chain:
    steps: list[Form] = []
    _grow(draws.choice([form for form in PRIMITIVES[last] if form.cost <= _MOST_COST]), steps, draws, 0)
    return tuple(form.primitive for form in steps)


@functools.cache
def _giving(wanted: Type) -> list[Form]:
    """Each form as often as it should be drawn: look-ups, with which a program must start, most often."""
    forms = [form for form in FORMS if form.gives is wanted and form.cost <= _MOST_COST]
    return [form for form in forms for _ in range((6 if not form.takes else 3 if form.role else 1) * (3 - form.cost))]


def _grow(form: Form, steps: list[Form], draws: Draws, depth: int) -> None:
    """Appends the steps that the form reads, unless it shares earlier ones, and then the form."""
    earlier = {step.gives for step in steps}
    for position, wanted in enumerate(form.takes):
        if depth >= MAX_STEPS or (wanted in earlier and draws.uniform() < _REUSE_SHARE):
            continue
        if form.keyed and position == 1:
            steps.append(next(f for f in PRIMITIVES["project"] if (f.takes, f.gives) == ((Type.NAMES,), wanted)))
        else:
            _grow(draws.choice(_giving(wanted)), steps, draws, depth + 1)
    steps.append(form)


class Generator:
    """Rows over the given chains, or over sampled ones. `left_out` says why any given chain isn't among `chains`.

    >>> row = next(Generator(chains=[("select", "count")]).rows(1))
    >>> row["id"], row["program_modules"]
    ('generated-train-0', ['select', 'count'])
    """

    def __init__(self, settings: Settings | None = None, chains: Iterable[Sequence[str]] | None = None) -> None:
        self.settings = settings = settings or Settings()
        self.wording: Wording = load_wording(settings.language)
        self.left_out: dict[Chain, str] = {}
        self._programs: list[Program] = []
        given = sample_chains(settings) if chains is None else chains
        distinct = dict.fromkeys(check_chain(chain, f"Chain {i}") for i, chain in enumerate(given, 1))
        for chain in (chain for chain in distinct if settings.part in ("all", part_of(chain))):
            if len(chain) > settings.max_steps:
                self.left_out[chain] = f"over {settings.max_steps} steps"
            elif (program := plan(chain)) is None:
                self.left_out[chain] = "no program gives every step work to do"
            elif not fits(program, settings):
                self.left_out[chain] = "no room under the limits on facts and numbers"
            else:
                self._programs.append(program)
        self._report(len(distinct))

    @property
    def chains(self) -> list[Chain]:
        return [program.chain for program in self._programs]

    def _report(self, given: int) -> None:
        named = [f"{' '.join(chain)} ({why})" for chain, why in self.left_out.items()]
        listed = "; ".join(named[:_CHAINS_NAMED] + ["and more"] * (len(named) > _CHAINS_NAMED))
        if self._programs and named:
            logger.warning("%d of %d chains are left out: %s.", len(named), len(named) + len(self._programs), listed)
        elif named:
            raise CoatError(f"No chain can be built: {listed}.")
        elif not given:
            raise CoatError("There are no chains. Give some, or raise the limits on steps, facts and numbers.")
        elif not self._programs:
            raise CoatError(f"None of the {given} chains is in the {self.settings.part} part. Use more chains.")

    def rows(self, count: int, *, seed: int = 0, split: str = "train") -> Iterator[dict[str, Any]]:
        """Streams `count` rows, taking the chains in turn. Splits of different names get different rows.

        Row i doesn't depend on `count`, so a longer run extends a shorter one.
        """
        if count < 0:
            raise CoatError(f"Cannot generate {count} rows. Ask for 0 or more.")
        return (self._row(i, seed, split) for i in range(count))

    def _row(self, index: int, seed: int, split: str) -> dict[str, Any]:
        program, draws = self._programs[index % len(self._programs)], Draws(f"{seed}/{split}/{index}")
        scene = find_scene(program, self.settings, draws)
        narrator = Narrator(program, scene, self.wording, draws, short_names=self.settings.short_names)
        return {
            "id": f"generated-{split}-{index}",
            "question_text": narrator.question(),
            "context_text": narrator.context(),
            "program_modules": list(program.chain),
            "answers_objects": [narrator.answer()],
        }


def generate(
    count: int,
    *,
    seed: int = 0,
    split: str = "train",
    chains: Iterable[Sequence[str]] | None = None,
    settings: Settings | None = None,
) -> Iterator[dict[str, Any]]:
    """`Generator(settings, chains).rows(count, ...)`."""
    return Generator(settings, chains).rows(count, seed=seed, split=split)


def json_lines(rows: Iterable[Mapping[str, Any]]) -> Iterator[str]:
    return (json.dumps(row, ensure_ascii=False) + "\n" for row in rows)


def _is_generated(path: Path) -> bool:
    """Whether it holds generated rows, or a list of chains."""
    with gzip.open(path, "rt") if path.suffix == ".gz" else path.open(encoding="utf-8") as lines:
        return all(
            line.startswith('{"id": "generated-') or (line.strip() and {*line.split()} <= PRIMITIVES.keys())
            for line in lines
        )


def write_lines(lines: Iterable[str], path: Path, overwrite: bool = False) -> None:
    """Gzipped if the name ends in `.gz`. An earlier file is replaced only once the new one is whole."""
    with (
        claimed(path, _is_generated, overwrite) as own,
        replacing(own, unlocked=True) as file,
        contextlib.ExitStack() as stack,
    ):
        out = stack.enter_context(gzip.GzipFile(path.name, "wb", fileobj=file)) if path.suffix == ".gz" else file
        out.writelines(line.encode() for line in lines)
