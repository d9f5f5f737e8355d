"""SeqIO Tasks. Importing this package registers the built-in ones; no data or model is read until one is used."""

import contextlib

import tensorflow as tf

# TensorFlow only reads data here, and would otherwise take the accelerator's memory from JAX. It refuses once it has
# been initialised, and by then the choice was the caller's.
with contextlib.suppress(RuntimeError):
    for _kind in ("GPU", "TPU"):
        tf.config.set_visible_devices([], _kind)

from coat_jax.tasks.preprocessors import with_demonstrations
from coat_jax.tasks.registry import register_builtin_tasks, register_evaluation, register_task_file, use_data_dir
from coat_jax.tasks.vocabulary import ModelVocabulary, use_model

__all__ = [
    "ModelVocabulary",
    "register_evaluation",
    "register_task_file",
    "use_data_dir",
    "use_model",
    "with_demonstrations",
]

register_builtin_tasks()
