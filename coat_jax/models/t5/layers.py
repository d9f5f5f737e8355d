"""T5's building blocks, under T5X's parameter and axis names.

Shape suffixes: B batch, L input length, T target length, Q queries, S keys, E embedding, H heads, K head size,
F hidden size, V vocabulary.
"""

import functools

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen import partitioning
from jax.ad_checkpoint import checkpoint_name

from coat_jax.models.layers import ACTIVATIONS, Dense, relative_buckets
from coat_jax.models.products import COSTLY
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.dropout import Seed, drop


class Embedder(nn.Module):
    config: T5Config

    def setup(self) -> None:
        shape = (self.config.vocab_size, self.config.d_model)
        self.embedding = partitioning.param_with_axes(
            "embedding", nn.initializers.normal(1.0), shape, jnp.float32, axes=("vocab", "embed"), module=self
        )

    def __call__(self, tokens_BL: jax.Array) -> jax.Array:
        return jnp.asarray(self.embedding)[tokens_BL].astype(self.config.dtype)


class RMSNorm(nn.Module):
    config: T5Config

    @nn.compact
    def __call__(self, x_BLE: jax.Array) -> jax.Array:
        scale_E = partitioning.param_with_axes(
            "scale", nn.initializers.ones, (self.config.d_model,), jnp.float32, axes=("embed",)
        )
        # A CPU sums thirty times as slowly over the second axis of an array whose first has length one.
        x_NE = x_BLE.reshape(-1, len(scale_E)).astype(jnp.float32)
        mean_square_N1 = jnp.mean(jnp.square(x_NE), axis=-1, keepdims=True)
        normed_NE = x_NE * jax.lax.rsqrt(mean_square_N1 + self.config.norm_epsilon) * scale_E
        return normed_NE.astype(self.config.dtype).reshape(x_BLE.shape)


class Mlp(nn.Module):
    config: T5Config

    @nn.compact
    def __call__(self, x_BLE: jax.Array, seed: Seed) -> jax.Array:
        cfg = self.config
        widen = functools.partial(Dense, (cfg.d_model, cfg.d_ff), ("embed", "mlp"), lora=cfg.lora)
        hidden_BLF = ACTIVATIONS[cfg.activation](widen(name="wi_0" if cfg.gated else "wi")(x_BLE))
        if cfg.gated:
            hidden_BLF *= widen(name="wi_1")(x_BLE)
        # A CPU would compute it again within the backward pass's transposition, an element at a time.
        hidden_BLF = checkpoint_name(drop(hidden_BLF, cfg.dropout_rate, seed), COSTLY)
        return Dense((cfg.d_ff, cfg.d_model), ("mlp", "embed"), lora=cfg.lora, name="wo")(hidden_BLF)


class RelativePositionBias(nn.Module):
    config: T5Config
    bidirectional: bool

    @nn.compact
    def __call__(self, length: int) -> jax.Array:
        """The bias that every layer of a stack adds to its attention logits, by offset: `[H, 2 * length]`."""
        cfg = self.config
        table_HN = partitioning.param_with_axes(
            "rel_embedding",
            nn.initializers.normal(cfg.d_model**-0.5),
            (cfg.num_heads, cfg.relative_buckets),
            jnp.float32,
            axes=("heads", "relpos_buckets"),
        )
        buckets = relative_buckets(
            np.arange(1 - length, length + 1),
            bidirectional=self.bidirectional,
            buckets=cfg.relative_buckets,
            max_distance=cfg.relative_max_distance,
        )
        return jnp.asarray(table_HN)[:, buckets]
