"""Sources that are made from another, most of them to keep a part of it out of training."""

import collections
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

from coat_jax.data.copies import copy_key, text_hash
from coat_jax.data.example import Example, Source, has_labels, is_collection, is_fleeting, is_labelled
from coat_jax.data.prompt import Template
from coat_jax.errors import CoatError

VALIDATION_SHARE = 0.1


@dataclasses.dataclass(frozen=True)
class View:
    """A source made from another."""

    source: Source

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def instruction(self) -> str:
        return self.source.instruction

    @property
    def splits(self) -> tuple[str, ...]:
        return self.source.splits

    @property
    def labelled(self) -> bool:
        return is_labelled(self.source)

    @property
    def has_labels(self) -> bool:
        return has_labels(self.source)

    @property
    def of_tasks(self) -> bool:
        return is_collection(self.source)

    @property
    def fleeting(self) -> bool:
        return is_fleeting(self.source)

    def describe(self, split: str) -> str:
        return self.source.describe(split)


@dataclasses.dataclass(frozen=True)
class Instructed(View):
    """Gives all rows one instruction, in place of the source's or their tasks'."""

    line: str

    @property
    def instruction(self) -> str:
        return self.line

    def examples(self, split: str) -> Iterator[Example]:
        return (dataclasses.replace(one, instruction="") for one in self.source.examples(split))

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint(split), "one instruction"]


def with_template(source: Source, template: Template | None) -> Source:
    return Instructed(source, template.instruction) if template and template.instruction else source


@dataclasses.dataclass(frozen=True)
class PassageHoldout(View):
    """Makes a validation split of a tenth of the training split, whole passages at a time.

    It takes no seed, so runs with different seeds are validated on the same rows. Of labelled rows it takes a tenth
    of each class, and leaves each at least two inputs. Passages with one `key` are one passage.
    """

    key: Callable[[str], int] = copy_key
    splits = ("train", "validation")

    @functools.cached_property
    def _passages(self) -> list[int]:
        """Each row's passage, as the hash of its first spelling. The lowest are held out."""
        firsts: dict[int, int] = {}
        rows = self.source.examples("train")
        return [firsts.setdefault(self.key(one.passage), text_hash(one.passage)) for one in rows]

    def _of_each_class(self) -> set[int]:
        by_class = collections.defaultdict(set)
        for example, passage in zip(self.source.examples("train"), self._passages, strict=True):
            by_class[example.targets].add(passage)
        large = [sorted(passages) for passages in by_class.values() if len(passages) > 2]
        if len(large) < 2:
            raise CoatError(
                f"{self.source.describe('train')} needs two classes with three different inputs each, so that one can "
                "be held out. Add rows, give a validation file, or name a --concept if the targets aren't classes."
            )
        return {one for passages in large for one in passages[: math.ceil(VALIDATION_SHARE * len(passages))]}

    @functools.cached_property
    def _held_out(self) -> set[int]:
        if self.labelled:
            return self._of_each_class()
        sizes = collections.Counter(self._passages)
        if len(sizes) < 2:
            raise CoatError(
                f"All rows of {self.source.describe('train')} are about one passage, so none can be held out. "
                "Give a validation file."
            )
        chosen, wanted = set(), VALIDATION_SHARE * sizes.total()
        largest = max(sizes, key=sizes.__getitem__)
        for passage in sorted(sizes.keys() - {largest}):
            if wanted > 0:
                chosen.add(passage)
                wanted -= sizes[passage]
        return chosen

    def describe(self, split: str) -> str:
        return f"{self.source.describe('train')} ({'training part' if split == 'train' else 'held-out tenth'})"

    def examples(self, split: str) -> Iterator[Example]:
        rows, wanted = zip(self.source.examples("train"), self._passages, strict=True), split == "validation"
        return (one for one, passage in rows if (passage in self._held_out) == wanted)

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint("train"), "passage holdout", split]


@dataclasses.dataclass(frozen=True)
class WithoutCopies(View):
    """Leaves out the rows whose inputs have these `copy_key`s."""

    keys: frozenset[int]

    def examples(self, split: str) -> Iterator[Example]:
        return (one for one in self.source.examples(split) if copy_key(one.input) not in self.keys)

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint(split), "without", sorted(self.keys)]


def _ranked_concepts(source: Source, seed: int) -> list[str]:
    concepts = {concept for example in source.examples("train") for concept in example.concepts}
    return sorted(concepts, key=lambda concept: text_hash(f"{seed} {concept}"))


@dataclasses.dataclass(frozen=True)
class ConceptHoldout(View):
    """Keeps a seeded share of the concepts out of every split, so that evaluation can use them as unseen."""

    share: float
    seed: int

    @functools.cached_property
    def held_out(self) -> frozenset[str]:
        ranked = _ranked_concepts(self.source, self.seed)
        return frozenset(ranked[: max(1, round(self.share * len(ranked)))])

    def describe(self, split: str) -> str:
        return f"{self.source.describe(split)} without its held-out concepts"

    def examples(self, split: str) -> Iterator[Example]:
        return (example for example in self.source.examples(split) if self.held_out.isdisjoint(example.concepts))

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint(split), self.source.fingerprint("train"), self.share, self.seed]


@dataclasses.dataclass(frozen=True)
class ClassHoldout(View):
    """Makes a validation split of a seeded share of the classes or tasks, to show how well new ones are learnt."""

    share: float
    seed: int
    splits = ("train", "validation")

    @functools.cached_property
    def held_out(self) -> frozenset[str]:
        """Each side needs two classes, so none are held out of fewer than four."""
        ranked = _ranked_concepts(self.source, self.seed)
        count = min(max(2, round(self.share * len(ranked))), len(ranked) - 2)
        return frozenset(ranked[:count] if count >= 2 else ())

    def describe(self, split: str) -> str:
        kind = "tasks" if self.of_tasks else "classes"
        return f"{self.source.describe('train')} ({'trained' if split == 'train' else 'held-out'} {kind})"

    def examples(self, split: str) -> Iterator[Example]:
        trained = split == "train"
        return (one for one in self.source.examples("train") if self.held_out.isdisjoint(one.concepts) == trained)

    def fingerprint(self, split: str) -> Any:
        return [self.source.fingerprint("train"), "class holdout", split, self.share, self.seed]
