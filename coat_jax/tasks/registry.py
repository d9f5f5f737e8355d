"""Registers SeqIO Tasks: the evaluation catalogue, and two for each task file.

Those are NAME, its examples with their concepts, and NAME_few_shot, the prompts of `coat eval --tasks NAME`.
"""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import seqio
import tensorflow as tf

from coat_jax.data.example import Source
from coat_jax.data.task_file import TaskSpec, builtin_tasks
from coat_jax.data.task_source import TaskSource
from coat_jax.errors import CoatError
from coat_jax.evaluation import catalogue
from coat_jax.evaluation.prompts import Protocol
from coat_jax.evaluation.suites import own
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.task import EvaluationTask
from coat_jax.sources import builtin_source, task_file_source
from coat_jax.tasks import few_shot
from coat_jax.tf_data.datasets import TEXT, TEXTS, dataset_of
from coat_jax.tf_data.seqio_source import Registered


def use_data_dir(folder: str | os.PathLike[str] | None) -> None:
    """Makes the registered Tasks look for their files here, in place of `COAT_DATA_DIR`."""
    Registered.data_dir = folder


def register_evaluation(
    name: str, make_task: Callable[[], EvaluationTask], protocol: Protocol | None = None
) -> seqio.Task:
    """Registers any task that `coat eval` runs, such as one of `catalogue.find_tasks`, under any protocol."""
    return few_shot.register_few_shot(name, lambda: few_shot.task_records(make_task(), protocol))


def _read_built_in(name: str) -> EvaluationTask:
    return catalogue.built_in()[name](Folders(Registered.data_dir))


def examples_dataset(source: Source, split: str) -> tf.data.Dataset:
    # Reading a row here reports a missing file or field plainly, and not from inside TensorFlow.
    next(source.examples(split))

    def rows() -> Iterator[dict[str, Any]]:
        for one in source.examples(split):
            texts = {"id": one.id, "inputs": one.input, "targets": one.targets[0], "context": one.context}
            yield texts | {"instruction": one.instruction, "concept": one.concepts}

    return dataset_of(
        rows, dict.fromkeys(["id", "inputs", "targets", "context", "instruction"], TEXT) | {"concept": TEXTS}
    )


def _register(spec: TaskSpec, open_source: Callable[[Any], TaskSource]) -> seqio.Task:
    def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        return examples_dataset(open_source(Registered.data_dir), split)

    name = spec.name.replace("-", "_")  # SeqIO's names can't have a hyphen.
    for taken in (name, name + catalogue.FEW_SHOT):
        if taken in seqio.TaskRegistry.names():
            raise CoatError(f"A task called {taken} is already registered. Change `name:` in the task file.")
    register_evaluation(name + catalogue.FEW_SHOT, lambda: own.from_source(spec.name, open_source(Registered.data_dir)))
    source = seqio.FunctionDataSource(dataset, splits=list(spec.splits))
    Registered.parts[name] = (source, *few_shot.TOKENISE)
    return seqio.TaskRegistry.add(name, source, few_shot.FEATURES, few_shot.TOKENISE)


def register_task_file(path: str | os.PathLike[str]) -> seqio.Task:
    """Registers a user's task file under its name, with `_` for `-`, and returns the Task of its examples."""
    return _register(task_file_source(path).spec, functools.partial(task_file_source, os.path.abspath(path)))


def register_builtin_tasks() -> None:
    for spec in builtin_tasks().values():
        _register(spec, functools.partial(builtin_source, spec))
    for name in catalogue.built_in():
        register_evaluation(name, functools.partial(_read_built_in, name))
    for name, members in catalogue.groups().items():
        seqio.MixtureRegistry.add(name, members, default_rate=1.0)
