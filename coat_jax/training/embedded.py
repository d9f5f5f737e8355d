"""The embedded engine: Optax and Orbax, data-parallel over one host's devices."""

import contextlib
import logging
import os
from collections.abc import Callable, Mapping
from typing import Any

import jax
import numpy as np
import optax
import orbax.checkpoint as ocp
from flax import serialization, traverse_util
from jax.sharding import NamedSharding, PartitionSpec
from tensorboardX import SummaryWriter

from coat_jax.errors import CoatError
from coat_jax.layout import MeshLayout, PmapLayout
from coat_jax.models import t5x_files
from coat_jax.models.t5 import Params, param_shapes
from coat_jax.training.guards import locked
from coat_jax.training.job import Job, prepare
from coat_jax.training.optimizer import make_optimizer
from coat_jax.training.recipe import Recipe
from coat_jax.training.run import Outcome, Run
from coat_jax.training.signals import stop_requests

logger = logging.getLogger(__name__)


def _state_tree(params: Params, optimizer_state: Any, step: Any) -> dict[str, Any]:
    """The tree that T5X saves, so that either engine resumes the other's run. It has no empty branches."""
    state = {"step": step, "param_states": serialization.to_state_dict(optimizer_state)}
    return {"target": params, "state": traverse_util.unflatten_dict(traverse_util.flatten_dict(state))}


def _checkpointer() -> ocp.Checkpointer:
    # Weights hardly compress, and trying takes longer than writing them.
    handlers = ocp.DefaultCheckpointHandlerRegistry()
    handlers.add("state", ocp.args.PyTreeSave, ocp.PyTreeCheckpointHandler(use_compression=False))
    return ocp.Checkpointer(ocp.CompositeCheckpointHandler(handler_registry=handlers))


class EmbeddedEngine:
    """An `Engine` that starts from the job's latest checkpoint, or else from its initial weights."""

    def __init__(self, job: Job) -> None:
        self.scoring_layout = PmapLayout()
        self.layout = MeshLayout.data_parallel(self.scoring_layout.devices)
        self._folder = job.folder
        optimizer, whole = make_optimizer(job.recipe), PartitionSpec()

        def update(params: Params, state: optax.OptState, gradient: Params) -> tuple[Any, optax.OptState]:
            updates, state = optimizer.update(gradient, state, params)
            return optax.apply_updates(params, updates), state

        self._update = self.layout.partition(update, whole, whole, donate_argnums=(0, 1))
        self.step = max(job.folder.steps(), default=0)
        if self.step:
            shapes = param_shapes(job.config)
            self.params, self._state = self._restore(shapes, jax.eval_shape(optimizer.init, shapes))
        else:
            self.params = self.layout.replicate(job.take_initial_params())
            self._state = self.layout.partition(optimizer.init, whole, whole)(self.params)
        # `purge_step` makes TensorBoard forget the events of updates that are about to be made again.
        self._writer = SummaryWriter(os.fspath(job.folder.path / "train"), purge_step=self.step + 1, flush_secs=10)

    def _restore(self, params: Params, optimizer_state: Any) -> tuple[Params, optax.OptState]:
        path = t5x_files.absolute(self._folder.checkpoint(self.step))
        wanted = _state_tree(params, optimizer_state, jax.ShapeDtypeStruct((), np.int32))
        everywhere = NamedSharding(self.layout.mesh, PartitionSpec())
        placement = jax.tree.map(lambda _: ocp.ArrayRestoreArgs(sharding=everywhere), wanted)
        try:
            with ocp.PyTreeCheckpointer() as checkpointer:
                tree = checkpointer.restore(path / "state", args=ocp.args.PyTreeRestore(wanted, restore_args=placement))
        except Exception as error:  # Orbax wraps its failures in a bare Exception.
            raise t5x_files.damaged(path, error) from error
        flat = traverse_util.flatten_dict(serialization.to_state_dict(optimizer_state), keep_empty_nodes=True)
        flat |= traverse_util.flatten_dict(tree["state"]["param_states"])
        return tree["target"], serialization.from_state_dict(optimizer_state, traverse_util.unflatten_dict(flat))

    def apply_gradient(self, gradient: Params) -> None:
        self.params, self._state = jax.block_until_ready(self._update(self.params, self._state, gradient))
        self.step += 1

    def save(self) -> None:
        path = t5x_files.absolute(self._folder.checkpoint(self.step))
        tree = _state_tree(self.params, self._state, self.layout.replicate(np.int32(self.step)))
        self._writer.flush()
        try:
            with contextlib.closing(_checkpointer()) as checkpointer:
                checkpointer.save(path, args=ocp.args.Composite(state=ocp.args.PyTreeSave(tree)))
        except (OSError, ValueError) as error:
            raise CoatError(
                f"{path} couldn't be written ({str(error).strip()[:200]}). Earlier checkpoints are intact: "
                "free some space, and the same command resumes the run."
            ) from error

    def write_scalars(self, step: int, scalars: Mapping[str, float]) -> None:
        for name, value in scalars.items():
            self._writer.add_scalar(name, value, step)

    def close(self) -> None:
        self._writer.close()


def train(
    recipe: Recipe,
    on_start: Callable[[Recipe, int], None] = lambda recipe, step: None,
    on_update: Callable[[Mapping[str, Any]], None] = lambda row: None,
) -> Outcome:
    """Trains the recipe to its end, resuming if its folder holds a checkpoint.

    `on_start` gets the recipe as fitted to its data and the step reached; `on_update` gets each update's metrics.
    """
    if jax.process_count() > 1:
        raise CoatError("The embedded engine runs on one host. Train on several with `python -m t5x.train`.")
    if jax.device_count() > 1 and (recipe.num_partitions > 1 or recipe.split_weights_over_data):
        logger.warning("Only T5X splits weights over devices. Here every device holds all of them.")
    with locked(recipe):
        job = prepare(recipe)
        with contextlib.closing(EmbeddedEngine(job)) as engine, stop_requests() as stop_requested:
            run = Run(job, engine, stop_requested)
            on_start(job.recipe, engine.step)
            run.start()
            while not run.finished:
                on_update(run.advance())
            return run.outcome()
