"""Greedy answers. The demonstrations that prompts begin with are computed once. Suffixes are listed in `network`."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import length_bucket, pad_rows, real_mask, round_up
from coat_jax.devices.layout import Params, RowFunction, RowLayout, one_ahead
from coat_jax.models.decoder import network, prefixes
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.execution import TILE
from coat_jax.text.tokenizer import NO_TOKEN


class Prefix(NamedTuple):
    tokens_GS: jax.Array
    cache: network.Cache


class _State(NamedTuple):
    """`count` tokens are written. The cache has all but the last of them."""

    count: jax.Array  # type: ignore[assignment]
    answers_BT: jax.Array
    ended_B: jax.Array
    cache: network.Cache


def is_end(config: DecoderConfig, tokens: jax.Array) -> jax.Array:
    return jnp.isin(tokens, np.array(config.end_ids + config.line_ends, np.int32))


def _whole_prompts(tokens_BS: jax.Array, mask_BS: jax.Array) -> jax.Array:
    """The real tokens at each row's end, after `NO_TOKEN`s, as `DecodingRules` takes them."""
    return jnp.take_along_axis(
        jnp.where(mask_BS, tokens_BS, NO_TOKEN), jnp.argsort(mask_BS, axis=1, stable=True), axis=1
    )


def greedy(
    config: DecoderConfig,
    params: Params,
    tokens_BQ: jax.Array,
    mask_BQ: jax.Array,
    max_tokens: int,
    prefix: Prefix | None = None,
    shared_B: jax.Array | None = None,
) -> jax.Array:
    """The answers `[B, max_tokens]`, each with its end and then zeros. Rows of padding alone end at once."""
    rows, pasts, read_BS, real_BS = len(tokens_BQ), [], tokens_BQ, mask_BQ
    if prefix is not None and shared_B is not None:
        pasts = prefixes.pasts_of(prefix.cache, shared_B)
        read_BS = jnp.concatenate([jnp.repeat(prefix.tokens_GS, rows // len(prefix.tokens_GS), 0), tokens_BQ], axis=1)
        real_BS = jnp.concatenate([pasts[0][1], mask_BQ], axis=1)
    prompts_BS = _whole_prompts(read_BS, real_BS)
    states_BQE, prompt_cache = network.read(config, params, tokens_BQ, pasts)
    pasts = [*pasts, (prompt_cache, mask_BQ)]

    def write(state: _State, states_B1E: jax.Array) -> _State:
        logits_BV = network.logits(config, params, states_B1E[:, 0])
        chosen_B = config.decoding.next_tokens(logits_BV, prompts_BS, state.answers_BT, state.count)
        answers_BT = state.answers_BT.at[:, state.count].set(jnp.where(state.ended_B, 0, chosen_B))
        return _State(state.count + 1, answers_BT, state.ended_B | is_end(config, chosen_B), state.cache)

    def step(state: _State) -> _State:
        last = state.count - 1
        written = state.cache, jnp.broadcast_to(np.arange(max_tokens) < last, (rows, max_tokens))
        states_B1E, new = network.read(config, params, state.answers_BT[:, last, None], [*pasts, written])
        cache = jax.tree.map(lambda old, one: jax.lax.dynamic_update_slice_in_dim(old, one, last, 3), state.cache, new)
        return write(state._replace(cache=cache), states_B1E)

    empty_BDHTK = jnp.zeros((rows, config.num_layers, config.num_kv_heads, max_tokens, config.d_kv), config.dtype)
    start = _State(jnp.int32(0), jnp.zeros((rows, max_tokens), int), ~mask_BQ[:, 0], network.Cache(*[empty_BDHTK] * 2))
    first = write(start, network.states_at(states_BQE, mask_BQ.sum(axis=1, keepdims=True) - 1))
    return jax.lax.while_loop(lambda state: (state.count < max_tokens) & ~state.ended_B.all(), step, first).answers_BT


@functools.cache
def _program(config: DecoderConfig, max_tokens: int) -> RowFunction:
    def answer(
        params: Params, prefix: Prefix | None, tokens_BQ: jax.Array, mask_BQ: jax.Array, shared_B: jax.Array
    ) -> jax.Array:
        return greedy(config, params, tokens_BQ, mask_BQ, max_tokens, prefix, shared_B)

    return answer


def _shared_lengths(prompts: Sequence[np.ndarray], start: np.ndarray) -> np.ndarray:
    """How many tokens each prompt has in common with `start`. Its last one is always read with its answer."""

    def shared(prompt: np.ndarray) -> int:
        length = min(len(prompt) - 1, len(start))
        return int(np.append(prompt[:length] == start[:length], False).argmin())

    return np.array([shared(prompt) for prompt in prompts], np.int32)


def common_start(prompts: Sequence[np.ndarray]) -> np.ndarray:
    """What at least half of the prompts begin with. In sorted order, the middle prompt is among those."""
    middle = sorted(prompts, key=np.ndarray.tolist)[len(prompts) // 2]
    return middle[: np.sort(_shared_lengths(prompts, middle))[(len(prompts) - 1) // 2]]


class DecoderAnswerer:
    """A `FamilyAnswerer`. It keeps the latest prefix, so that a long file's demonstrations are computed once."""

    def __init__(self, config: DecoderConfig, layout: RowLayout, max_tokens: int, batch_size: int) -> None:
        self._config, self._layout = config, layout
        self._max_tokens, self._batch_size = max_tokens, batch_size
        self._answer = layout.map_rows(_program(self._config, max_tokens))
        self._kept: tuple[Params, np.ndarray, Prefix] | None = None

    def _prefix(self, params: Params, prompts: Sequence[np.ndarray]) -> tuple[Prefix | None, np.ndarray]:
        """The prefix to answer under, if any is worth it, and how much of it each prompt has."""
        layout, start = self._layout, common_start(prompts) if len(prompts) > 1 else prompts[0][:0]
        if self._kept and self._kept[0] is params:
            shared_N = _shared_lengths(prompts, self._kept[1])
            if np.median(shared_N) > max(len(start) - prefixes.SHORTEST_SHARED, prefixes.SHORTEST_SHARED):
                return self._kept[2], shared_N
        if len(start) < prefixes.SHORTEST_SHARED:
            return None, np.zeros(len(prompts), np.int32)
        copies = [start] * layout.shards
        tokens_GS = pad_rows(copies, layout.shards, prefixes.prefix_length(len(start), self._config.execution))
        prefix = Prefix(layout.put_rows(tokens_GS), prefixes.cache_of(self._config, layout, params, copies))
        self._kept = params, start, prefix
        return prefix, _shared_lengths(prompts, start)

    def __call__(self, params: Params, prompts: Sequence[np.ndarray]) -> Iterator[tuple[int, np.ndarray]]:
        for prompt in prompts:
            self._config.check_positions(len(prompt), self._max_tokens)
        for indices, answers in one_ahead(self._calls(params, prompts) if prompts else ()):
            yield from zip(indices, self._layout.fetch_rows(answers), strict=False)

    def _calls(self, params: Params, prompts: Sequence[np.ndarray]) -> Iterator[tuple[list[int], jax.Array]]:
        layout, (prefix, shared_N) = self._layout, self._prefix(params, prompts)
        rows = min(self._batch_size, -(-len(prompts) // layout.shards)) * layout.shards
        order = sorted(range(len(prompts)), key=lambda i: shared_N[i] - len(prompts[i]))
        for start in range(0, len(order), rows):
            indices = order[start : start + rows]
            own = [prompts[i][shared_N[i] :] for i in indices]
            length = round_up(length_bucket(len(own[0]), 4, shortest=32), 32 if self._config.execution.on_cpu else TILE)
            shared_B = np.pad(shared_N[indices], (0, rows - len(indices)))
            arrays = pad_rows(own, rows, length), real_mask(own, rows, length), shared_B
            yield indices, self._answer(params, prefix, *map(layout.put_rows, arrays))
