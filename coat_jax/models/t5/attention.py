"""T5's three attentions, none of which scales its logits. Shape suffixes are listed in `layers`.

As in T5X, all of a head's queries share one dropout mask over the keys. That equals dropping the keys' values, which
works with any kernel.
"""

import functools

import jax
from flax import linen as nn

from coat_jax.models.attention import OffsetBias, attend
from coat_jax.models.layers import Dense
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.dropout import Seed, drop

# The keys and values, each [B, H, S, K], of the positions decoded so far.
LayerCache = tuple[jax.Array, jax.Array]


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

    def _project(self, x_BQE: jax.Array, seed: Seed) -> tuple[jax.Array, jax.Array, jax.Array]:
        """The queries, keys and values, each `[B, Q, H, K]`."""
        q_BQHK, k_BQHK, v_BQHK = (self._heads(dense(x_BQE)) for dense in (self.query, self.key, self.value))
        return q_BQHK, k_BQHK, drop(v_BQHK, self.config.dropout_rate, seed, shared_axis=3)


class EncoderAttention(_Attention):
    def __call__(self, x_BLE: jax.Array, bias: OffsetBias, mask_BL: jax.Array, seed: Seed) -> jax.Array:
        mixed_BLHK = attend(self.config.execution, *self._project(x_BLE, seed), mask_BS=mask_BL, bias=bias)
        return self.out(jax.lax.collapse(mixed_BLHK, 2))


class DecoderAttention(_Attention):
    def __call__(
        self, x_BTE: jax.Array, bias_HTS: jax.Array, cache: LayerCache | None, position: jax.Array | int, seed: Seed
    ) -> tuple[jax.Array, LayerCache | None]:
        q_BTHK, k_BSHK, v_BSHK = self._project(x_BTE, seed)
        if cache is not None:
            write = functools.partial(jax.lax.dynamic_update_slice_in_dim, start_index=position, axis=2)
            cache = write(cache[0], k_BSHK.swapaxes(1, 2)), write(cache[1], v_BSHK.swapaxes(1, 2))
            k_BSHK, v_BSHK = cache[0].swapaxes(1, 2), cache[1].swapaxes(1, 2)
        mixed_BTHK = attend(self.config.execution, q_BTHK, k_BSHK, v_BSHK, bias=bias_HTS[None])
        return self.out(jax.lax.collapse(mixed_BTHK, 2)), cache


class CrossAttention(_Attention):
    """Attention from a short target to a long prompt that never projects the prompt.

    By associativity, the few queries go through the key matrix and the few attended states through the value matrix.
    That is cheaper for targets up to about `d_kv` tokens, and decoding needs no cache of the prompt's keys and values.
    The prompt's states are then the keys and the values of all heads.
    """

    def __call__(self, x_BTE: jax.Array, encoded_BLE: jax.Array, mask_BL: jax.Array, seed: Seed) -> jax.Array:
        cfg, (batch, length, width) = self.config, x_BTE.shape
        q_NHE = self.key.back_by_head(self._heads(self.query(x_BTE.reshape(-1, width))))
        q_BTHE, states_BL1E = q_NHE.reshape(batch, length, -1, width), encoded_BLE[:, :, None]
        dropped = None if seed is None else functools.partial(drop, rate=cfg.dropout_rate, seed_2=seed, shared_axis=2)
        attended_BTHE = attend(cfg.execution, q_BTHE, states_BL1E, states_BL1E, mask_BS=mask_BL, drop=dropped)
        mixed_NHK = self.value.by_head(attended_BTHE.reshape(q_NHE.shape))
        return self.out(mixed_NHK.reshape(batch, length, -1))
