"""The T5 encoder-decoder (Raffel et al., 2020) with T5X's parameter tree. Shape suffixes are listed in `layers`.

Prompts and targets are padded on the right, and id 0 starts the decoder. Dropout is on exactly when `apply` gets a
`dropout_key`. The weights may also be `models.working`'s, whose stacked layers run in a loop and compile as one.
"""

import functools
import operator
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
from flax import linen as nn
from flax.linen import partitioning

from coat_jax.devices.layout import Params
from coat_jax.models.attention import MASKED, OffsetBias, bias_band, offset_bias
from coat_jax.models.layers import Dense
from coat_jax.models.products import COSTLY, einsum
from coat_jax.models.t5.attention import CrossAttention, DecoderAttention, EncoderAttention, LayerCache
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.dropout import Seed, drop, more_seeds, seed_of
from coat_jax.models.t5.layers import Embedder, Mlp, RelativePositionBias, RMSNorm
from coat_jax.models.working import STACKED

# A list with each layer's cache, or for stacked weights one cache with a first axis of layers.
Cache = Sequence[LayerCache] | LayerCache


def _residual(x_BLE: jax.Array, update_BLE: jax.Array, rate: float, seed: Seed) -> jax.Array:
    return partitioning.with_sharding_constraint(x_BLE + drop(update_BLE, rate, seed), ("batch", "length", "embed"))


class EncoderLayer(nn.Module):
    config: T5Config
    masks: ClassVar[int] = 4

    @nn.compact
    def __call__(
        self, x_BLE: jax.Array, seeds: Sequence[Seed], cache: None, bias: OffsetBias, mask_BL: jax.Array
    ) -> tuple[jax.Array, None]:
        cfg = self.config
        normed_BLE = RMSNorm(cfg, name="pre_attention_layer_norm")(x_BLE)
        attended_BLE = EncoderAttention(cfg, name="attention")(normed_BLE, bias, mask_BL, seeds[0])
        x_BLE = _residual(x_BLE, attended_BLE, cfg.dropout_rate, seeds[1])
        normed_BLE = RMSNorm(cfg, name="pre_mlp_layer_norm")(x_BLE)
        return _residual(x_BLE, Mlp(cfg, name="mlp")(normed_BLE, seeds[2]), cfg.dropout_rate, seeds[3]), cache


class DecoderLayer(nn.Module):
    config: T5Config
    masks: ClassVar[int] = 6

    @nn.compact
    def __call__(
        self,
        y_BTE: jax.Array,
        seeds: Sequence[Seed],
        cache: LayerCache | None,
        encoded_BLE: jax.Array,
        bias_HTS: jax.Array,
        mask_BL: jax.Array,
        position: jax.Array | int,
    ) -> tuple[jax.Array, LayerCache | None]:
        cfg = self.config
        normed_BTE = RMSNorm(cfg, name="pre_self_attention_layer_norm")(y_BTE)
        self_attention = DecoderAttention(cfg, name="self_attention")
        attended_BTE, cache = self_attention(normed_BTE, bias_HTS, cache, position, seeds[0])
        y_BTE = _residual(y_BTE, attended_BTE, cfg.dropout_rate, seeds[1])
        normed_BTE = RMSNorm(cfg, name="pre_cross_attention_layer_norm")(y_BTE)
        attended_BTE = CrossAttention(cfg, name="encoder_decoder_attention")(normed_BTE, encoded_BLE, mask_BL, seeds[2])
        y_BTE = _residual(y_BTE, attended_BTE, cfg.dropout_rate, seeds[3])
        normed_BTE = RMSNorm(cfg, name="pre_mlp_layer_norm")(y_BTE)
        return _residual(y_BTE, Mlp(cfg, name="mlp")(normed_BTE, seeds[4]), cfg.dropout_rate, seeds[5]), cache


_Layer = EncoderLayer | DecoderLayer
# A loop copies all that it keeps for the backward pass, so even without `remat` it keeps only what is costly to redo.
_KEEP_COSTLY = jax.checkpoint_policies.save_only_these_names(COSTLY)


@functools.partial(jax.jit, static_argnums=(0, 1))
def _layer_program(layer: _Layer, axis_rules: Any, params: Params, *args: Any) -> Any:
    """A whole stack shares this program, so that JAX traces one layer and not each."""
    with nn.logical_axis_rules(axis_rules):
        return layer.apply({"params": params}, *args)


def _through(
    stack: nn.Module, layers: Sequence[_Layer], x_BLE: jax.Array, seed: Seed, cache: Any, *shared: Any
) -> tuple[jax.Array, Any]:
    """The states after all of a stack's layers, and its new `Cache`. Every layer gets the `shared` arguments."""
    first, rules = layers[0], tuple(nn.get_logical_axis_rules())
    if stack.is_initializing():
        for layer in layers:
            x_BLE, _ = layer(x_BLE, [None] * layer.masks, None, *shared)
        return x_BLE, None

    def one_layer(x_BLE: jax.Array, own: tuple[Params, Sequence[Seed], LayerCache | None]) -> Any:
        return _layer_program(type(first)(first.config, parent=None), rules, own[0], x_BLE, *own[1:], *shared)

    params, seeds = stack.variables["params"], more_seeds(seed, first.masks, len(layers))
    remat = first.config.execution.remat
    if STACKED in params:
        in_loop = jax.checkpoint(one_layer, prevent_cse=False, policy=None if remat else _KEEP_COSTLY)
        return jax.lax.scan(in_loop, x_BLE, (params[STACKED], seeds, cache))
    new_cache = []
    for i in range(len(layers)):
        own = params[f"layers_{i}"], jax.tree.map(operator.itemgetter(i), seeds), cache and cache[i]
        x_BLE, entry = (jax.checkpoint(one_layer) if remat else one_layer)(x_BLE, own)
        new_cache.append(entry)
    return x_BLE, new_cache


class Encoder(nn.Module):
    config: T5Config

    def setup(self) -> None:
        cfg = self.config
        self.relpos_bias = RelativePositionBias(cfg, bidirectional=True)
        self.layers = [EncoderLayer(cfg) for _ in range(cfg.num_layers)]
        self.encoder_norm = RMSNorm(cfg)

    def __call__(self, x_BLE: jax.Array, mask_BL: jax.Array, seed: Seed) -> jax.Array:
        rate = self.config.dropout_rate
        before, within, after = more_seeds(seed, 3)
        bias = offset_bias(self.config.execution, self.relpos_bias(x_BLE.shape[1]))
        x_BLE, _ = _through(self, self.layers, drop(x_BLE, rate, before), within, None, bias, mask_BL)
        return drop(self.encoder_norm(x_BLE), rate, after)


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
        cache: Cache | None = None,
        position: jax.Array | int = 0,
        seed: Seed = None,
    ) -> tuple[jax.Array, Cache]:
        rate, keys = self.config.dropout_rate, y_BTE.shape[1] if cache is None else jax.tree.leaves(cache)[0].shape[-2]
        before, within, after = more_seeds(seed, 3)
        bias_HSS = jnp.where(jnp.tri(keys, dtype=bool), bias_band(self.relpos_bias(keys), keys), MASKED)
        bias_HTS = jax.lax.dynamic_slice_in_dim(bias_HSS, position, y_BTE.shape[1], axis=1)
        shared = encoded_BLE, bias_HTS, mask_BL, position
        y_BTE, new_cache = _through(self, self.layers, drop(y_BTE, rate, before), within, cache, *shared)
        return drop(self.decoder_norm(y_BTE), rate, after), new_cache


class T5(nn.Module):
    """T5 1.0, T5 1.1, Flan-T5 or mT5, by its config."""

    config: T5Config

    def setup(self) -> None:
        self.token_embedder = Embedder(self.config)
        self.encoder = Encoder(self.config)
        self.decoder = Decoder(self.config)

    def encode(self, inputs_BL: jax.Array, mask_BL: jax.Array, seed: Seed = None) -> jax.Array:
        """The prompt's states, `[B, L, E]`."""
        return self.encoder(self.token_embedder(inputs_BL), mask_BL, seed)

    def decode(self, encoded_BLE: jax.Array, mask_BL: jax.Array, targets_BT: jax.Array, seed: Seed = None) -> jax.Array:
        """The teacher-forced states `[B, T, E]`; state t predicts `targets_BT[:, t]`."""
        shifted_BT = jnp.pad(targets_BT[:, :-1], ((0, 0), (1, 0)))
        return self.decoder(self.token_embedder(shifted_BT), encoded_BLE, mask_BL, seed=seed)[0]

    def decode_step(
        self,
        encoded_BLE: jax.Array,
        mask_BL: jax.Array,
        previous_B: jax.Array,
        cache: Cache,
        position: jax.Array,
    ) -> tuple[jax.Array, Cache]:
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

    def __call__(self, inputs_BL: jax.Array, mask_BL: jax.Array, targets_BT: jax.Array, seed: Seed = None) -> jax.Array:
        """The teacher-forced logits, `[B, T, V]`."""
        first, second = more_seeds(seed, 2)
        return self.logits(self.decode(self.encode(inputs_BL, mask_BL, first), mask_BL, targets_BT, second))


def apply(module: T5, params: Params, method: str, *args: Any, dropout_key: jax.Array | None = None) -> Any:
    """Calls one of the module's methods with these weights."""
    seeded: Any = {"seed": seed_of(dropout_key)} if dropout_key is not None and module.config.dropout_rate else {}
    return module.apply({"params": params}, *args, method=method, **seeded)


def init_variables(config: T5Config, key: jax.Array) -> Mapping[str, Any]:
    tokens_BL = jnp.ones((1, 2), jnp.int32)
    return T5(config).init(key, tokens_BL, tokens_BL.astype(bool), tokens_BL)
