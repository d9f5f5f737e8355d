"""The T5 encoder-decoder (Raffel et al., 2020) with T5X's parameter tree. Shape suffixes are listed in `layers`.

Prompts and targets are padded on the right, and id 0 starts the decoder. Dropout is on exactly when `apply` gets a
`dropout` key.
"""

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen import partitioning

from coat_jax.devices.layout import Params
from coat_jax.models.layers import Dense, Key, dropout_rngs
from coat_jax.models.products import einsum
from coat_jax.models.t5.attention import MASKED, CrossAttention, DecoderAttention, EncoderAttention, LayerCache
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.dropout import dropout
from coat_jax.models.t5.layers import Embedder, Mlp, RelativePositionBias, RMSNorm, bias_band


def _residual(layer: nn.Module, x_BLE: jax.Array, update_BLE: jax.Array, rate: float) -> jax.Array:
    return partitioning.with_sharding_constraint(x_BLE + dropout(layer, update_BLE, rate), ("batch", "length", "embed"))


class EncoderLayer(nn.Module):
    config: T5Config

    @nn.compact
    def __call__(self, x_BLE: jax.Array, bias: jax.Array, mask_BL: jax.Array) -> jax.Array:
        cfg = self.config
        normed_BLE = RMSNorm(cfg, name="pre_attention_layer_norm")(x_BLE)
        attended_BLE = EncoderAttention(cfg, name="attention")(normed_BLE, bias, mask_BL)
        x_BLE = _residual(self, x_BLE, attended_BLE, cfg.dropout_rate)
        normed_BLE = RMSNorm(cfg, name="pre_mlp_layer_norm")(x_BLE)
        return _residual(self, x_BLE, Mlp(cfg, name="mlp")(normed_BLE), cfg.dropout_rate)


class DecoderLayer(nn.Module):
    config: T5Config

    @nn.compact
    def __call__(
        self,
        y_BTE: jax.Array,
        encoded_BLE: jax.Array,
        bias_HTS: jax.Array,
        mask_BL: jax.Array,
        cache: LayerCache | None,
        position: jax.Array | int,
    ) -> tuple[jax.Array, LayerCache]:
        cfg = self.config
        normed_BTE = RMSNorm(cfg, name="pre_self_attention_layer_norm")(y_BTE)
        attended_BTE, cache = DecoderAttention(cfg, name="self_attention")(normed_BTE, bias_HTS, cache, position)
        y_BTE = _residual(self, y_BTE, attended_BTE, cfg.dropout_rate)
        normed_BTE = RMSNorm(cfg, name="pre_cross_attention_layer_norm")(y_BTE)
        attended_BTE = CrossAttention(cfg, name="encoder_decoder_attention")(normed_BTE, encoded_BLE, mask_BL)
        y_BTE = _residual(self, y_BTE, attended_BTE, cfg.dropout_rate)
        normed_BTE = RMSNorm(cfg, name="pre_mlp_layer_norm")(y_BTE)
        return _residual(self, y_BTE, Mlp(cfg, name="mlp")(normed_BTE), cfg.dropout_rate), cache


@functools.partial(jax.jit, static_argnums=(0, 1))
def _layer_program(layer: EncoderLayer | DecoderLayer, axis_rules: Any, params: Params, key: Key, *args: Any) -> Any:
    run = functools.partial(layer.apply, rngs=dropout_rngs(key))
    with nn.logical_axis_rules(axis_rules):
        return (jax.checkpoint(run) if layer.config.remat else run)({"params": params}, *args)


def _through(layer: EncoderLayer | DecoderLayer, *args: Any) -> Any:
    """Calls a layer through a program that its whole stack shares, so that JAX traces one layer and not each."""
    if layer.is_initializing():
        return layer(*args)
    key = layer.make_rng("dropout") if layer.has_rng("dropout") else None
    unbound, variables = layer.unbind()
    return _layer_program(unbound, tuple(nn.get_logical_axis_rules()), variables["params"], key, *args)


class Encoder(nn.Module):
    config: T5Config

    @nn.compact
    def __call__(self, x_BLE: jax.Array, mask_BL: jax.Array) -> jax.Array:
        cfg = self.config
        length = x_BLE.shape[1]
        bias = RelativePositionBias(cfg, bidirectional=True, name="relpos_bias")(length)
        # All layers share one band, unless memory is short: a band's gradient can be held for every layer.
        if not cfg.remat:
            bias = bias_band(bias.astype(cfg.dtype) if cfg.fused else bias, cfg.query_block(length))
        x_BLE = dropout(self, x_BLE, cfg.dropout_rate)
        for i in range(cfg.num_layers):
            x_BLE = _through(EncoderLayer(cfg, name=f"layers_{i}"), x_BLE, bias, mask_BL)
        return dropout(self, RMSNorm(cfg, name="encoder_norm")(x_BLE), cfg.dropout_rate)


class Decoder(nn.Module):
    config: T5Config

    def setup(self) -> None:
        cfg = self.config
        self.relpos_bias = RelativePositionBias(cfg, bidirectional=False)
        self.layers = [DecoderLayer(cfg) for _ in range(cfg.num_decoder_layers)]
        self.decoder_norm = RMSNorm(cfg)
        if not cfg.tied_output:
            self.logits_dense = Dense((cfg.d_model, cfg.vocab_size), ("embed", "vocab"))

    def __call__(
        self,
        y_BTE: jax.Array,
        encoded_BLE: jax.Array,
        mask_BL: jax.Array,
        cache: Sequence[LayerCache] | None = None,
        position: jax.Array | int = 0,
    ) -> tuple[jax.Array, list[LayerCache]]:
        keys = y_BTE.shape[1] if cache is None else cache[0][0].shape[2]
        bias_HSS = jnp.where(jnp.tri(keys, dtype=bool), bias_band(self.relpos_bias(keys), keys), MASKED)
        bias_HTS = jax.lax.dynamic_slice_in_dim(bias_HSS, position, y_BTE.shape[1], axis=1)
        y_BTE = dropout(self, y_BTE, self.config.dropout_rate)
        new_cache = []
        for i, layer in enumerate(self.layers):
            entry = None if cache is None else cache[i]
            y_BTE, entry = _through(layer, y_BTE, encoded_BLE, bias_HTS, mask_BL, entry, position)
            new_cache.append(entry)
        return dropout(self, self.decoder_norm(y_BTE), self.config.dropout_rate), new_cache


class T5(nn.Module):
    """T5 1.0, T5 1.1, Flan-T5 or mT5, by its config."""

    config: T5Config

    def setup(self) -> None:
        self.token_embedder = Embedder(self.config)
        self.encoder = Encoder(self.config)
        self.decoder = Decoder(self.config)

    def encode(self, inputs_BL: jax.Array, mask_BL: jax.Array) -> jax.Array:
        """The prompt's states, `[B, L, E]`."""
        return self.encoder(self.token_embedder(inputs_BL), mask_BL)

    def decode(self, encoded_BLE: jax.Array, mask_BL: jax.Array, targets_BT: jax.Array) -> jax.Array:
        """The teacher-forced states `[B, T, E]`; state t predicts `targets_BT[:, t]`."""
        shifted_BT = jnp.pad(targets_BT[:, :-1], ((0, 0), (1, 0)))
        return self.decoder(self.token_embedder(shifted_BT), encoded_BLE, mask_BL)[0]

    def decode_step(
        self,
        encoded_BLE: jax.Array,
        mask_BL: jax.Array,
        previous_B: jax.Array,
        cache: Sequence[LayerCache],
        position: jax.Array,
    ) -> tuple[jax.Array, list[LayerCache]]:
        """The logits `[B, V]` of the token at `position`, and the cache with that position filled in."""
        y_B1E, new_cache = self.decoder(self.token_embedder(previous_B[:, None]), encoded_BLE, mask_BL, cache, position)
        return self.logits(y_B1E[:, 0]), new_cache

    def logits(self, states: jax.Array) -> jax.Array:
        """`[..., E]` to `[..., V]`, in float32."""
        if self.config.scale_output:
            states *= self.config.d_model**-0.5
        if self.config.tied_output:
            return einsum("...e,ve->...v", states, self.token_embedder.embedding, jnp.float32)
        return self.decoder.logits_dense(states, jnp.float32)

    def __call__(self, inputs_BL: jax.Array, mask_BL: jax.Array, targets_BT: jax.Array) -> jax.Array:
        """The teacher-forced logits, `[B, T, V]`."""
        return self.logits(self.decode(self.encode(inputs_BL, mask_BL), mask_BL, targets_BT))


def apply(module: T5, params: Params, method: str, *args: Any, dropout_key: jax.Array | None = None) -> Any:
    """Calls one of the module's methods with these weights."""
    return module.apply({"params": params}, *args, method=method, rngs=dropout_rngs(dropout_key))


def init_variables(config: T5Config, key: jax.Array) -> Mapping[str, Any]:
    tokens_BL = jnp.ones((1, 2), jnp.int32)
    return T5(config).init(key, tokens_BL, tokens_BL.astype(bool), tokens_BL)
