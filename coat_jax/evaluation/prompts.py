"""Fixes a task's prompts as text. Every model gets the same ones, unless it has too few positions for them."""

import bisect
import collections
import dataclasses
import itertools
import logging
import random
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from coat_jax.data.copies import text_hash
from coat_jax.data.prompt import PromptFormat, Template, first_that_fit
from coat_jax.errors import CoatError
from coat_jax.evaluation.task import CONCEPT, RANDOM, EvaluationTask, Item, WordedItem, Wording
from coat_jax.inference.choice import Choice
from coat_jax.selection.unions import Unions
from coat_jax.settings import SettingsGroup, setting

logger = logging.getLogger(__name__)

BEYOND_POSITIONS = "beyond_positions"
REASONS = {
    "without_concept": "rows are left out, as they have no concept",
    "template_does_not_apply": "prompts are left out, as their template gives nothing for their sample",
    "few_of_its_concept": "samples are left out, as fewer than k other rows share a concept with them",
    "fewer_than_k": "prompts have fewer than k demonstrations, as there are no more rows to show",
    "dropped_demonstrations": "demonstrations are dropped whole, to keep within --max-prompt-chars",
    BEYOND_POSITIONS: "demonstrations are dropped whole, to keep within the model's positions",
    "over_the_limit": "prompts are over --max-prompt-chars without any demonstration, and are asked whole",
}


class ChainedRows:
    """The rows of some concepts, concept after concept and each once. A row is worked out when it is asked for."""

    def __init__(self, pool: Sequence[Item], groups: Sequence[np.ndarray], repeats: Sequence[np.ndarray]) -> None:
        """`repeats` holds, for each of the `groups`, those of its members that an earlier one has."""
        self._pool, self._groups, self._repeats = pool, groups, repeats
        self._starts = [0, *itertools.accumulate(len(a) - len(b) for a, b in zip(groups, repeats, strict=True))]

    def __len__(self) -> int:
        return self._starts[-1]

    def __getitem__(self, place: int) -> Item:
        number = bisect.bisect_right(self._starts, place) - 1
        group, repeats = self._groups[number], self._repeats[number]

        def new_before(position: int) -> int:
            return position - int(repeats.searchsorted(group[position]))

        position = place - self._starts[number]
        if len(repeats):
            position = bisect.bisect_right(range(len(group)), position, key=new_before) - 1
        return self._pool[group[position]]


class Mates:
    """Of the rows of a pool, in its order."""

    def __init__(self, pool: Sequence[Item]) -> None:
        members: dict[str, list[int]] = collections.defaultdict(list)
        self._one_of_each_key: dict[str, dict[int, Item]] = collections.defaultdict(dict)
        for index, row in enumerate(pool):
            for concept in dict.fromkeys(row.concepts):
                members[concept].append(index)
                self._one_of_each_key[concept].setdefault(row.key, row)
        self._pool, self._members = pool, {concept: np.array(indices) for concept, indices in members.items()}
        self._unions = Unions(self._members.__getitem__, len(pool))

    def _concepts(self, sample: Item) -> list[str]:
        return [concept for concept in dict.fromkeys(sample.concepts) if concept in self._members]

    def of(self, sample: Item) -> ChainedRows:
        concepts = self._concepts(sample)
        return ChainedRows(self._pool, [self._members[one] for one in concepts], self._unions.repeats(concepts))

    def are_enough(self, sample: Item, k: int) -> bool:
        """Whether k of them, no two with one key, may be shown with the sample."""
        keys: set[int] = set()
        for concept in self._concepts(sample):
            for row in self._one_of_each_key[concept].values():
                if len(keys) >= k:
                    return True
                if not row.gives_away(sample):
                    keys.add(row.key)
        return len(keys) >= k


@dataclasses.dataclass(frozen=True, kw_only=True)
class Protocol(SettingsGroup):
    """`limit` counts a task's samples. The default length is about 3,072 tokens of English.

    With a `choice`, a user's own tasks get the prompts of `coat predict`: its k and `max_prompt_tokens` then count, in
    place of `k` and `max_prompt_chars`. Built-in tasks keep their prompts, and take only its `rank` and `calibrate`.
    Without one, `for_labels` is the choice for those of the user's tasks that are tables of labels.
    """

    k: int = setting(3, "demonstrations a prompt", least=0)
    seed: int = 0
    limit: int | None = setting(None, "ask about a seeded choice of N samples a task", common=True, least=1)
    max_prompt_chars: int = setting(12_000, "unless labels are ranked, drop demonstrations beyond it", least=1)
    prompt_format: PromptFormat = PromptFormat()
    choice: Choice | None = None
    max_prompt_tokens: int | None = setting(None, "in its place where they are", least=1)
    for_labels: Choice | None = None


def _shuffled(count: int, seed: str) -> Iterator[int]:
    """A Fisher-Yates shuffle that costs only what is taken from it. `random()` is the same in every Python."""
    rng = random.Random(seed)
    moved: dict[int, int] = {}
    for first in range(count):
        chosen = first + int(rng.random() * (count - first))
        yield moved.get(chosen, chosen)
        moved[chosen] = moved.get(first, first)


def in_seeded_order(task: EvaluationTask, protocol: Protocol) -> list[Item]:
    """The classes of a `drawn` task take turns until one runs out, so that no label's name is a better guess."""
    samples = sorted(task.samples, key=lambda row: text_hash(f"{protocol.seed} {task.dataset} {row.id}"))
    if not task.drawn:
        return samples
    by_class = collections.defaultdict(list)
    for row in samples:
        by_class[row.concepts].append(row)
    return [row for turn in zip(*by_class.values(), strict=False) for row in turn]


class Prompts:
    """A task's `records`, the lines of `samples.jsonl` before they are answered, and the `counts` of what gave way.

    The samples are in a seeded order that doesn't depend on the file's, so that a smaller `limit` asks a part of a
    larger one's prompts. A sample has the same demonstrations under every template and every change of labels.
    A prompt loses its last demonstrations until the model says that it `fits`.
    """

    def __init__(self, task: EvaluationTask, protocol: Protocol, fits: Callable[[str], bool] = lambda _: True) -> None:
        self.task, self._protocol, self._fits = task, protocol, fits
        self.counts: collections.Counter[str] = collections.Counter(without_concept=task.without_concept)
        self._pool = sorted(task.pool, key=lambda row: (row.id, row.key))
        self._mates = Mates(self._pool if CONCEPT in task.conditions else ())
        self._group_sizes = collections.Counter(row.group for row in task.samples)
        self.records = list(self._records())
        if not self.records:
            raise CoatError(
                f"{task.name} has no sample whose concept {protocol.k} other rows share. Lower --k."
                if self.counts["few_of_its_concept"]
                else f"No template of {task.name} gives an input and an answer for any of its rows."
            )
        for reason, count in (+self.counts).items():
            logger.warning("%s: %d %s.", task.name, count, REASONS[reason])

    def _demonstrations(self, sample: Item, condition: str, template: Wording) -> list[tuple[str, WordedItem]]:
        seed = f"{self._protocol.seed} {self.task.dataset} {sample.id} {CONCEPT if condition == CONCEPT else RANDOM}"
        shown: list[tuple[str, WordedItem]] = []
        keys: set[int] = set()
        candidates = self._mates.of(sample) if condition == CONCEPT else self._pool
        for place in _shuffled(len(candidates), seed):
            if len(shown) == self._protocol.k:
                break
            row = candidates[place]
            if row.key not in keys and not row.gives_away(sample) and (wording := template(row.fields, condition)):
                keys.add(row.key)
                shown.append((row.id, wording))
        return shown

    def _records(self) -> Iterator[dict[str, Any]]:
        task, protocol = self.task, self._protocol
        samples = in_seeded_order(task, protocol)
        if CONCEPT in task.conditions:
            samples = [sample for sample in samples if self._mates.are_enough(sample, protocol.k)]
            self.counts["few_of_its_concept"] = len(task.samples) - len(samples)
        for sample in samples[: protocol.limit]:
            for name, template in task.templates.items():
                for condition in task.conditions:
                    named = {"task": task.name, "condition": condition, "template": name, "id": sample.id}
                    if task.drawn:
                        yield named | self._prompt(*task.drawn(sample, condition, protocol.seed))
                    elif asked := template(sample.fields, condition):
                        shown = self._demonstrations(sample, condition, template)
                        yield named | self._prompt(asked, shown) | self._group(sample)
                    else:
                        self.counts["template_does_not_apply"] += 1

    def _group(self, sample: Item) -> dict[str, Any]:
        return {"group": sample.group, "group_size": self._group_sizes[sample.group]} if sample.group else {}

    def _prompt(self, asked: WordedItem, shown: Sequence[tuple[str, WordedItem]]) -> dict[str, Any]:
        template = Template(self._protocol.prompt_format, asked.instruction or self.task.instruction)
        room = template.room(asked.input, self._protocol.max_prompt_chars)
        kept = first_that_fit(shown, lambda one: template.line_length(one[1].input, one[1].references[0]), room)
        self.counts["fewer_than_k"] += len(shown) < self._protocol.k and not self.task.drawn
        self.counts["dropped_demonstrations"] += len(shown) - len(kept)
        while True:
            prompt = template.text([(one.input, one.references[0]) for _, one in kept], asked.input)
            if not kept or self._fits(prompt):
                break
            kept.pop()
            self.counts[BEYOND_POSITIONS] += 1
        self.counts["over_the_limit"] += len(prompt) > self._protocol.max_prompt_chars
        return {
            "demonstrations": [shown_id for shown_id, _ in kept],
            "prompt": prompt,
            "references": list(asked.references),
            "labels": list(asked.labels),
            "family": self.task.family,
            "metrics": list(self.task.metrics),
        }
