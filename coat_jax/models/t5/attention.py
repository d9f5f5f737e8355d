"""T5's attention, which doesn't scale its logits. Shape suffixes are listed in `layers`."""

import functools
from typing import Literal

import jax
import jax.numpy as jnp
from flax import linen as nn

from coat_jax.models.fused import planned_attention
from coat_jax.models.layers import Dense, in_pieces
from coat_jax.models.products import einsum
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.dropout import drop, dropout_seed
from coat_jax.models.t5.layers import bias_band
from coat_jax.models.t5.tiles import Operands, tiled_attention

MASKED = -1e10
# The prompt's states that ragged decoding reads at a time.
_KEY_BLOCK = 128
# Up to this length, the logits of all heads fit a cache.
_UNTILED = 128

# The keys and values, each [B, H, S, K], of the positions decoded so far.
LayerCache = tuple[jax.Array, jax.Array]


def fused_attention(
    q_BLHK: jax.Array,
    k_BLHK: jax.Array,
    v_BLHK: jax.Array,
    bias_HLL: jax.Array,
    mask_BL: jax.Array,
    implementation: Literal["cudnn", "xla"],
) -> jax.Array:
    """Padding goes in as lengths, because cuDNN would fold a mask into a bias for every row. It has no dropout."""
    lengths_B = jnp.maximum(mask_BL.sum(axis=1, dtype=jnp.int32), 1)
    return jax.nn.dot_product_attention(
        q_BLHK,
        k_BLHK,
        v_BLHK,
        bias_HLL[None],
        scale=1.0,
        query_seq_lengths=jnp.full_like(lengths_B, mask_BL.shape[1]),
        key_value_seq_lengths=lengths_B,
        implementation=implementation,
    )


class _Attention(nn.Module):
    config: T5Config

    def setup(self) -> None:
        cfg = self.config
        dense = functools.partial(Dense, lora=cfg.lora)
        inward = (cfg.d_model, cfg.num_heads * cfg.d_kv)
        self.query = dense(inward, ("embed", "joined_kv"), init_scale=cfg.d_kv**-0.5)
        self.key = dense(inward, ("embed", "joined_kv"))
        self.value = dense(inward, ("embed", "joined_kv"))
        self.out = dense((inward[1], inward[0]), ("joined_kv", "embed"))

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.config.num_heads, self.config.d_kv)

    def _project(self, x_BQE: jax.Array) -> list[jax.Array]:
        """The queries, keys and values, each `[B, H, Q, K]`."""
        return [self._heads(dense(x_BQE)).swapaxes(1, 2) for dense in (self.query, self.key, self.value)]

    def _mix(
        self, logits: jax.Array, values: jax.Array, seed_2: jax.Array | None, piece: jax.Array | int = 0
    ) -> jax.Array:
        """Softmax of `[..., Q, S]`, times `[..., S, K]`. Dividing after the product saves a pass over the logits."""
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        kept = drop(weights, self.config.dropout_rate, seed_2, piece).astype(values.dtype)
        mixed = einsum("...qs,...sk->...qk", kept, values, jnp.float32)
        return (mixed / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)


class EncoderAttention(_Attention):
    def __call__(self, x_BLE: jax.Array, bias: jax.Array, mask_BL: jax.Array) -> jax.Array:
        """`bias` is the `bias_band` of a block of C queries, or the bias by offset, for each block to make its own."""
        cfg, (q_BHLK, k_BHLK, v_BHLK) = self.config, self._project(x_BLE)
        padding_B1L = jnp.where(mask_BL, 0.0, MASKED)[:, None, :]
        if cfg.fused:
            operands = q_BHLK.swapaxes(1, 2), k_BHLK.swapaxes(1, 2), v_BHLK.swapaxes(1, 2), bias, mask_BL
            planned = cfg.attention != "cudnn"
            mixed_BLHK = planned_attention(*operands) if planned else fused_attention(*operands, "cudnn")
        elif cfg.attention == "heads" and x_BLE.shape[1] > _UNTILED:
            tiled = Operands(q_BHLK.swapaxes(0, 1), k_BHLK.swapaxes(0, 1), v_BHLK.swapaxes(0, 1), bias, padding_B1L)
            mixed_HBLK = tiled_attention(cfg.dropout_rate, tiled, dropout_seed(self, cfg.dropout_rate))
            mixed_BLHK = mixed_HBLK.transpose(1, 2, 0, 3).astype(x_BLE.dtype)
        else:
            mixed_BLHK = self._in_blocks(q_BHLK, k_BHLK, v_BHLK, bias, padding_B1L).swapaxes(1, 2)
        return self.out(mixed_BLHK.reshape(*mask_BL.shape, -1))

    def _in_blocks(
        self, q_BHLK: jax.Array, k_BHLK: jax.Array, v_BHLK: jax.Array, bias: jax.Array, padding_B1L: jax.Array
    ) -> jax.Array:
        length, seed_2 = q_BHLK.shape[2], dropout_seed(self, self.config.dropout_rate)
        block = self.config.query_block(length)

        def attend_block(start: jax.Array | int) -> jax.Array:
            q_BHCK, first = jax.lax.dynamic_slice_in_dim(q_BHLK, start, block, axis=2), length - block - start
            if bias.ndim == 3:
                bias_HCL = jax.lax.dynamic_slice_in_dim(bias, first, length, axis=2)
            else:
                bias_HCL = bias_band(jax.lax.dynamic_slice_in_dim(bias, first, length + block, axis=1), block)
            logits_BHCL = einsum("bhck,bhlk->bhcl", q_BHCK, k_BHLK, jnp.float32) + bias_HCL + padding_B1L[:, None]
            return self._mix(logits_BHCL, v_BHLK, seed_2, start // block)

        # The backward pass makes a block's logits again, rather than keep those of all blocks.
        return in_pieces(jax.checkpoint(attend_block) if block < length else attend_block, length, block, axis=2)


class DecoderAttention(_Attention):
    def __call__(
        self, x_BTE: jax.Array, bias_HTS: jax.Array, cache: LayerCache | None, position: jax.Array | int
    ) -> tuple[jax.Array, LayerCache]:
        q_BHTK, k_BHSK, v_BHSK = self._project(x_BTE)
        if cache is not None:
            k_BHSK = jax.lax.dynamic_update_slice_in_dim(cache[0], k_BHSK, position, axis=2)
            v_BHSK = jax.lax.dynamic_update_slice_in_dim(cache[1], v_BHSK, position, axis=2)
        logits_BHTS = einsum("bhtk,bhsk->bhts", q_BHTK, k_BHSK, jnp.float32) + bias_HTS
        mixed_BTHK = self._mix(logits_BHTS, v_BHSK, dropout_seed(self, self.config.dropout_rate)).swapaxes(1, 2)
        return self.out(mixed_BTHK.reshape(*x_BTE.shape[:2], -1)), (k_BHSK, v_BHSK)


def _attend_ragged(q_BQE: jax.Array, encoded_BLE: jax.Array, mask_BL: jax.Array) -> jax.Array:
    """A running softmax over each row's real states alone. A decoding step on a CPU is bound by reading them."""
    queries, width = q_BQE.shape[1:]

    def add_block(row: jax.Array, block: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        (peak_Q1, total_Q1, mixed_QE), start = sums, block * _KEY_BLOCK
        states_SE = jax.lax.dynamic_slice(encoded_BLE, (row, start, 0), (1, _KEY_BLOCK, width))[0]
        real_1S = jax.lax.dynamic_slice(mask_BL, (row, start), (1, _KEY_BLOCK))
        logits_QS = jnp.where(real_1S, einsum("se,qe->sq", states_SE, q_BQE[row], jnp.float32).T, MASKED)
        new_peak_Q1 = jnp.maximum(peak_Q1, logits_QS.max(axis=1, keepdims=True))
        weights_QS, faded_Q1 = jnp.exp(logits_QS - new_peak_Q1), jnp.exp(peak_Q1 - new_peak_Q1)
        added_QE = einsum("qs,se->qe", weights_QS.astype(states_SE.dtype), states_SE, jnp.float32)
        return new_peak_Q1, total_Q1 * faded_Q1 + weights_QS.sum(axis=1, keepdims=True), mixed_QE * faded_Q1 + added_QE

    def attend_row(row: jax.Array) -> jax.Array:
        empty = jnp.full((queries, 1), MASKED), jnp.ones((queries, 1)), jnp.zeros((queries, width))
        blocks = -(-mask_BL[row].sum() // _KEY_BLOCK)
        _, total_Q1, mixed_QE = jax.lax.fori_loop(0, blocks, functools.partial(add_block, row), empty)
        return (mixed_QE / total_Q1).astype(q_BQE.dtype)

    return jax.lax.map(attend_row, jnp.arange(len(q_BQE)))


class CrossAttention(_Attention):
    """Attention from a short target to a long prompt that never projects the prompt.

    By associativity, the few queries go through the key matrix and the few attended states through the value matrix.
    That is cheaper for targets up to about `d_kv` tokens, and decoding needs no cache of the prompt's keys and values.
    """

    def __call__(self, x_BTE: jax.Array, encoded_BLE: jax.Array, mask_BL: jax.Array) -> jax.Array:
        batch, length, width = x_BTE.shape
        q_NHE = self.key.back_by_head(self._heads(self.query(x_BTE.reshape(-1, width))))
        q_BQE = q_NHE.reshape(batch, -1, width)
        if self.config.ragged_decoding:
            attended_BQE = _attend_ragged(q_BQE, encoded_BLE, mask_BL)
        else:
            logits_BQL = einsum("bqe,ble->bql", q_BQE, encoded_BLE, jnp.float32)
            logits_BQL += jnp.where(mask_BL, 0.0, MASKED)[:, None, :]
            attended_BQE = self._mix(logits_BQL, encoded_BLE, dropout_seed(self, self.config.dropout_rate))
        mixed_NHK = self.value.by_head(attended_BQE.reshape(q_NHE.shape))
        return self.out(mixed_NHK.reshape(batch, length, -1))
