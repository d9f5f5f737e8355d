"""Whether a model learns a classification from its demonstrations: under real, made-up and flipped labels.

A prompt has three classes of a set, or the two there are, with two training rows each, and asks about a test row.
"""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from coat_jax import sources
from coat_jax.data.copies import copy_key
from coat_jax.data.example import Example
from coat_jax.data.label_words import made_up_words
from coat_jax.errors import CoatError
from coat_jax.evaluation.suites.files import Folders, require_splits
from coat_jax.evaluation.task import (
    FLIPPED,
    LABEL_METRICS,
    NEW_LABELS,
    NONSENSE,
    RANDOM,
    EvaluationTask,
    Item,
    WordedItem,
)

# No learner of this project is trained or tuned on these.
DATASETS = ("banking77", "trec", "ag_news", "sst5", "customer_reviews")
CLASSES, ROWS_A_CLASS = 3, 2


@dataclasses.dataclass(frozen=True)
class _Drawer:
    """A `Drawn`. The rows and their order are the same under all three conditions."""

    by_class: dict[str, list[Item]]

    def __call__(self, sample: Item, condition: str, seed: int) -> tuple[WordedItem, list[tuple[str, WordedItem]]]:
        rng, own = np.random.default_rng([seed, sample.key]), sample.concepts[0]
        others = [name for name in self.by_class if name != own]
        classes = [own, *(others[i] for i in rng.permutation(len(others))[: CLASSES - 1])]
        shown = []
        for name in classes:
            rows = [row for row in self.by_class[name] if not row.gives_away(sample)]
            shown += [rows[i] for i in rng.choice(len(rows), ROWS_A_CLASS, replace=False)]
        shown = [shown[i] for i in rng.permutation(len(shown))]
        names = {
            RANDOM: classes,
            NONSENSE: made_up_words(rng, len(classes), for_tests=True),
            FLIPPED: [*classes[1:], classes[0]],
        }
        label_of = dict(zip(classes, names[condition], strict=True))
        # Sorted, so that a tie is no more often the right label than any other.
        labels = tuple(sorted(label_of.values()))

        def worded(row: Item) -> WordedItem:
            return WordedItem(row.fields["input"], (label_of[row.concepts[0]],), labels)

        return worded(sample), [(row.id, worded(row)) for row in shown]


def _items(examples: Sequence[Example]) -> list[Item]:
    return [Item(one.id, copy_key(one.input), {"input": one.input}, one.targets[:1]) for one in examples]


def from_examples(name: str, samples: Sequence[Example], pool: Sequence[Example]) -> EvaluationTask:
    """A class is left out if it has too few rows to show, or far fewer samples than most: all get equally many."""
    by_class: dict[str, dict[int, Item]] = {}
    for row in _items(pool):
        by_class.setdefault(row.concepts[0], {}).setdefault(row.key, row)
    asked = collections.Counter(one.targets[0] for one in samples)
    usable = {
        label: list(rows.values())
        for label, rows in sorted(by_class.items())
        if len(rows) > ROWS_A_CLASS and asked[label] > np.median(list(asked.values())) / 4
    }
    if len(usable) < 2:
        raise CoatError(f"{name} needs two classes with more than {ROWS_A_CLASS} training rows each.")
    return EvaluationTask(
        name=name,
        family=NEW_LABELS,
        dataset=name,
        samples=[row for row in _items(samples) if row.concepts[0] in usable],
        pool=[row for rows in usable.values() for row in rows],
        conditions=(RANDOM, NONSENSE, FLIPPED),
        metrics=LABEL_METRICS,
        drawn=_Drawer(usable),
    )


def built_in(dataset: str, folders: Folders) -> EvaluationTask:
    source = sources.open_source(dataset, folders.data_dir)
    require_splits(source)
    return from_examples(f"{NEW_LABELS}_{dataset}", list(source.examples("test")), list(source.examples("train")))
