"""A few queries' attention to long, padded rows on a CPU, where the time goes into reading the keys."""

import functools

import jax
import jax.numpy as jnp

from coat_jax.models.attention.plain import MASKED
from coat_jax.models.products import einsum

# The keys that are read at a time.
KEY_BLOCK = 128


def ragged_attention(q_BQK: jax.Array, k_BSK: jax.Array, v_BSK: jax.Array, mask_BS: jax.Array) -> jax.Array:
    """A running softmax over each row's real keys alone, for one key head. Its loops have no gradient."""
    queries, size = q_BQK.shape[1:]

    def add_block(row: jax.Array, block: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        (peak_Q1, total_Q1, mixed_QK), start = sums, block * KEY_BLOCK
        k_SK = jax.lax.dynamic_slice(k_BSK, (row, start, 0), (1, KEY_BLOCK, size))[0]
        v_SK = k_SK if v_BSK is k_BSK else jax.lax.dynamic_slice(v_BSK, (row, start, 0), (1, KEY_BLOCK, size))[0]
        real_1S = jax.lax.dynamic_slice(mask_BS, (row, start), (1, KEY_BLOCK))
        logits_QS = jnp.where(real_1S, einsum("sk,qk->sq", k_SK, q_BQK[row], jnp.float32).T, MASKED)
        new_peak_Q1 = jnp.maximum(peak_Q1, logits_QS.max(axis=1, keepdims=True))
        weights_QS, faded_Q1 = jnp.exp(logits_QS - new_peak_Q1), jnp.exp(peak_Q1 - new_peak_Q1)
        added_QK = einsum("qs,sk->qk", weights_QS.astype(v_SK.dtype), v_SK, jnp.float32)
        return new_peak_Q1, total_Q1 * faded_Q1 + weights_QS.sum(axis=1, keepdims=True), mixed_QK * faded_Q1 + added_QK

    def attend_row(row: jax.Array) -> jax.Array:
        empty = jnp.full((queries, 1), MASKED), jnp.ones((queries, 1)), jnp.zeros((queries, size))
        blocks = -(-mask_BS[row].sum() // KEY_BLOCK)
        _, total_Q1, mixed_QK = jax.lax.fori_loop(0, blocks, functools.partial(add_block, row), empty)
        return (mixed_QK / total_Q1).astype(q_BQK.dtype)

    return jax.lax.map(attend_row, jnp.arange(len(q_BQK)))
