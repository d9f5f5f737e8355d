"""What an evaluation task is: rows to ask about, rows to show, and the ways to put a row into words."""

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from coat_jax.errors import CoatError

# The families of tasks.
SUPER_GLUE, NATURAL_INSTRUCTIONS, CONCEPTS, LABELS, OWN = (
    "super_glue",
    "natural_instructions",
    "concepts",
    "label_reliance",
    "own",
)
NEW_LABELS = "new_labels"
# The conditions. `random` is the plain one, which the others are compared with.
RANDOM, CONCEPT, NONSENSE, FLIPPED = "random", "concept", "nonsense", "flipped"
PLAIN = "plain"
ANSWER_METRICS = ("exact_match", "token_f1")
LABEL_METRICS = ("same_label",)


class MissingData(CoatError):
    """A task's files aren't there. A group of tasks goes on without it."""


@dataclasses.dataclass(frozen=True, slots=True)
class Item:
    """Rows with one `key` give each other's answer away, so that none is a demonstration for another.

    Nor is a row that has one of a sample's `sentences`. The rows of a `group` count together in an official metric.
    """

    id: str
    key: int
    fields: Mapping[str, Any]
    concepts: tuple[str, ...] = ()
    sentences: frozenset[int] = frozenset()
    group: str = ""

    def gives_away(self, sample: "Item") -> bool:
        return self.key == sample.key or not self.sentences.isdisjoint(sample.sentences)


@dataclasses.dataclass(frozen=True, slots=True)
class WordedItem:
    """A row in words. `labels` are the answers that count as following the task; none where any text does."""

    input: str
    references: tuple[str, ...]
    labels: tuple[str, ...] = ()
    instruction: str = ""


# Words a row's fields under a condition. None where the template doesn't apply to the row.
Wording = Callable[[Mapping[str, Any], str], WordedItem | None]


# From a sample, a condition and a seed to the sample in words, and its demonstrations with their ids.
Drawn = Callable[[Item, str, int], tuple[WordedItem, list[tuple[str, WordedItem]]]]


def as_written(fields: Mapping[str, Any], condition: str) -> WordedItem:
    """The template of rows that already hold an `input` and `references`."""
    labels, instruction = tuple(fields.get("labels", ())), fields.get("instruction", "")
    return WordedItem(fields["input"], tuple(fields["references"]), labels, instruction)


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvaluationTask:
    """`samples` are asked about, with demonstrations from `pool`. The first of the `metrics` is a sample's score.

    Tasks with one `dataset` draw the same samples and demonstrations. `without_concept` counts the dataset's rows
    that aren't among the samples for want of a concept. A task with `drawn` makes its prompts by itself, whatever the
    protocol's k, and is answered by ranking. `has_labels` says that a user's rows are a table of labels.
    """

    name: str
    family: str
    dataset: str
    samples: Sequence[Item] = dataclasses.field(repr=False)
    pool: Sequence[Item] = dataclasses.field(repr=False)
    templates: Mapping[str, Wording] = dataclasses.field(default_factory=lambda: {PLAIN: as_written})
    conditions: tuple[str, ...] = (RANDOM,)
    metrics: tuple[str, ...] = ANSWER_METRICS
    instruction: str = ""
    without_concept: int = 0
    drawn: Drawn | None = None
    has_labels: bool = False

    def __post_init__(self) -> None:
        if not self.samples:
            raise CoatError(f"{self.name} has no rows.")
        ((commonest, count),) = collections.Counter(row.id for row in self.samples).most_common(1)
        if count > 1:
            raise CoatError(f"{self.name}: {count} rows have the id {commonest!r}. Give each its own.")
