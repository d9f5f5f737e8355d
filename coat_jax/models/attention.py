"""T5's attention, which doesn't scale its logits. Shape suffixes are listed in `layers`."""

import jax
import jax.numpy as jnp
from flax import linen as nn

from coat_jax.models.config import T5Config
from coat_jax.models.layers import Dense, dropout, einsum

MASKED = -1e10

# The keys and values, each [B, H, S, K], of the positions decoded so far.
LayerCache = tuple[jax.Array, jax.Array]


class _Attention(nn.Module):
    config: T5Config

    def setup(self) -> None:
        cfg = self.config
        inward = (cfg.d_model, cfg.num_heads * cfg.d_kv)
        self.query = Dense(inward, ("embed", "joined_kv"), init_scale=cfg.d_kv**-0.5)
        self.key = Dense(inward, ("embed", "joined_kv"))
        self.value = Dense(inward, ("embed", "joined_kv"))
        self.out = Dense((inward[1], inward[0]), ("joined_kv", "embed"))

    def _heads(self, x: jax.Array) -> jax.Array:
        return x.reshape(*x.shape[:-1], self.config.num_heads, self.config.d_kv)

    def _mix(self, spec: str, logits: jax.Array, values: jax.Array) -> jax.Array:
        """Softmax, then the product with the values. Dividing after the product saves a pass over the logits."""
        weights = jnp.exp(logits - jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True)))
        kept = dropout(self, weights, self.config.dropout_rate).astype(values.dtype)
        return (einsum(spec, kept, values, jnp.float32) / weights.sum(axis=-1, keepdims=True)).astype(values.dtype)


class SelfAttention(_Attention):
    def __call__(
        self,
        x_BQE: jax.Array,
        band_HCW: jax.Array,
        mask_BS: jax.Array | None = None,
        cache: LayerCache | None = None,
        position: jax.Array | int = 0,
    ) -> tuple[jax.Array, LayerCache]:
        """`band_HCW` is the bias `[H, Q, S]`, or a band of `RelativePositionBias` to attend C queries at a time."""
        q_BHQK, k_BHSK, v_BHSK = (self._heads(f(x_BQE)).swapaxes(1, 2) for f in (self.query, self.key, self.value))
        if cache is not None:
            k_BHSK = jax.lax.dynamic_update_slice_in_dim(cache[0], k_BHSK, position, axis=2)
            v_BHSK = jax.lax.dynamic_update_slice_in_dim(cache[1], v_BHSK, position, axis=2)

        def attend(q_BHQK: jax.Array, bias_HQS: jax.Array) -> jax.Array:
            logits_BHQS = einsum("bhqk,bhsk->bhqs", q_BHQK, k_BHSK, jnp.float32) + bias_HQS
            if mask_BS is not None:
                logits_BHQS += jnp.where(mask_BS, 0.0, MASKED)[:, None, None, :]
            return self._mix("bhqs,bhsk->bhqk", logits_BHQS, v_BHSK).swapaxes(1, 2)

        length, block = x_BQE.shape[1], band_HCW.shape[1]

        def attend_from(start: jax.Array) -> jax.Array:
            bias_HCS = jax.lax.dynamic_slice_in_dim(band_HCW, length - block - start, length, axis=2)
            return attend(jax.lax.dynamic_slice_in_dim(q_BHQK, start, block, axis=2), bias_HCS)

        if block == length:
            mixed = attend(q_BHQK, band_HCW)
        else:
            mixed = jax.lax.map(attend_from, jnp.arange(0, length, block)).swapaxes(0, 1)
        return self.out(mixed.reshape(*x_BQE.shape[:2], -1)), (k_BHSK, v_BHSK)


class CrossAttention(_Attention):
    """Attention from a short target to a long prompt that never projects the prompt.

    By associativity, the few queries go through the key matrix and the few attended states through the value matrix.
    That is cheaper for targets up to about `d_kv` tokens, and decoding needs no cache of the prompt's keys and values.
    """

    def __call__(self, x_BTE: jax.Array, encoded_BLE: jax.Array, mask_BL: jax.Array) -> jax.Array:
        batch, length, width = x_BTE.shape
        q_BTHE = einsum("bthk,ehk->bthe", self._heads(self.query(x_BTE)), self._heads(self.key.kernel))
        logits_BQL = einsum("bqe,ble->bql", q_BTHE.reshape(batch, -1, width), encoded_BLE, jnp.float32)
        logits_BQL += jnp.where(mask_BL, 0.0, MASKED)[:, None, :]
        attended_BTHE = self._mix("bql,ble->bqe", logits_BQL, encoded_BLE).reshape(q_BTHE.shape)
        mixed_BTHK = einsum("bthe,ehk->bthk", attended_BTHE, self._heads(self.value.kernel))
        return self.out(mixed_BTHK.reshape(batch, length, -1))
