"""Registers a task file as two SeqIO Tasks: NAME, its examples with their concepts, and NAME_few_shot, to evaluate."""

import functools
import os
from collections.abc import Callable, Iterator
from typing import Any

import seqio
import tensorflow as tf

from coat_jax.data.task_file import TaskSpec, builtin_tasks
from coat_jax.data.task_source import TaskSource
from coat_jax.errors import CoatError
from coat_jax.sources import builtin_source, task_file_source
from coat_jax.tasks import few_shot
from coat_jax.tasks.datasets import TEXT, TEXTS, dataset_of

_data_dir: str | os.PathLike[str] | None = None


def use_data_dir(folder: str | os.PathLike[str] | None) -> None:
    """Makes the registered Tasks look for their files here, in place of `COAT_DATA_DIR`."""
    global _data_dir
    _data_dir = folder


def _register(spec: TaskSpec, open_source: Callable[[Any], TaskSource]) -> seqio.Task:
    def dataset(split: str, shuffle_files: bool, seed: int | None = None) -> tf.data.Dataset:
        source = open_source(_data_dir)
        # Reading a row here reports a missing file or field plainly, and not from inside TensorFlow.
        next(source.examples(split))

        def rows() -> Iterator[dict[str, Any]]:
            for one in source.examples(split):
                yield {
                    "id": one.id,
                    "inputs": one.input,
                    "targets": one.targets[0],
                    "concept": one.concepts,
                    "context": one.context,
                }

        return dataset_of(rows, {"id": TEXT, "inputs": TEXT, "targets": TEXT, "concept": TEXTS, "context": TEXT})

    for name in (spec.name, f"{spec.name}_few_shot"):
        if name in seqio.TaskRegistry.names():
            raise CoatError(f"A task called {name} is already registered. Change `name:` in the task file.")
    few_shot.register_few_shot(f"{spec.name}_few_shot", lambda: few_shot.evaluation_episodes(open_source(_data_dir)))
    return seqio.TaskRegistry.add(
        spec.name,
        source=seqio.FunctionDataSource(dataset, splits=list(spec.splits)),
        preprocessors=few_shot.TOKENISE,
        output_features=few_shot.FEATURES,
    )


def register_task_file(path: str | os.PathLike[str]) -> seqio.Task:
    """Registers a user's task file under the name in it, and returns the Task of its examples."""
    return _register(task_file_source(path).spec, functools.partial(task_file_source, os.path.abspath(path)))


def register_builtin_tasks() -> None:
    for spec in builtin_tasks().values():
        _register(spec, functools.partial(builtin_source, spec))
