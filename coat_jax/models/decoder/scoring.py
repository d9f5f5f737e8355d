"""Teacher-forced scores. A prefix that requests share is computed once, and logits only at the targets' tokens."""

import collections
import functools
import itertools
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import buckets_up_to, coarse_length, length_bucket, pad_rows, round_up, target_bucket
from coat_jax.devices.layout import Params, RowFunction, RowLayout, concurrent_calls, one_ahead
from coat_jax.errors import CoatError
from coat_jax.models.attention import causal_block
from coat_jax.models.decoder import network, prefixes
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.decoder.prefixes import SHORTEST_SHARED
from coat_jax.models.execution import TILE, Execution
from coat_jax.models.family import Request, RowProgram
from coat_jax.models.layers import log_prob_of


class TargetRow(NamedTuple):
    """One target of a request. Its `tokens` follow the prefix, and end before the target's last one."""

    request: int
    number: int
    tokens: np.ndarray
    target: np.ndarray


class Group(NamedTuple):
    """A prefix, which may be empty, and the rows that follow it, longest first."""

    prefix: np.ndarray
    rows: list[TargetRow]


def _groups(requests: Sequence[Request]) -> list[Group]:
    prompts = [request.prompt.astype(np.int32) for request in requests]
    # A prompt's last token is always read with its target, whose first token it predicts.
    lengths = [
        len(prompt) - 1 if len(request.targets) > 1 else min(len(request.prefix), len(prompt) - 1)
        for request, prompt in zip(requests, prompts, strict=True)
    ]
    members: dict[bytes, list[tuple[int, int]]] = collections.defaultdict(list)
    for index, (request, prompt, length) in enumerate(zip(requests, prompts, lengths, strict=True)):
        members[prompt[:length].tobytes()] += [(index, number) for number in range(len(request.targets))]
    rows = collections.defaultdict(list)
    for key, some in members.items():
        shared = len(some) > 1 and lengths[some[0][0]] >= SHORTEST_SHARED
        for index, number in some:
            target = requests[index].targets[number]
            tokens = np.concatenate([prompts[index][lengths[index] if shared else 0 :], target[:-1]])
            rows[key if shared else b""].append(TargetRow(index, number, tokens, target))
    return [
        Group(np.frombuffer(key, np.int32), sorted(some, key=lambda row: -len(row.tokens)))
        for key, some in rows.items()
    ]


def _spread(groups: Sequence[Group], shards: int) -> list[Group]:
    """Exactly `shards` groups. Devices that would be idle take a share of the largest ones."""
    devices = [1] * len(groups)
    while sum(devices) < shards:
        devices[max(range(len(groups)), key=lambda i: len(groups[i].rows) / devices[i])] += 1
    return [
        Group(group.prefix, group.rows[first::count])
        for group, count in zip(groups, devices, strict=True)
        for first in range(count)
    ]


def waves(requests: Sequence[Request], shards: int) -> Iterator[list[Group]]:
    """A group for each shard, with prefixes of like lengths. The rows that share nothing come last."""
    groups = sorted(_groups(requests), key=lambda group: -len(group.prefix))
    with_prefix = [group for group in groups if len(group.prefix)]
    for start in range(0, len(with_prefix), shards):
        yield _spread(with_prefix[start : start + shards], shards)
    if alone := groups[len(with_prefix) :]:
        yield _spread(alone, shards)


# The output layer sees this many target positions at a time, and only as many as the longest target needs.
_LOGIT_POSITIONS = 8
_SHORTEST_TARGETS = 64
_NO_TOKENS = np.zeros(0, np.int32)
_PADDING = TargetRow(-1, 0, _NO_TOKENS, _NO_TOKENS)

# Each device's rows of one call, one after another, and the length that they are padded to.
_Call = tuple[list[TargetRow], int]


def row_length(length: int, execution: Execution, under_prefix: bool) -> int:
    """Under a prefix most rows are short, so short ones get the finer buckets. Each is a program for each prefix."""
    if not execution.on_cpu:
        per_doubling = 4 if not under_prefix or length <= 512 else 2 if length <= 1024 else 1
        return round_up(length_bucket(length, per_doubling), TILE)
    if length <= 64:  # Such as a label that is ranked.
        return length_bucket(length, per_doubling=1, shortest=8)
    return round_up(length, 16) if 128 < length <= 512 else round_up(length_bucket(length, 8), 32)


@functools.cache
def scoring_program(config: DecoderConfig) -> RowFunction:
    def score(
        params: Params, cache: network.Cache | None, tokens_BQ: jax.Array, targets_BT: jax.Array, lengths_B3: jax.Array
    ) -> jax.Array:
        shared_B, own_B, target_B = lengths_B3.T
        states_BQE, _ = network.read(config, params, tokens_BQ, prefixes.pasts_of(cache, shared_B))

        def fill(chunk: jax.Array, found_BT: jax.Array) -> jax.Array:
            start = chunk * _LOGIT_POSITIONS
            states = network.states_at(states_BQE, (own_B - target_B)[:, None] + start + jnp.arange(_LOGIT_POSITIONS))
            targets = jax.lax.dynamic_slice_in_dim(targets_BT, start, _LOGIT_POSITIONS, axis=1)
            found = log_prob_of(network.logits(config, params, states), targets)
            return jax.lax.dynamic_update_slice_in_dim(found_BT, found, start, axis=1)

        chunks = -(-target_B.max() // _LOGIT_POSITIONS)
        return jnp.asarray(jax.lax.fori_loop(0, chunks, fill, jnp.zeros(targets_BT.shape)))

    return score


class DecoderScorer:
    """A `FamilyScorer`."""

    def __init__(self, config: DecoderConfig, layout: RowLayout, memory_mb: int) -> None:
        self.layout, self.config, self._execution, self._memory_mb = layout, config, config.execution, memory_mb
        self._score = layout.map_rows(scoring_program(self.config))
        # Half of the budget is for a call, and half for the prefixes that are kept from round to round.
        self._room = memory_mb * 2**19
        self._prefixes = prefixes.GrowingCaches(self.config, layout, self._room)

    def _bytes(self, shared: int, own: int) -> tuple[int, int]:
        """Bounds for the caches that are held, of this wave and the next, and for one row of a call."""
        cfg, size = self.config, jnp.dtype(self.config.dtype).itemsize
        key_width = 2 * cfg.num_kv_heads * cfg.d_kv
        heads = cfg.num_heads // cfg.num_kv_heads if cfg.execution.kernel == "tiles" else cfg.num_heads
        # A kernel holds no logits, but a mask and each row's copy of the prefix's keys.
        attention = (own + key_width if cfg.execution.fused else 2 * heads * own) * (shared + own)
        if not cfg.execution.fused and not shared:
            attention = heads * (own + causal_block(own)) * own
        states = own * (3 * cfg.d_ff + 4 * cfg.d_model + 4 * cfg.num_heads * cfg.d_kv)
        # The rows are counted as if all were float32.
        row = 4 * (attention + states + 3 * _LOGIT_POSITIONS * cfg.vocab_size)
        return 2 * size * cfg.num_layers * key_width * shared, row

    def _rows(self, shared: int, own: int) -> int:
        """A device's rows in a call, for padded lengths: those that keep it busy, as far as the budget holds them."""
        caches, row = self._bytes(shared, own)
        if (room := (self._room - caches) // row) < 1:
            raise CoatError(
                f"Scoring one prompt of {shared + own} tokens needs {(caches + row) // 2**19 + 1} MB, "
                f"over the budget of {self._memory_mb}. Raise SCORER_MEMORY_MB, or lower MAX_PROMPT_TOKENS."
            )
        busy = min(256 // own, 4) if self._execution.on_cpu else 4096 // coarse_length(own)
        return min(room, max(1, busy))

    def _extremes(self, prompt_length: int, target_length: int) -> list[tuple[int, int]]:
        """The padded lengths of a prefix and of a row that need most memory: all of it own, half of it, or little."""
        execution, total = self._execution, prompt_length + target_length
        return [
            (
                prefixes.prefix_length(total - own, execution) if own < total else 0,
                row_length(own, execution, own < total),
            )
            for own in (total, total - 1, total // 2, target_length)
        ]

    def check_fits(self, prompt_length: int, target_length: int) -> None:
        for shared, own in self._extremes(prompt_length, target_length):
            self._rows(shared, own)

    def describe(self, prompt_length: int, target_length: int) -> str:
        rows = self._rows(*self._extremes(prompt_length, target_length)[0])
        return f"{rows} row{'s' * (rows > 1)} a call, with {self._execution.kernel_name} attention"

    def _cache_shape(self, length: int) -> network.Cache:
        cfg = self.config
        like: Any = jax.ShapeDtypeStruct(
            (self.layout.shards, cfg.num_layers, cfg.num_kv_heads, length, cfg.d_kv), cfg.dtype
        )
        return network.Cache(like, like)

    def programs(self, prompt_length: int, target_length: int) -> Iterator[RowProgram]:
        cfg, execution, shards = self.config, self._execution, self.layout.shards
        total, like = prompt_length + target_length, functools.partial(jax.ShapeDtypeStruct, dtype=np.int32)
        lengths = buckets_up_to(prompt_length, lambda length: prefixes.prefix_length(length, execution))
        for number, shared in enumerate([0, *lengths]):
            cache = self._cache_shape(shared) if shared else None
            # One wave's prefixes are padded alike, so on several devices a long row may follow a long cache.
            least_shared = lengths[number - 2] if number > 1 and shards == 1 else 0
            for own in buckets_up_to(
                total - least_shared, functools.partial(row_length, execution=execution, under_prefix=shared > 0)
            ):
                rows = self._rows(shared, own)
                for targets in buckets_up_to(target_length, lambda length: target_bucket(length, _SHORTEST_TARGETS)):
                    arrays = (like((rows * shards, width)) for width in (own, targets, 3))
                    yield RowProgram(
                        "score", min(shared + own, prompt_length), rows * own, scoring_program(cfg), (cache, *arrays)
                    )
            if shared:
                yield RowProgram("prefix", shared, shared, prefixes.prefix_program(cfg), (like((shards, shared)),))
            if shared and shards == 1:
                more = cache, like((1,)), like((1, prefixes.EXTENSION))
                yield RowProgram("extension", shared, prefixes.EXTENSION, prefixes.extension_program(cfg), more)
                for longer in lengths[number:]:
                    yield RowProgram("padding", longer, shared, prefixes.padding_program(longer), (cache,))

    def held_bytes(self, prompt_length: int, target_length: int) -> int:
        """The caches of two waves, and on a single device those that are kept from round to round."""
        caches, _ = self._bytes(prefixes.prefix_length(prompt_length, self._execution), 0)
        return caches + (self._room if self.layout.shards == 1 else 0)

    def log_probs(self, params: Params, requests: Sequence[Request]) -> Iterator[tuple[int, list[np.ndarray]]]:
        for request in requests:
            self.config.check_positions(request.length, max(map(len, request.targets)))
        found: dict[int, dict[int, np.ndarray]] = collections.defaultdict(dict)
        with self._prefixes.under(params), ThreadPoolExecutor(concurrent_calls(self.layout)) as threads:
            started = (self._start(params, wave, threads) for wave in waves(requests, self.layout.shards))
            for rows, result in itertools.chain.from_iterable(one_ahead(started)):
                for row, row_T in zip(rows, self.layout.fetch_rows(result), strict=True):
                    own = found[row.request]
                    own[row.number] = row_T[: len(row.target)]
                    if row is not _PADDING and len(own) == len(requests[row.request].targets):
                        yield row.request, [own[number] for number in range(len(own))]

    def _calls(self, wave: Sequence[Group], shared: int) -> Iterator[_Call]:
        done = 0
        while waiting := [group.rows[done] for group in wave if len(group.rows) > done]:
            own = row_length(max(len(row.tokens) for row in waiting), self._execution, shared > 0)
            count = self._rows(shared, own)
            yield [row for group in wave for row in (group.rows[done : done + count] + [_PADDING] * count)[:count]], own
            done += count

    def _start(
        self, params: Params, wave: Sequence[Group], threads: ThreadPoolExecutor
    ) -> Iterable[tuple[list[TargetRow], jax.Array]]:
        """Sets a wave's calls going, and gives each one's rows with its result."""
        layout, lengths_G = self.layout, np.array([len(group.prefix) for group in wave])
        shared = prefixes.prefix_length(int(lengths_G.max()), self._execution) if lengths_G.any() else 0
        calls = list(self._calls(wave, shared))
        cache = self._prefixes.cache_of(params, [group.prefix for group in wave]) if shared else None

        def run(call: _Call) -> tuple[list[TargetRow], jax.Array]:
            rows, own = call
            tokens, targets = [row.tokens for row in rows], [row.target for row in rows]
            lengths = [np.repeat(lengths_G, len(rows) // len(wave)), list(map(len, tokens)), list(map(len, targets))]
            arrays = (
                pad_rows(tokens, len(rows), own),
                pad_rows(targets, len(rows), target_bucket(max(map(len, targets)), _SHORTEST_TARGETS)),
                np.array(lengths, np.int32).T,
            )
            return rows, self._score(params, cache, *map(layout.put_rows, arrays))

        # Threads take only the memory that is left, so that the cores change no shape and no result.
        (caches, row), at_once = self._bytes(shared, calls[0][1]), concurrent_calls(layout)
        if at_once == 1 or caches + at_once * row * len(calls[0][0]) // len(wave) > self._room:
            return list(map(run, calls))

        def run_to_the_end(call: _Call) -> tuple[list[TargetRow], jax.Array]:
            rows, result = run(call)
            return rows, result.block_until_ready()

        return threads.map(run_to_the_end, calls)
