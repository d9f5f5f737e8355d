"""T5's dropout. JAX's own random bits are slow to compile and on a CPU to draw, so a mask comes from a hash."""

import math

import jax
import jax.numpy as jnp
import numpy as np

# Two random words for a mask. Without them, nothing is dropped.
Seed = jax.Array | None


def _hashed(shape: tuple[int, ...], seed_2: jax.Array) -> jax.Array:
    """A random word for each place: MurmurHash3's last steps, with a word of the seed before each product."""
    places = sum(
        jax.lax.broadcasted_iota(jnp.uint32, shape, axis) * np.uint32(math.prod(shape[axis + 1 :]) % 2**32)
        for axis in range(len(shape))
    )
    words = places + seed_2[0]
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B) + seed_2[1]
    return (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)


def seed_of(key: jax.Array) -> jax.Array:
    return jax.random.key_data(key)[-2:]


def more_seeds(seed_2: Seed, count: int, *shape: int) -> list[Seed]:
    """`count` arrays of seeds, each `[*shape, 2]`."""
    if seed_2 is None:
        return [None] * count
    words = _hashed((count, *shape, 2), seed_2)
    return list(words ^ (words >> 16))


def drop(x: jax.Array, rate: float, seed_2: Seed, shared_axis: int | None = None) -> jax.Array:
    """All places along the `shared_axis` have one mask."""
    if seed_2 is None:
        return x
    shape = tuple(1 if axis == shared_axis else size for axis, size in enumerate(x.shape))
    return jnp.where(_hashed(shape, seed_2) >= np.uint32(int(rate * 2**32)), x * (1 / (1 - rate)), 0)
