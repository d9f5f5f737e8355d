"""A T5X trainer whose updates are `Run`'s.

T5X calls `train` for one update at a time, with the iterator of `batches`. Saving is `Run`'s too, through T5X's
checkpoint manager: T5X's own loop counts periods from the latest restart, and saves before it validates.
"""

import concurrent.futures
import contextlib
import os
from collections.abc import Iterator, Mapping
from typing import Any

import jax
from t5x import checkpoints, trainer, utils

from coat_jax.devices.layout import Params
from coat_jax.models.checkpoints import absolute
from coat_jax.models.lora import trained, with_trained
from coat_jax.t5x_engine import placement
from coat_jax.t5x_engine.messages import plain_errors
from coat_jax.terminal import show
from coat_jax.training.job import Job
from coat_jax.training.optimizer import learning_rate
from coat_jax.training.run import Run
from coat_jax.training.step import StopRequests
from coat_jax.training.trackers import start_trackers


def _trained_state(state: Any) -> Any:
    """Without an adapter's frozen base, which is neither updated nor saved."""
    return state.replace_params(trained(state.params))


class CoatTrainer(trainer.Trainer):
    """Also the `Engine` of its `Run`."""

    train_state: Any

    def __init__(self, job: Job, stop: StopRequests, **t5x_arguments: Any) -> None:
        super().__init__(
            **t5x_arguments, learning_rate_fn=lambda n: learning_rate(job.recipe.optimizer, n), num_microbatches=None
        )
        axes, partitioner = _trained_state(self._train_state_axes), self._partitioner
        self.layout = placement.mesh_layout(partitioner, self._train_state_axes.params)
        if job.family.config.lora:
            with_base = placement.put_params(self.layout, job.take_initial_params())
            self.train_state = self.train_state.replace_params(with_trained(with_base, self.params))
        self.step = int(utils.get_local_data(self.train_state.step))
        self._apply = placement.update_program(partitioner, axes, job.recipe.optimizer)
        self._checkpoints = checkpoints.OrbaxCheckpointManagerInterface(
            os.fspath(absolute(job.folder.path)), _trained_state(self.train_state), partitioner
        )
        self._held = contextlib.ExitStack()
        with self._ending_on_error():
            writers = [self.train_metrics_manager.write_scalars, *start_trackers(job.recipe, self._held)]
            self._run = Run(job, self, stop, writers)
            self._run.start()

    @contextlib.contextmanager
    def _ending_on_error(self) -> Iterator[None]:
        """T5X doesn't close a trainer that fails or is stopped, so its trackers are told here."""
        with plain_errors(), self._held as held:
            yield
            self._held = held.pop_all()

    @property
    def stop_training(self) -> bool:
        """T5X's actions may ask for a stop too, but their silence mustn't undo an early stop."""
        return self._asked_to_stop or self._run.stopped_early

    @stop_training.setter
    def stop_training(self, stop: bool) -> None:
        self._asked_to_stop = stop

    @property
    def params(self) -> Params:
        params: Params = self.train_state.params
        return params

    @property
    def optimizer_state(self) -> Any:
        return self.train_state.param_states

    def apply_gradient(self, gradient: Params) -> None:
        state = jax.block_until_ready(self._apply(_trained_state(self.train_state), gradient))
        self.train_state = state.replace_params(with_trained(self.params, state.params))
        self.step += 1

    def save(self) -> None:
        self.train_metrics_manager.flush()
        self._checkpoints.save(_trained_state(self.train_state))
        self._checkpoints.wait_until_finished()

    def compile_train(self, batch: Any) -> None:
        """Nothing to do: each length bucket is compiled when it is first met."""

    def train(self, batch_iter: Any, num_steps: int, start_step: int | None = None) -> concurrent.futures.Future[Any]:
        summary: concurrent.futures.Future[Any] = concurrent.futures.Future()
        row: Mapping[str, Any] = {}
        with self._ending_on_error():
            for _ in range(num_steps):
                if not self._run.finished:
                    row = self._run.advance(batch.picks for batch in batch_iter)
        summary.set_result(row)
        return summary

    def close(self) -> None:
        self._checkpoints.close()
        self._held.close()
        super().close()
        if jax.process_index() == 0:
            show(self._run.outcome().describe())
