"""Finds a task's files, and chooses the labelled, unlabelled and test rows from them."""

import collections
import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coat_jax import paths
from coat_jax.errors import CoatError
from coat_jax.pet.rows import Row, read_rows
from coat_jax.pet.settings import Settings
from coat_jax.pet.task import SplitName, Task

logger = logging.getLogger(__name__)

File = str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True)
class Data:
    """The paper's T and D, and the rows to score. Test rows without a label only get predictions."""

    labeled: Sequence[Row] = ()
    unlabeled: Sequence[Row] = ()
    test: Sequence[Row] = ()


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


def choose_unlabeled(rows: Sequence[Row], task: Task, settings: Settings) -> list[Row]:
    """The first rows of each label where all have one, as in the paper, and else a sample. Labels are then hidden."""
    labels = len(task.label_names)
    if all(row.label is not None for row in rows):
        rows = first_of_each_label(rows, [settings.unlabeled_per_label] * labels)
    chosen = sample_indices(len(rows), settings.unlabeled_per_label * labels, settings.seed)
    return [dataclasses.replace(rows[i], label=None) for i in chosen]


def _choose_labeled(rows: Sequence[Row], task: Task, examples: int | None, path: Path) -> list[Row]:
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

    train: File = None
    unlabeled: File = None
    test: File = None
    data_dir: File = None
    task_folder: File = None

    def find(self, task: Task, split: SplitName, *, required: bool) -> Path | None:
        if given := getattr(self, split):
            return Path(given).expanduser()
        folders = [*([Path(self.task_folder)] if self.task_folder else []), paths.data_dir(self.data_dir)]
        names = task.splits[split].file if split in task.splits else ()
        tried = [folder / Path(name).expanduser() for folder in folders for name in names]
        found = next((path for path in tried if path.is_file()), None)
        if found is None and required:
            hint = f" There is no {' or '.join(map(str, tried))}; --data-dir sets the data folder. {task.obtain}"
            raise CoatError(f"The task {task.name} has no {split} file: give --{split}.{hint.rstrip() * bool(tried)}")
        return found

    def read(self, task: Task, split: SplitName, path: Path, *, labels: bool = True) -> list[Row]:
        where = None if getattr(self, split) else task.splits[split].where
        return read_rows(task, path, labels=labels, where=where)

    def read_test(self, task: Task, limit: int | None, *, required: bool) -> list[Row]:
        path = self.find(task, "test", required=required)
        return self.read(task, "test", path)[:limit] if path else []


def read_data(
    task: Task, files: Files, settings: Settings, *, examples: int | None = None, limit: int | None = None
) -> Data:
    """`examples` takes that many labelled rows, the first of each label; `limit` takes the first test rows."""
    if settings.method == "untrained":
        path = files.unlabeled and files.find(task, "unlabeled", required=True)
        unlabeled = files.read(task, "unlabeled", Path(path), labels=False) if path else []
        # With a file to label, the task's own test rows would only add to the wait.
        return Data((), unlabeled, files.read_test(task, limit, required=True) if files.test or not path else [])
    if examples is None and not files.train:
        examples = task.examples
    # A task's own files are optional beside a user's, and else a missing one is a mistake.
    own = not (files.train or files.unlabeled)
    pool_path = files.find(task, "unlabeled", required=own and "unlabeled" in task.splits)
    train_path = files.find(task, "train", required=examples != 0 or not pool_path)
    train = files.read(task, "train", train_path) if train_path else []
    if files.train and not files.unlabeled and any(row.label is None for row in train):
        pool_path = None
    from_train = pool_path is None or (pool_path == train_path and (files.train or not _filtered(task)))
    pool = train if from_train or not pool_path else files.read(task, "unlabeled", pool_path, labels=False)
    data = Data(
        _choose_labeled(train, task, examples, train_path) if train_path else [],
        choose_unlabeled(pool, task, settings),
        files.read_test(task, limit, required=own and "test" in task.splits),
    )
    logger.info("Unlabelled rows: %d of the %d in %s.", len(data.unlabeled), len(pool), pool_path or train_path)
    return data


def _filtered(task: Task) -> bool:
    return any(task.splits[split].where for split in ("train", "unlabeled") if split in task.splits)
