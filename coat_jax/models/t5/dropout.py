"""T5's dropout. On a CPU, JAX's own random bits cost more than attention's products, so a mask comes from a hash."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn


def dropout_seed(module: nn.Module, rate: float) -> jax.Array | None:
    """Two random words, only when `apply` was given a `dropout` key, so that nothing is dropped by accident."""
    if rate == 0 or not module.has_rng("dropout"):
        return None
    return jax.random.bits(module.make_rng("dropout"), (2,), jnp.uint32)


def kept(shape: tuple[int, ...], rate: float, seed_2: jax.Array, piece: jax.Array | int = 0) -> jax.Array:
    """Which elements stay. The pieces of a larger array, all of this shape, are told apart by their numbers."""
    first = jnp.asarray(piece, jnp.uint32) * np.uint32(math.prod(shape) % 2**32)
    places = first + sum(
        jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(math.prod(shape[axis + 1 :]) % 2**32)
        for axis in range(len(shape))
    )
    # MurmurHash3's last steps, with a word of the seed before each product.
    words = places + seed_2[0]
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B) + seed_2[1]
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words >= np.uint32(int(rate * 2**32))


def drop(x: jax.Array, rate: float, seed_2: jax.Array | None, piece: jax.Array | int = 0) -> jax.Array:
    return x if seed_2 is None else jnp.where(kept(x.shape, rate, seed_2, piece), x * (1 / (1 - rate)), 0)


def dropout(module: nn.Module, x: jax.Array, rate: float) -> jax.Array:
    return drop(x, rate, dropout_seed(module, rate))
