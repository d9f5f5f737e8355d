"""One decoder-only network for Llama, Qwen and GPT-2. Its layers are stacked and run in a loop, so it compiles fast.

Shape suffixes: B rows, G groups of rows that share a prefix, Q new tokens, S keys, T target length, D layers,
E embedding, N query heads, H key heads, M query heads for each key head, K head size, F hidden size, V vocabulary.
"""

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen import partitioning

from coat_jax.devices.layout import Params
from coat_jax.models.attention import Seen, attend
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.layers import ACTIVATIONS, INIT_SCALE, Dense, Key, dropout_rngs, einsum, plain_dropout, rotated

# The cosines and the sines, each [B, Q, 1, R].
Rotation = tuple[jax.Array, jax.Array]


def _frequencies(config: DecoderConfig) -> np.ndarray:
    plain_R = config.rope_theta ** -(np.arange(0, config.d_kv, 2) / config.d_kv)
    scaling: dict[str, Any] = dict(config.rope_scaling)
    if not scaling:
        return plain_R
    slowed_R = plain_R / scaling["factor"]
    if scaling["rope_type"] == "linear":
        return slowed_R
    # Llama 3 slows the waves that turn few times within its first training's length, and blends those between.
    turns_R = scaling["original_max_position_embeddings"] * plain_R / (2 * np.pi)
    kept_R = np.interp(turns_R, [scaling["low_freq_factor"], scaling["high_freq_factor"]], [0, 1])
    return kept_R * plain_R + (1 - kept_R) * slowed_R


def rotation_at(config: DecoderConfig, positions_BQ: jax.Array) -> Rotation:
    """Rotary positions (Su et al., 2021), where R is half of a head's size.

    They are in float32, whatever the model's dtype: bfloat16 can't tell positions beyond 256 apart.
    """
    angles_BQ1R = positions_BQ[:, :, None, None].astype(jnp.float32) * _frequencies(config).astype(np.float32)
    return jnp.cos(angles_BQ1R), jnp.sin(angles_BQ1R)


class Cache(NamedTuple):
    """The keys and values of some tokens, in every layer."""

    keys_GDHSK: jax.Array
    values_GDHSK: jax.Array


# A cache, and the mask `[B, S]` of what each row reads of it.
Past = tuple[Cache, jax.Array]


class Norm(nn.Module):
    """GPT-2's LayerNorm, or the others' RMSNorm."""

    config: DecoderConfig
    axis: str = "embed"

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def vector(name: str, init: Any) -> jax.Array:
            return jnp.asarray(partitioning.param_with_axes(name, init, x.shape[-1:], jnp.float32, axes=(self.axis,)))

        cfg, x = self.config, x.astype(jnp.float32)
        if cfg.is_gpt2:
            x -= x.mean(axis=-1, keepdims=True)
        x *= jax.lax.rsqrt(jnp.square(x).mean(axis=-1, keepdims=True) + cfg.norm_epsilon)
        x *= vector("scale", nn.initializers.ones)
        if cfg.is_gpt2:
            x += vector("bias", nn.initializers.zeros)
        return x.astype(cfg.dtype)


class CausalAttention(nn.Module):
    config: DecoderConfig

    @nn.compact
    def __call__(
        self, x_BQE: jax.Array, rotation: Rotation | None, earlier: Sequence[Seen]
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        cfg = self.config

        def project(name: str, heads: int) -> jax.Array:
            shape = (cfg.d_model, heads * cfg.d_kv)
            dense = Dense(shape, ("embed", "joined_kv"), biased=cfg.biased_qkv, lora=cfg.lora, name=name)
            return dense(x_BQE).reshape(*x_BQE.shape[:2], heads, cfg.d_kv)

        if cfg.is_gpt2:  # One matrix, so that an adapter for it is PEFT's.
            q_BQNK, k_BQHK, v_BQHK = jnp.split(project("qkv", 3 * cfg.num_heads), 3, axis=2)
        else:
            q_BQNK = project("query", cfg.num_heads)
            k_BQHK, v_BQHK = project("key", cfg.num_kv_heads), project("value", cfg.num_kv_heads)
        if cfg.norms_heads:
            q_BQNK, k_BQHK = Norm(cfg, "kv", name="query_norm")(q_BQNK), Norm(cfg, "kv", name="key_norm")(k_BQHK)
        if rotation is not None:
            q_BQNK, k_BQHK = rotated(q_BQNK, rotation), rotated(k_BQHK, rotation)
        mixed_BQNK = attend(cfg.execution, q_BQNK * cfg.d_kv**-0.5, k_BQHK, v_BQHK, causal=True, earlier=earlier)
        shape = (cfg.num_heads * cfg.d_kv, cfg.d_model)
        out = Dense(shape, ("joined_kv", "embed"), biased=cfg.biased_out, lora=cfg.lora, name="out")
        return out(mixed_BQNK.reshape(*x_BQE.shape[:2], -1), jnp.float32), (
            k_BQHK.swapaxes(1, 2),
            v_BQHK.swapaxes(1, 2),
        )


class CausalMlp(nn.Module):
    config: DecoderConfig

    @nn.compact
    def __call__(self, x_BQE: jax.Array) -> jax.Array:
        cfg = self.config
        dense = functools.partial(Dense, biased=cfg.biased_mlp, lora=cfg.lora)
        widen, activation = functools.partial(dense, (cfg.d_model, cfg.d_ff), ("embed", "mlp")), cfg.activation
        hidden_BQF = widen(name="up")(x_BQE)
        if cfg.is_gpt2:
            hidden_BQF = ACTIVATIONS[activation](hidden_BQF)
        else:
            hidden_BQF *= ACTIVATIONS[activation](widen(name="gate")(x_BQE))
        return dense((cfg.d_ff, cfg.d_model), ("mlp", "embed"), name="down")(hidden_BQF, jnp.float32)


class CausalLayer(nn.Module):
    """The states between layers are float32, whatever the dtype of the products."""

    config: DecoderConfig

    @nn.compact
    def __call__(
        self,
        x_BQE: jax.Array,
        caches: Sequence[tuple[jax.Array, jax.Array]],
        masks: Sequence[jax.Array],
        rotation: Rotation | None,
    ) -> tuple[jax.Array, tuple[jax.Array, jax.Array]]:
        cfg = self.config
        earlier = [Seen(*cache, mask_BS) for cache, mask_BS in zip(caches, masks, strict=True)]
        normed_BQE = Norm(cfg, name="pre_attention_norm")(x_BQE)
        attended_BQE, own = CausalAttention(cfg, name="attention")(normed_BQE, rotation, earlier)
        x_BQE += plain_dropout(self, attended_BQE, cfg.dropout_rate)
        x_BQE += plain_dropout(
            self, CausalMlp(cfg, name="mlp")(Norm(cfg, name="pre_mlp_norm")(x_BQE)), cfg.dropout_rate
        )
        return partitioning.with_sharding_constraint(x_BQE, ("batch", "length", "embed")), own


class EmbeddingTable(nn.Module):
    shape: tuple[int, int]
    rows_axis: str

    def setup(self) -> None:
        init, axes = nn.initializers.normal(INIT_SCALE), (self.rows_axis, "embed")
        self.embedding = partitioning.param_with_axes(
            "embedding", init, self.shape, jnp.float32, axes=axes, module=self
        )

    def __call__(self, ids_BQ: jax.Array) -> jax.Array:
        """Only padding can lie beyond the table: real tokens are checked before they get here."""
        return jnp.take(self.embedding, ids_BQ, axis=0, mode="clip")


class CausalNetwork(nn.Module):
    config: DecoderConfig

    def setup(self) -> None:
        cfg = self.config
        self.token_embedder = EmbeddingTable((cfg.vocab_size, cfg.d_model), "vocab")
        if cfg.is_gpt2:
            self.position_embedder = EmbeddingTable((cfg.positions, cfg.d_model), "abspos_buckets")
        self.layers = partitioning.scan_with_axes(
            nn.remat(CausalLayer, prevent_cse=False) if cfg.execution.remat else CausalLayer,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=(1, nn.broadcast, nn.broadcast),
            out_axes=1,
            length=cfg.num_layers,
        )(cfg)
        self.final_norm = Norm(cfg)
        if not cfg.tied_output:
            self.logits_dense = Dense((cfg.d_model, cfg.vocab_size), ("embed", "vocab"))

    def read(self, tokens_BQ: jax.Array, pasts: Sequence[Past] = ()) -> tuple[jax.Array, Cache]:
        """The states `[B, Q, E]` and the cache of tokens that follow all that a row reads of the `pasts`."""
        cfg, masks = self.config, [mask_BS for _, mask_BS in pasts]
        first_B1 = sum(mask_BS.sum(axis=1, keepdims=True) for mask_BS in masks)
        positions_BQ = jnp.broadcast_to(first_B1 + jnp.arange(tokens_BQ.shape[1]), tokens_BQ.shape)
        x_BQE, rotation = self.token_embedder(tokens_BQ), None
        if cfg.is_gpt2:
            x_BQE = plain_dropout(self, x_BQE + self.position_embedder(positions_BQ), cfg.dropout_rate)
        else:
            rotation = rotation_at(cfg, positions_BQ)
        x_BQE, own = self.layers(x_BQE, [cache for cache, _ in pasts], masks, rotation)
        return self.final_norm(x_BQE), Cache(*own)

    def logits(self, states: jax.Array) -> jax.Array:
        """`[..., E]` to `[..., V]`, in float32."""
        if self.config.tied_output:
            return einsum("...e,ve->...v", states, self.token_embedder.embedding, jnp.float32)
        return self.logits_dense(states, jnp.float32)

    def __call__(self, tokens_BQ: jax.Array) -> jax.Array:
        return self.logits(self.read(tokens_BQ)[0])


def read(
    config: DecoderConfig, params: Params, tokens_BQ: jax.Array, pasts: Sequence[Past] = (), key: Key = None
) -> tuple[jax.Array, Cache]:
    """`CausalNetwork.read` with these weights. Dropout is on exactly when there is a key."""
    result: Any = CausalNetwork(config).apply(
        {"params": params}, tokens_BQ, pasts, method="read", rngs=dropout_rngs(key)
    )
    states_BQE, cache = result
    return states_BQE, cache


def logits(config: DecoderConfig, params: Params, states: jax.Array) -> jax.Array:
    return jnp.asarray(CausalNetwork(config).apply({"params": params}, states, method="logits"))


def states_at(states_BQE: jax.Array, places_BT: jax.Array) -> jax.Array:
    """`[B, T, E]`. Places beyond a row are those of padding."""
    return jnp.take_along_axis(states_BQE, places_BT[..., None], axis=1, mode="clip")
