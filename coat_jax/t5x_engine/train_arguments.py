"""The arguments of `t5x.train.train`, made from the recipe. `train.gin` binds each with `argument`."""

import atexit
import contextlib
import functools
import os
from typing import Any

import gin
import jax
from t5x import utils

from coat_jax import tasks
from coat_jax.devices import cudnn
from coat_jax.errors import CoatError, Interrupted
from coat_jax.models import checkpoints
from coat_jax.models.lora import trained
from coat_jax.t5x_engine import inference, placement
from coat_jax.t5x_engine.batches import TrainingIterator
from coat_jax.t5x_engine.messages import plain_errors
from coat_jax.t5x_engine.model import EVALUATED_ROWS, CoatModel
from coat_jax.t5x_engine.trainer import CoatTrainer
from coat_jax.tasks.few_shot import episode_records, register_few_shot
from coat_jax.training.guards import locked
from coat_jax.training.job import Job, prepare
from coat_jax.training.optimizer import make_optimizer
from coat_jax.training.recipe import Recipe
from coat_jax.training.step import stop_requests

VALIDATION_TASK = "coat_validation"


class _Initializer(utils.TrainStateInitializer):
    """Starts a new run from the job's weights, with a fresh optimiser and step count.

    The state that T5X makes and restores has only the trained weights, but its evaluator gets all from the trainer.
    """

    train_state_axes: Any

    def __init__(self, job: Job, **t5x_arguments: Any) -> None:
        super().__init__(**t5x_arguments)
        self._job, self._optimizer = job, t5x_arguments["optimizer_def"]
        self._trained_axes = self.train_state_axes
        self.train_state_axes = self._trained_axes.replace_params(
            placement.all_param_specs(self._partitioner, job.family)
        )

    def from_scratch(self, init_rng: jax.Array) -> Any:
        axes, shapes = self._trained_axes, self.global_train_state_shape
        layout = placement.mesh_layout(self._partitioner, axes.params)
        # With an adapter, the trainer takes the job's weights after this.
        initial = trained(self._job.initial_params) if self._job.family.config.lora else self._job.take_initial_params()
        params = placement.put_params(layout, initial)
        return placement.starting_program(self._partitioner, self._optimizer, shapes, axes)(params)


def parsed_recipe() -> Recipe:
    return Recipe.from_settings(inference.parsed_macros().settings())


@functools.cache
def _arguments() -> dict[str, Any]:
    cudnn.restart_with_own()
    # T5X's `train` has no hook around it, so the folder's lock and the signal handlers last as long as the process.
    held = contextlib.ExitStack()
    held.enter_context(contextlib.suppress(Interrupted))  # At exit, a late signal has nothing left to stop.
    atexit.register(held.close)
    recipe = parsed_recipe()
    if jax.process_count() > 1 and not jax.distributed.is_initialized():
        raise CoatError("Checkpoints on several hosts need JAX's coordinator. Add --multiprocess_gpu, on TPUs too.")
    held.enter_context(locked(recipe))
    job = prepare(recipe)
    recipe, step = job.recipe, max(job.folder.steps(), default=0)
    if job.folder.final.exists():
        raise CoatError(f"{recipe.model_dir} has finished, and kept only its final weights. Name a new MODEL_DIR.")
    if step > recipe.train_steps:
        raise CoatError(f"{recipe.model_dir} is at update {step}, past TRAIN_STEPS = {recipe.train_steps}.")
    if step and not job.family.config.lora:
        # T5X takes no hook around its restoring, and would report a damaged checkpoint with a traceback.
        job.model_files.read_weights()
    partitioner = placement.Partitioner(job.family, recipe.workload.num_partitions, job.splits_over_data)

    tasks.use_model(job.model_files)
    tasks.use_data_dir(recipe.data_dir)
    register_few_shot(VALIDATION_TASK, lambda: episode_records(job.validation_episodes))
    rows = partitioner.data_mesh_size * (recipe.workload.microbatch_size or EVALUATED_ROWS)
    evaluated = inference.dataset_config(recipe.infer_eval_task or VALIDATION_TASK, "validation", rows)
    answering = job.family.for_inference(jax.default_backend()).for_answers(job.model_files.tokenizer)
    optimizer = make_optimizer(recipe.optimizer)
    return {
        "model": CoatModel(job.family, answering, recipe.rules.max_target_tokens, optimizer),
        "model_dir": os.fspath(checkpoints.absolute(job.folder.path)),
        "partitioner": partitioner,
        "total_steps": recipe.train_steps,
        "random_seed": recipe.random_seed,
        "trainer_cls": functools.partial(CoatTrainer, job, held.enter_context(stop_requests())),
        "train_state_initializer_cls": functools.partial(_Initializer, job),
        # Without a period T5X's loop saves nothing, but it still resumes from the latest checkpoint. With a dtype
        # it would cast the step counters too.
        "checkpoint_cfg": utils.CheckpointConfig(save=utils.SaveCheckpointConfig(period=None, dtype=None)),
        "train_dataset_cfg": utils.DatasetConfig("", {}, "train", partitioner.data_mesh_size, False, None),
        "get_dataset_fn": functools.partial(TrainingIterator, job),
        "infer_eval_dataset_cfg": evaluated if recipe.infer_eval_period else None,
        "inference_evaluator_cls": inference.evaluator(recipe.infer_eval_examples),
        "eval_period": recipe.infer_eval_period,
    }


def argument() -> Any:
    """The argument that the gin scope names, as in `@model/train_arguments.argument()`."""
    with plain_errors():
        return _arguments()[gin.current_scope()[-1]]
