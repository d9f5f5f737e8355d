"""The T5 encoder-decoder (Raffel et al., 2020), under T5X's parameter and axis names.

No attention scales its logits. JAX's own random bits are slow to compile and on a CPU to draw, so a dropout mask comes
from a hash.

As in T5X, all of a head's queries share one dropout mask over the keys. That equals dropping the keys' values, which
works with any kernel.

Shape suffixes: B batch, L input length, T target length, Q queries, S keys, E embedding, H heads, K head size,
F hidden size, V vocabulary.

Prompts and targets are padded on the right, and id 0 starts the decoder. Dropout is on exactly when `apply` gets a
`dropout_key`. The weights may also be `models.working`'s, whose stacked layers run in a loop and compile as one.
"""

import functools
import math
import operator
from collections.abc import Sequence
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import linen as nn
from flax.linen import partitioning
from jax.ad_checkpoint import checkpoint_name

from coat_jax.devices.layout import Params
from coat_jax.models.attention import MASKED, OffsetBias, attend, bias_band, offset_bias
from coat_jax.models.layers import ACTIVATIONS, COSTLY, Dense, einsum, relative_buckets
from coat_jax.models.t5.config import T5Config
from coat_jax.models.working import STACKED

# Two random words for a mask. Without them, nothing is dropped.
Seed = jax.Array | None
# The keys and values, each [B, H, S, K], of the positions decoded so far.
LayerCache = tuple[jax.Array, jax.Array]
# A list with each layer's cache, or for stacked weights one cache with a first axis of layers.
Cache = Sequence[LayerCache] | LayerCache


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
