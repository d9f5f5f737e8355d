"""AdamW with clipping, under linear warm-up and decay."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, Params
from coat_jax.models.lora import trained, with_trained
from coat_jax.training.workload import OptimizerSettings

# Maps the weights to a tree that says which of them decay. Without it, all do.
Decayed = Callable[[Params], Params] | None


def learning_rate(schedule: OptimizerSettings, updates_done: jax.Array | int) -> jax.Array:
    """The rate of the next update. As in Transformers, which the authors trained with, warm-up starts from 0."""
    rising = updates_done / max(schedule.warmup_steps, 1)
    falling = (schedule.decay_steps - updates_done) / (schedule.decay_steps - schedule.warmup_steps)
    return schedule.learning_rate * jnp.where(updates_done < schedule.warmup_steps, rising, jnp.maximum(falling, 0))


def _clipping(most: float) -> optax.GradientTransformation:
    """Optax's own divides each tensor, which XLA does in a pass and a copy of its own. A product joins AdamW's pass."""

    def clip(gradient: optax.Updates, _: optax.Params | None) -> Any:
        return optax.tree.scale(most / jnp.maximum(optax.tree.norm(gradient), most), gradient)

    return optax.stateless(clip)


def make_optimizer(schedule: OptimizerSettings, decayed: Decayed = None) -> optax.GradientTransformation:
    return optax.chain(
        _clipping(schedule.clip_norm),
        optax.adamw(
            lambda count: learning_rate(schedule, jnp.asarray(count)),
            b1=schedule.adam_b1,
            b2=schedule.adam_b2,
            eps=schedule.adam_epsilon,
            weight_decay=schedule.weight_decay,
            mask=decayed,
        ),
    )


@functools.cache
def _update_function(schedule: OptimizerSettings, decayed: Decayed) -> Callable[..., tuple[Params, optax.OptState]]:
    """One function for each schedule, so that models that are trained alike share its compiled program."""

    def update(params: Params, state: optax.OptState, gradient: Params) -> tuple[Any, optax.OptState]:
        updates, state = make_optimizer(schedule, decayed).update(gradient, state, params)
        return optax.apply_updates(params, updates), state

    return update


class OptaxLearner:
    """A `Learner` for weights of these shapes. Either `start` it, or set its weights and state to saved ones."""

    params: Params
    optimizer_state: optax.OptState

    def __init__(
        self, layout: MeshLayout, schedule: OptimizerSettings, shapes: Params, decayed: Decayed = None
    ) -> None:
        self.layout, self.step, self._optimizer = layout, 0, make_optimizer(schedule, decayed)
        self.state_shapes = jax.eval_shape(self._optimizer.init, trained(shapes))
        self.param_specs = jax.tree.broadcast(layout.param_specs, shapes)
        weights = trained(self.param_specs)
        self.state_specs = moments = optax.tree_map_params(
            self._optimizer,
            lambda _, spec: spec,
            self.state_shapes,
            weights,
            transform_non_params=lambda _: PartitionSpec(),
        )
        update = _update_function(schedule, decayed)
        self.update = layout.partition(update, (weights, moments, weights), (weights, moments), (0, 1))
        self.initialise = layout.partition(self._optimizer.init, (weights,), moments)

    def lowered_update(self, shapes: Params) -> jax.stages.Lowered:
        """From the shapes of the `trained` weights alone. Once it is compiled, `apply_gradient` finds it."""
        weights = self.layout.placed(trained(self.param_specs), shapes)
        state = self.layout.placed(self.state_specs, self.state_shapes)
        lowered: jax.stages.Lowered = self.update.lower(weights, state, weights)
        return lowered

    def start(self, params: Params) -> None:
        """Updates overwrite the weights, so it takes a copy."""
        self.params = jax.device_put(params, self.layout.shardings(self.param_specs, params), may_alias=False)
        self.optimizer_state = jax.block_until_ready(self.initialise(trained(self.params)))

    def apply_gradient(self, gradient: Params) -> None:
        updated = self.update(trained(self.params), self.optimizer_state, gradient)
        part, self.optimizer_state = jax.block_until_ready(updated)
        self.params = with_trained(self.params, part)
        self.step += 1
