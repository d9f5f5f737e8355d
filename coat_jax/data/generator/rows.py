"""Streams rows in TeaBReaC's schema."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

from coat_jax.data.generator.chains import check_chain, part_of, sample_chains
from coat_jax.data.generator.draws import Draws
from coat_jax.data.generator.narration import Narrator
from coat_jax.data.generator.planning import find_scene, fits, plan
from coat_jax.data.generator.programs import Chain, Program
from coat_jax.data.generator.settings import Settings
from coat_jax.data.generator.wording import Wording, load_wording
from coat_jax.errors import CoatError

logger = logging.getLogger(__name__)

VERSION = 2
"""Part of the cache's key. Raise it with any change to the rows."""

_CHAINS_NAMED = 3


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
