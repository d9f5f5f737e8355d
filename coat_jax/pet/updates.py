"""The training loop that all of PET's models share."""

import dataclasses
import functools
import math
from collections.abc import Iterable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from coat_jax.errors import TrainingDiverged
from coat_jax.models.t5 import Params
from coat_jax.pet.batches import Arrays, Query
from coat_jax.pet.heads import Head
from coat_jax.pet.language_models import LanguageModel
from coat_jax.pet.losses import Loss
from coat_jax.pet.networks import Network
from coat_jax.pet.scoring import Tick, no_tick
from coat_jax.training.optimizer import Schedule, make_optimizer


@dataclasses.dataclass(frozen=True)
class Term:
    """A part of an update's loss: `weight` times the sum of `loss` over the queries, as `head` reads them."""

    head: Head
    loss: Loss
    queries: Sequence[Query]
    weight: float
    targets_NC: np.ndarray | None = None
    tokens_CK: np.ndarray | None = None


@functools.partial(jax.jit, static_argnums=(0, 1, 2), donate_argnums=4)
def _add_gradient(
    network: Network, head: Head, loss: Loss, params: Params, total: Params, arrays: Arrays, inputs: tuple[Any, ...]
) -> tuple[Params, jax.Array]:
    tokens_CK, targets_NC, weight, seed = inputs
    value, gradient = jax.value_and_grad(
        lambda p: weight * loss(head(network, p, arrays, tokens_CK, jax.random.key(seed)), targets_NC)
    )(params)
    return jax.tree.map(jnp.add, total, gradient), value


def _decayed(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key not in ("bias", "scale"), params)


@functools.partial(jax.jit, static_argnums=0)
def _start(schedule: Schedule, params: Params) -> tuple[Params, optax.OptState, Params]:
    """A copy of the weights for the updates to overwrite, the optimiser's state, and a gradient of zeros."""
    state = make_optimizer(schedule, _decayed).init(params)
    return jax.tree.map(jnp.copy, params), state, jax.tree.map(jnp.zeros_like, params)


@functools.partial(jax.jit, static_argnums=0, donate_argnums=(1, 2, 3))
def _update(schedule: Schedule, params: Params, state: optax.OptState, total: Params) -> tuple[Any, ...]:
    changes, state = make_optimizer(schedule, _decayed).update(total, state, params)
    return optax.apply_updates(params, changes), state, jax.tree.map(jnp.zeros_like, total), optax.tree.norm(total)


def run_updates(
    model: LanguageModel,
    schedule: Schedule,
    updates: Iterable[Sequence[Term]],
    rng: np.random.Generator,
    tick: Tick = no_tick,
) -> tuple[LanguageModel, np.ndarray]:
    """A trained copy of the model, and each update's loss. An update is made however many batches its terms take."""
    (params, state, total), losses = _start(schedule, model.params), []
    for step, terms in enumerate(updates, 1):
        values = []
        for term in terms:
            for batch in model.network.batches(term.queries, model.batch_tokens):
                targets_NC = term.targets_NC
                if targets_NC is not None:
                    targets_NC = np.pad(targets_NC[batch.members], ((0, batch.capacity - len(batch.members)), (0, 0)))
                inputs = (term.tokens_CK, targets_NC, np.float32(term.weight), rng.integers(2**31, dtype=np.int32))
                total, value = _add_gradient(model.network, term.head, term.loss, params, total, batch.arrays, inputs)
                values.append(value)
        params, state, total, norm = _update(schedule, params, state, total)
        losses.append(sum(map(float, values)))
        if not math.isfinite(losses[-1] + float(norm)):
            raise TrainingDiverged(f"The loss or its gradient isn't finite at update {step}. Lower the learning rate.")
        tick(1)
    return dataclasses.replace(model, params=params), np.array(losses, np.float32)
