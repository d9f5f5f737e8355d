"""Finds a task's files, and chooses the labelled, unlabelled and test rows from them."""

import collections
import dataclasses
import logging
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coat_jax.data.readers.files import named_file
from coat_jax.errors import CoatError
from coat_jax.pet.rows import Row, read_rows
from coat_jax.pet.settings import PetSettings
from coat_jax.pet.task import SplitName, Task
from coat_jax.storage import paths
from coat_jax.storage.files import StrPath

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Data:
    """The paper's T and D, and the rows to score. Test rows without a label only get predictions."""

    labeled: Sequence[Row] = ()
    unlabeled: Sequence[Row] = ()
    test: Sequence[Row] = ()

    @property
    def rows(self) -> list[Row]:
        return [*self.labeled, *self.unlabeled, *self.test]


def split_evenly(total: int, labels: int) -> np.ndarray:
    """The remainder goes to the earliest labels.

    >>> split_evenly(10, 4).tolist()
    [3, 3, 2, 2]
    """
    return total // labels + (np.arange(labels) < total % labels)


def first_of_each_label(rows: Sequence[Row], counts: Sequence[int]) -> list[Row]:
    left, kept = list(counts), []
    for row in rows:
        if row.label is not None and left[row.label] > 0:
            left[row.label] -= 1
            kept.append(row)
    return kept


def sample_indices(total: int, count: int | None, seed: int) -> np.ndarray:
    """At most `count` of them, in order. They are drawn at random, because files are often sorted by label."""
    return np.sort(np.random.default_rng(seed).permutation(total)[:count])


def choose_unlabeled(rows: Sequence[Row], task: Task, settings: PetSettings, labeled: Sequence[Row] = ()) -> list[Row]:
    """The first rows of each label where all have one, as in the paper, and else a sample. Labels are then hidden.

    As in the paper, they may be `labeled` rows too, except for an embedder, which learns from their true labels.
    """
    labels, known = len(task.label_names), {row.texts for row in labeled}
    if settings.embedder and settings.method == "pet" and not settings.distill:
        rows = [row for row in rows if row.texts not in known]
    if all(row.label is not None for row in rows):
        rows = first_of_each_label(rows, [settings.unlabeled_per_label] * labels)
    chosen = sample_indices(len(rows), settings.unlabeled_per_label * labels, settings.seed)
    return [dataclasses.replace(rows[i], label=None) for i in chosen]


def _choose_labeled(rows: Sequence[Row], task: Task, examples: int | None, path: Path | None) -> list[Row]:
    labeled = [row for row in rows if row.label is not None]
    if examples is None and not labeled:
        raise CoatError(
            f"No row of {path} has a label in {task.label!r}. Name the field with `label:` in the task file, or ask "
            "for zero-shot training with --examples 0."
        )
    if examples is None:
        return labeled
    wanted, found = split_evenly(examples, len(task.label_names)), collections.Counter(row.label for row in labeled)
    for label, name in enumerate(task.label_names):
        if found[label] < wanted[label]:
            raise CoatError(
                f"{examples} examples need {wanted[label]} of {name}, and {path} has {found[label]}. Lower --examples."
            )
    return first_of_each_label(labeled, wanted.tolist())


@dataclasses.dataclass(frozen=True)
class Files:
    """Where rows come from: the files given here, or else the task's own, in `task_folder` or the data folder."""

    train: StrPath | None = None
    unlabeled: StrPath | None = None
    test: StrPath | None = None
    data_dir: StrPath | None = None
    task_folder: StrPath | None = None

    def find(self, task: Task, split: SplitName, *, required: bool) -> Path | None:
        if given := getattr(self, split):
            return named_file(given)
        folders = [*([Path(self.task_folder)] if self.task_folder else []), paths.data_dir(self.data_dir)]
        names = task.splits[split].file if split in task.splits else ()
        tried = [folder / Path(name).expanduser() for folder in folders for name in names]
        found = next((path for path in tried if path.is_file()), None)
        if found is None and required:
            hint = f" There is no {' or '.join(map(str, tried))}; --data-dir sets the data folder. {task.obtain}"
            raise CoatError(f"The task {task.name} has no {split} file: give --{split}.{hint.rstrip() * bool(tried)}")
        return found

    def read(self, task: Task, split: SplitName, *, required: bool = True, labels: bool = True) -> list[Row]:
        """No rows, if the split isn't required and has no file."""
        if (path := self.find(task, split, required=required)) is None:
            return []
        return read_rows(task, path, labels=labels, where=None if getattr(self, split) else task.splits[split].where)


def read_data(
    task: Task, files: Files, settings: PetSettings, *, examples: int | None = None, limit: int | None = None
) -> Data:
    """`examples` takes that many labelled rows, the first of each label; `limit` takes the first test rows."""
    # Beside a user's files the task's own are optional, and else a missing one is a mistake.
    own = not (files.train or files.unlabeled)
    if settings.method == "untrained":
        to_label = files.read(task, "unlabeled", required=False, labels=False) if files.unlabeled else []
        return Data((), to_label, files.read(task, "test", required=not to_label)[:limit])
    if examples is None and not files.train:
        examples = task.examples
    train = files.read(task, "train", required=examples != 0)
    labeled = _choose_labeled(train, task, examples, files.find(task, "train", required=False))
    partly_labeled = files.train and any(row.label is None for row in train)
    same_split = not files.train and task.splits.get("unlabeled") == task.splits.get("train")
    pool: list[Row] = []
    if files.unlabeled or not (partly_labeled or (same_split and train)):
        required = not train or (own and "unlabeled" in task.splits)
        pool = files.read(task, "unlabeled", required=required, labels=False)
    source = files.find(task, "unlabeled" if pool else "train", required=True)
    unlabeled = choose_unlabeled(pool or train, task, settings, labeled)
    logger.info("Unlabelled rows: %d of the %d in %s.", len(unlabeled), len(pool or train), source)
    return Data(labeled, unlabeled, files.read(task, "test", required=own and "test" in task.splits)[:limit])
