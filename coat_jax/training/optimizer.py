"""AdamW with clipping, under linear warm-up and decay."""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import optax

from coat_jax.training.recipe import Recipe


@dataclasses.dataclass(frozen=True, kw_only=True)
class Schedule:
    """What the optimiser reads of a `Recipe`, for training that has none."""

    learning_rate: float
    warmup_steps: int
    decay_steps: int
    weight_decay: float
    clip_norm: float
    adam_b1: float = Recipe.model_fields["adam_b1"].default
    adam_b2: float = Recipe.model_fields["adam_b2"].default
    adam_epsilon: float = Recipe.model_fields["adam_epsilon"].default


def learning_rate(recipe: Recipe | Schedule, updates_done: jax.Array | int) -> jax.Array:
    """The rate of the next update. As in Transformers, which the authors trained with, warm-up starts from 0."""
    rising = updates_done / max(recipe.warmup_steps, 1)
    falling = (recipe.decay_steps - updates_done) / (recipe.decay_steps - recipe.warmup_steps)
    return recipe.learning_rate * jnp.where(updates_done < recipe.warmup_steps, rising, jnp.maximum(falling, 0))


def make_optimizer(
    recipe: Recipe | Schedule, decayed: Callable[[Any], Any] | None = None
) -> optax.GradientTransformation:
    """`decayed` maps the weights to a tree that says which of them decay; without it, all do."""
    return optax.chain(
        optax.clip_by_global_norm(recipe.clip_norm),
        optax.adamw(
            lambda count: learning_rate(recipe, jnp.asarray(count)),
            b1=recipe.adam_b1,
            b2=recipe.adam_b2,
            eps=recipe.adam_epsilon,
            weight_decay=recipe.weight_decay,
            mask=decayed,
        ),
    )
