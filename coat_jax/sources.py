"""Finds the source that a name stands for: a task file, a data file, a built-in task or a registered SeqIO Task."""

import importlib
import os
from collections.abc import Iterator
from pathlib import Path

from coat_jax import paths
from coat_jax.data.example import Source
from coat_jax.data.records import Record
from coat_jax.data.task_file import TaskSpec, builtin_tasks, load_task_file
from coat_jax.data.task_source import TaskSource, file_source
from coat_jax.errors import CoatError

_TASK_SUFFIXES = (".yaml", ".yml")


def _read_tfds(name: str, split: str) -> Iterator[Record]:
    from coat_jax.tasks import tfds_records  # TensorFlow is imported only for the sources that need it.

    return tfds_records.read(name, split)


def builtin_source(spec: TaskSpec, data_dir: str | os.PathLike[str] | None = None) -> TaskSource:
    return TaskSource(spec, (paths.data_dir(data_dir),), _read_tfds)


def is_data_file(name: str) -> bool:
    """Whether the name is meant as a bare data file rather than a task."""
    suffixes = (".jsonl", ".ndjson", ".json", ".csv", ".tsv", ".gz")
    looks_like_file = Path(name).expanduser().is_file() or os.sep in name or name.lower().endswith(suffixes)
    return looks_like_file and not name.lower().endswith(_TASK_SUFFIXES)


def open_source(name: str, data_dir: str | os.PathLike[str] | None = None, module: str | None = None) -> Source:
    """The source. `module` is imported first, to register a SeqIO Task of the user's.

    A task file is read directly, by the reader that its SeqIO Task wraps, which spares importing TensorFlow.
    """
    if module:
        try:
            importlib.import_module(module)
        except ModuleNotFoundError as error:
            raise CoatError(f"The task module {module} can't be imported ({error}). Put it on PYTHONPATH.") from error
    if name.lower().endswith(_TASK_SUFFIXES):
        path = Path(name).expanduser()
        return TaskSource(load_task_file(path), (path.parent, paths.data_dir(data_dir)), _read_tfds)
    if spec := builtin_tasks().get(name):
        return builtin_source(spec, data_dir)
    if is_data_file(name):
        return file_source(name)
    from coat_jax.tasks.seqio_source import SeqioSource

    return SeqioSource.named(name)
