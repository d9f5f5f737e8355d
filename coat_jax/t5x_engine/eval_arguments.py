"""The arguments of `t5x.eval.evaluate`, made from the macros of `coat_eval.gin`."""

import dataclasses
import functools
import logging
import os
from typing import Any

import gin
import jax
import numpy as np
from t5x import utils

from coat_jax import tasks
from coat_jax.devices import cudnn
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import FEW_SHOT
from coat_jax.models.loading import Model, open_model
from coat_jax.selection.rules import Rules
from coat_jax.settings import SettingsGroup, built, fields_of
from coat_jax.sources import fetch_missing, import_task_module
from coat_jax.storage.files import as_path
from coat_jax.storage.run_folder import checkpoint_step
from coat_jax.t5x_engine import inference, placement
from coat_jax.t5x_engine.messages import plain_errors
from coat_jax.t5x_engine.model import EVALUATED_ROWS, CoatModel
from coat_jax.training.recipe import FIELDS

logger = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class _Settings(SettingsGroup):
    checkpoint_path: str = ""
    eval_output_dir: str = ""
    mixture_or_task_name: str = ""
    mixture_or_task_module: str | None = None
    split: str = "validation"
    data_dir: str | None = None
    tokenizer: str | None = None
    infer_eval_examples: int | None = None
    max_target_tokens: int = Rules.max_target_tokens
    dtype: str = "auto"
    microbatch_size: int | None = None
    num_partitions: int = 1
    split_weights_over_data: bool | None = None


class _Restorer:
    """Stands in for T5X's checkpoint manager, so that any model that `coat` opens can be evaluated.

    T5X's own would also clear away the unfinished checkpoint of a run that is still training.
    """

    def __init__(self, model: Model, step: int, *, train_state: Any, partitioner: Any, **_: Any) -> None:
        layout = placement.mesh_layout(partitioner, partitioner.get_mesh_axes(train_state).params)
        self._state = train_state.replace(step=np.int32(step), params=placement.put_params(layout, model.params))

    def restore(self, **_: Any) -> Any:
        return self._state


@functools.cache
def _arguments() -> dict[str, Any]:
    cudnn.restart_with_own()
    own = fields_of(_Settings)
    # A hardware file may be added here too, so training's macros are allowed.
    given = inference.parsed_macros().settings(FIELDS | own)
    if ignored := [name.upper() for name in given if name not in own]:
        logger.warning("These settings are for training, and have no effect here: %s.", ", ".join(ignored))
    settings = built(_Settings, given)
    for name in ("checkpoint_path", "eval_output_dir", "mixture_or_task_name"):
        if not getattr(settings, name):
            raise CoatError(f"{name.upper()} must be set.")
    if settings.mixture_or_task_module:
        import_task_module(settings.mixture_or_task_module)
    files = open_model(settings.checkpoint_path, settings.tokenizer)
    fetch_missing(settings.mixture_or_task_name.removesuffix(FEW_SHOT), settings.data_dir, ["train", settings.split])
    tasks.use_model(files)
    tasks.use_data_dir(settings.data_dir)
    model = files.load()
    family = model.family.for_inference(jax.default_backend(), settings.dtype).for_answers(model.tokenizer)
    partitioner = placement.Partitioner(family, settings.num_partitions, bool(settings.split_weights_over_data))
    rows = partitioner.data_mesh_size * (settings.microbatch_size or EVALUATED_ROWS)
    restorer = functools.partial(_Restorer, model, checkpoint_step(as_path(files.name)) or 0)
    return {
        "model": CoatModel(family, family, settings.max_target_tokens, None),
        "partitioner": partitioner,
        "output_dir": os.path.expanduser(settings.eval_output_dir),
        "dataset_cfg": inference.dataset_config(settings.mixture_or_task_name, settings.split, rows),
        "restore_checkpoint_cfg": utils.RestoreCheckpointConfig(
            files.name, "specific", checkpoint_manager_cls=restorer
        ),
        "inference_evaluator_cls": inference.evaluator(settings.infer_eval_examples),
    }


def argument() -> Any:
    """The argument that the gin scope names, as in `@model/eval_arguments.argument()`."""
    with plain_errors():
        return _arguments()[gin.current_scope()[-1]]
