"""SeqIO Tasks. Importing this package registers the built-in ones; no data or model is read until one is used."""

import coat_jax.tf_data  # noqa: F401 (it hides accelerators before anything here uses TensorFlow)
from coat_jax.tasks.few_shot import TOKENISE
from coat_jax.tasks.preprocessors import register_picked_task, with_demonstrations
from coat_jax.tasks.registry import register_builtin_tasks, register_evaluation, register_task_file, use_data_dir
from coat_jax.tf_data.vocabulary import ModelVocabulary, use_model

__all__ = [
    "TOKENISE",
    "ModelVocabulary",
    "register_evaluation",
    "register_picked_task",
    "register_task_file",
    "use_data_dir",
    "use_model",
    "with_demonstrations",
]

register_builtin_tasks()
