"""Greedy answers, with a cache of the decoder's keys and values."""

import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import Params, RowFunction, RowLayout, concurrent_calls
from coat_jax.models.family import FamilyAnswerer
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.encoding import CallShape, PromptEncoder
from coat_jax.models.t5.network import T5, Cache, apply
from coat_jax.models.t5.tokenizer import EOS, PAD
from coat_jax.models.working import STACKED

# The position, the tokens [B, T], the last tokens [B], which rows have ended [B], and the cache.
_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array, Cache]


def empty_cache(config: T5Config, params: Params, batch: int, length: int) -> Cache:
    zeros_BHSK = jnp.zeros((batch, config.num_heads, length, config.d_kv), config.dtype)
    if STACKED in params["decoder"]:
        zeros_DBHSK = jnp.broadcast_to(zeros_BHSK, (config.num_decoder_layers, *zeros_BHSK.shape))
        return zeros_DBHSK, zeros_DBHSK
    return [(zeros_BHSK, zeros_BHSK)] * config.num_decoder_layers


def greedy_from_states(
    module: T5, params: Params, encoded_BLE: jax.Array, mask_BL: jax.Array, max_tokens: int
) -> jax.Array:
    """The answers `[B, max_tokens]`, each with its EOS and then padding. Rows of padding alone end at once."""
    batch = len(mask_BL)
    start_B1 = jnp.full((batch, 1), PAD)

    def unfinished(state: _State) -> jax.Array:
        return (state[0] < max_tokens) & ~state[3].all()

    def step(state: _State) -> _State:
        position, tokens_BT, previous_B, ended_B, cache = state
        open_BL = mask_BL & ~ended_B[:, None]
        logits_BV, cache = apply(module, params, "decode_step", encoded_BLE, open_BL, previous_B, cache, position)
        chosen_B = module.config.decoding.next_tokens(logits_BV, start_B1, tokens_BT, position, end=EOS, pad=PAD)
        next_B = jnp.where(ended_B, PAD, chosen_B)
        return position + 1, tokens_BT.at[:, position].set(next_B), next_B, ended_B | (next_B == EOS), cache

    tokens_BT = jnp.zeros((batch, max_tokens), jnp.int32)
    cache = empty_cache(module.config, params, batch, max_tokens)
    return jax.lax.while_loop(unfinished, step, (jnp.int32(0), tokens_BT, tokens_BT[:, 0], ~mask_BL[:, 0], cache))[1]


@functools.cache
def _decoder_program(module: T5, max_tokens: int) -> RowFunction:
    def decode(params: Params, encoded_BLE: jax.Array, mask_BL: jax.Array) -> jax.Array:
        return greedy_from_states(module, params, encoded_BLE, mask_BL, max_tokens)

    return decode


def make_answerer(config: T5Config, layout: RowLayout, max_tokens: int, batch_size: int) -> FamilyAnswerer:
    encoder, decode = PromptEncoder(T5(config), layout), layout.map_rows(_decoder_program(T5(config), max_tokens))

    def answer(params: Params, prompts: Sequence[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        batch = min(batch_size, -(-len(prompts) // layout.shards))

        def shape_for(index: int) -> CallShape:
            rows = min(batch, config.execution.scored_rows(len(prompts[index])))
            return CallShape(rows, batch // rows, concurrent_calls(layout))

        encoded = encoder.calls(params, prompts, shape_for)
        return encoder.results((order, decode(params, *states)) for order, states in encoded)

    return answer
