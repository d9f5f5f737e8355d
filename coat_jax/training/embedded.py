"""The embedded engine: Optax and Orbax, over one host's devices."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from typing import Any

import jax

from coat_jax.errors import CoatError, bucket_errors, out_of_memory_advice
from coat_jax.models.lora import trained
from coat_jax.storage.files import is_local
from coat_jax.storage.run_folder import VALIDATION, RunFolder
from coat_jax.training.disk import keep_final_weights
from coat_jax.training.events import EventFile
from coat_jax.training.guards import locked
from coat_jax.training.job import Job, prepare
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.placement import training_layout
from coat_jax.training.recipe import Recipe
from coat_jax.training.run import Outcome, Run
from coat_jax.training.state_files import restore_state, save_state
from coat_jax.training.step import STATE_TOO_LARGE, stop_requests
from coat_jax.training.trackers import start_trackers


class EmbeddedEngine(OptaxLearner):
    """An `Engine` that starts from the job's latest checkpoint, or else from its initial weights."""

    def __init__(self, job: Job) -> None:
        devices, shapes = tuple(jax.local_devices()), job.family.param_shapes
        layout = training_layout(job.family, devices, job.recipe.workload.num_partitions, job.splits_over_data)
        super().__init__(layout, job.recipe.optimizer, shapes)
        self._folder, self.step = job.folder, max(job.folder.steps(), default=0)
        # A real model's update takes a CPU seconds to compile, and placing the weights leaves a core idle.
        if job.family.config.execution.fine_padding:
            threading.Thread(target=self.lowered_update(trained(shapes)).compile).start()
        with out_of_memory_advice("placing the weights", STATE_TOO_LARGE):
            if job.family.config.lora or not self.step:
                self.start(job.take_initial_params())
            if self.step:
                frozen = self.params if job.family.config.lora else None
                restore_state(self, self._folder.checkpoint(self.step), shapes, frozen)

    def save(self) -> None:
        save_state(self, self._folder.checkpoint(self.step))


def train(
    recipe: Recipe,
    on_start: Callable[[Recipe, int], None] = lambda recipe, step: None,
    on_update: Callable[[Mapping[str, Any]], None] = lambda row: None,
    *,
    final_weights_only: bool = False,
) -> Outcome:
    """Trains the recipe to its end, resuming if its folder holds a checkpoint.

    `on_start` gets the recipe as fitted to its data and the step reached; `on_update` gets each update's metrics.
    With `final_weights_only`, a finished run keeps an export of its best checkpoint in place of all checkpoints.
    """
    if jax.process_count() > 1:
        raise CoatError("The embedded engine runs on one host. Train on several with `python -m t5x.train`.")
    if final_weights_only and not is_local(RunFolder(recipe.model_dir).path):
        raise CoatError("A run in a bucket keeps its checkpoints. Write its final weights with `coat export`.")
    with bucket_errors(), locked(recipe):
        job = prepare(recipe)
        if job.folder.final.exists():
            outcome = Outcome.at(job.folder.last_validated_step(), job.recipe, job.folder.log(VALIDATION).rows())
        else:
            outcome = _run_to_end(job, on_start, on_update)
        if final_weights_only:
            keep_final_weights(job.folder)
        return outcome


def _run_to_end(
    job: Job, on_start: Callable[[Recipe, int], None], on_update: Callable[[Mapping[str, Any]], None]
) -> Outcome:
    with contextlib.ExitStack() as held:
        trackers, engine = start_trackers(job.recipe, held), EmbeddedEngine(job)
        events = held.enter_context(contextlib.closing(EventFile(job.folder.path / "train", engine.step + 1)))
        run = Run(job, engine, held.enter_context(stop_requests()), [events.add, *trackers])
        on_start(job.recipe, engine.step)
        run.start()
        while not run.finished:
            on_update(run.advance(job.batches))
        return run.outcome()
