"""T5's scores and greedy answers. The encoder runs over many prompts, and a decoder program then scores or answers.

The encoder reads both ways, so no prefix can be shared, but a prompt's targets can.

The encoder, where the time goes, runs on a few rows in fine length buckets. A decoder reads most of the weights for
very few tokens, so it takes the parts that several encoder calls give, joined and padded to one coarse length.
"""

import collections
import functools
import itertools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import buckets_up_to, coarse_length, pad_rows, real_mask
from coat_jax.devices.layout import Params, RowFunction, RowLayout, compile_together, concurrent_calls, one_ahead
from coat_jax.errors import CoatError
from coat_jax.models.attention import query_block
from coat_jax.models.execution import Execution
from coat_jax.models.family import FamilyAnswerer, Request, RowProgram
from coat_jax.models.layers import log_prob_of
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.network import T5, Cache, apply
from coat_jax.models.t5.tokenizer import EOS, PAD
from coat_jax.models.working import STACKED

# One encoder call's states `[R, L, E]` and mask `[R, L]`.
Part = tuple[jax.Array, jax.Array]
# The prompt's index in each row of a decoder call; None in a row of padding.
Order = list[int | None]
_Item = TypeVar("_Item")
# The output layer sees this many target positions at a time: with mT5's vocabulary, logits are the largest buffer.
_LOGIT_POSITIONS = 8
# The position, the tokens [B, T], the last tokens [B], which rows have ended [B], and the cache.
_State = tuple[jax.Array, jax.Array, jax.Array, jax.Array, Cache]


class CallShape(NamedTuple):
    """A device's rows in an encoder call, the calls that one decoder call takes, and how many may run at once."""

    rows: int
    parts: int
    at_once: int = 1


def _split(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


def _prompts_like(shape: tuple[int, int]) -> tuple[jax.ShapeDtypeStruct, jax.ShapeDtypeStruct]:
    return jax.ShapeDtypeStruct(shape, np.int32), jax.ShapeDtypeStruct(shape, bool)


@functools.cache
def encoder_program(module: T5) -> RowFunction:
    def encode(params: Params, inputs_RL: jax.Array, mask_RL: jax.Array) -> Part:
        more = (0, coarse_length(inputs_RL.shape[1]) - inputs_RL.shape[1])
        encoded_RLE = apply(module, params, "encode", inputs_RL, mask_RL)
        return jnp.pad(encoded_RLE, ((0, 0), more, (0, 0))), jnp.pad(mask_RL, ((0, 0), more))

    return encode


@functools.cache
def joining_program(execution: Execution) -> RowFunction:
    """P parts as one batch of R * P rows. Stacking them behind the row axis keeps every row on its device."""

    def join(_: Params, parts: Sequence[Part], real_B: jax.Array) -> Part:
        encoded_BLE, mask_BL = (jax.lax.collapse(jnp.stack(part, axis=1), 0, 2) for part in zip(*parts, strict=True))
        more = (0, execution.decoded_length(mask_BL.shape[1]) - mask_BL.shape[1])
        return jnp.pad(encoded_BLE, ((0, 0), more, (0, 0))), jnp.pad(mask_BL & real_B[:, None], ((0, 0), more))

    return join


class PromptEncoder:
    def __init__(self, module: T5, layout: RowLayout) -> None:
        self._layout, self._execution = layout, module.config.execution
        self._program, self._shapes_met = encoder_program(module), set[tuple[int, int]]()
        self._encode = layout.map_rows(self._program)
        self._join = layout.map_rows(joining_program(self._execution))

    def calls(
        self,
        params: Params,
        prompts: Sequence[np.ndarray],
        shape_for: Callable[[int], CallShape],
        kind_of: Callable[[int], Hashable] = lambda index: None,
    ) -> Iterator[tuple[Order, Part]]:
        """Each decoder call's order of prompts, and their states and mask; the longest come first.

        A call holds prompts of one coarse length and one kind. Both functions take a prompt's index.
        """
        groups = collections.defaultdict(list)
        for i in sorted(range(len(prompts)), key=lambda i: -len(prompts[i])):
            groups[coarse_length(len(prompts[i])), kind_of(i)].append(i)
        if concurrent_calls(self._layout) > 1:
            self._compile_new(params, [([prompts[i] for i in one], shape_for(one[0])) for one in groups.values()])
        for group in groups.values():
            shape = shape_for(group[0])
            rows = shape.rows * self._layout.shards
            batches = _split(group, rows * shape.parts)
            all_parts = self._encoded(params, [[prompts[i] for i in batch] for batch in batches], rows, shape.at_once)
            for indices, parts in zip(batches, all_parts, strict=True):
                filled: Order = [*indices, *[None] * (rows * shape.parts - len(indices))]
                order = [index for row in range(rows) for index in filled[row::rows]]
                real_B = self._layout.put_rows(np.array([index is not None for index in order]))
                yield order, self._join(params, parts + parts[-1:] * (shape.parts - len(parts)), real_B)

    def _compile_new(self, params: Params, groups: Sequence[tuple[list[np.ndarray], CallShape]]) -> None:
        """Left to the calls, all threads would wait for one shape after another."""
        new = set[tuple[int, int]]()
        for prompts, shape in groups:
            rows = shape.rows * self._layout.shards
            new |= {(rows, self._execution.scored_length(len(first))) for first in prompts[::rows]} - self._shapes_met
        self._shapes_met |= new
        compile_together(self._layout.lower(self._program, params, *_prompts_like(shape)) for shape in new)

    def _encoded(
        self, params: Params, batches: Sequence[Sequence[np.ndarray]], rows: int, at_once: int
    ) -> Iterator[list[Part]]:
        def encode(prompts: Sequence[np.ndarray]) -> Part:
            shape = rows, self._execution.scored_length(len(prompts[0]))
            put = self._layout.put_rows
            part: Part = self._encode(params, put(pad_rows(prompts, *shape)), put(real_mask(prompts, *shape)))
            return part if at_once == 1 else jax.block_until_ready(part)

        if at_once == 1:
            yield from (list(map(encode, _split(batch, rows))) for batch in batches)
            return
        with ThreadPoolExecutor(at_once) as threads:
            yield from map(list, one_ahead(threads.map(encode, _split(batch, rows)) for batch in batches))

    def results(self, calls: Iterable[tuple[Order, jax.Array]]) -> Iterator[tuple[int, np.ndarray]]:
        """Each prompt's index and its row of a decoder's result `[B, T]`."""
        for order, result in one_ahead(calls):
            rows = zip(order, self._layout.fetch_rows(result), strict=True)
            yield from ((index, row_T) for index, row_T in rows if index is not None)


@functools.cache
def decoder_program(module: T5) -> RowFunction:
    def decode(params: Params, encoded_BLE: jax.Array, mask_BL: jax.Array, targets_BT: jax.Array) -> jax.Array:
        states_BTE = apply(module, params, "decode", encoded_BLE, mask_BL, targets_BT)

        positions = min(targets_BT.shape[1], _LOGIT_POSITIONS)

        def log_probs_from(start: jax.Array) -> jax.Array:
            states, targets = (
                jax.lax.dynamic_slice_in_dim(x, start, positions, axis=1) for x in (states_BTE, targets_BT)
            )
            return log_prob_of(apply(module, params, "logits", states), targets)

        chunks = jax.lax.map(log_probs_from, jnp.arange(0, targets_BT.shape[1], positions))
        return chunks.swapaxes(0, 1).reshape(targets_BT.shape)

    return decode


class T5Scorer:
    """A `FamilyScorer`."""

    def __init__(self, config: T5Config, layout: RowLayout, memory_mb: int) -> None:
        self.layout, self.module, self._execution, self._memory_mb = layout, T5(config), config.execution, memory_mb
        self._decoder_rows = 8 if config.execution.on_cpu else 16
        self._encoder = PromptEncoder(self.module, layout)
        self._decode = layout.map_rows(decoder_program(self.module))

    def _bytes(self, prompt_length: int, target_length: int) -> tuple[int, int, int]:
        """Bounds for the position bias that an encoder call's rows share, for such a row, and for a decoder's row."""
        cfg, targets = self.module.config, self._execution.scored_target_length(target_length)
        fine, coarse = self._execution.scored_length(prompt_length), self._execution.decoded_length(prompt_length)
        width = 3 * cfg.d_ff + 4 * cfg.d_model + 4 * cfg.num_heads * cfg.d_kv
        logits = cfg.num_heads * query_block(self._execution, fine) * fine
        # A fused kernel holds no logits, but the whole bias in bfloat16, and twice its size to cut it from.
        bias, held_logits = (2 * 3 * logits, 0) if self._execution.fused else (4 * 3 * logits, 4 * logits)
        decoder_values = (
            coarse * 5 * cfg.d_model
            + targets * (3 * cfg.num_heads * (coarse + cfg.d_model) + width)
            + 3 * _LOGIT_POSITIONS * cfg.vocab_size
        )
        # The rows are counted as if all were float32.
        return bias, 4 * (held_logits + fine * width), 4 * decoder_values

    def call_shape(self, prompt_length: int, target_length: int) -> CallShape:
        bias, encoder_row, decoder_row = self._bytes(prompt_length, target_length)
        budget = self._memory_mb * 2**20
        if (least := bias + encoder_row + decoder_row) > budget:
            raise CoatError(
                f"Scoring one prompt of {prompt_length} tokens needs {least // 2**20 + 1} MB, "
                f"over the budget of {self._memory_mb}. Raise SCORER_MEMORY_MB, or lower MAX_PROMPT_TOKENS."
            )
        wanted = min(self._execution.scored_rows(prompt_length), self._decoder_rows)
        rows = min(wanted, (budget - bias) // (encoder_row + decoder_row))
        encoder_call = bias + rows * encoder_row
        parts = min(self._decoder_rows, (budget - encoder_call) // decoder_row) // rows
        # Threads take only the memory that is left, so that the cores change no shape and no result.
        room = (budget - rows * parts * decoder_row) // encoder_call
        return CallShape(rows, parts, min(concurrent_calls(self.layout), room))

    def check_fits(self, prompt_length: int, target_length: int) -> None:
        # A shorter prompt can need more, where its length has a larger block of queries.
        lengths = buckets_up_to(prompt_length, self._execution.scored_length)
        self.call_shape(max(reversed(lengths), key=lambda n: sum(self._bytes(n, target_length))), target_length)

    def describe(self, prompt_length: int, target_length: int) -> str:
        rows = self.call_shape(prompt_length, target_length).rows
        return f"{rows} row{'s' * (rows > 1)} a call, with {self._execution.kernel_name} attention"

    def _shapes(self, prompt_length: int, target_length: int) -> Iterator[tuple[int, int, CallShape]]:
        for length in buckets_up_to(prompt_length, self._execution.scored_length):
            for targets in buckets_up_to(target_length, self._execution.scored_target_length):
                yield length, targets, self.call_shape(length, targets)

    def programs(self, prompt_length: int, target_length: int) -> Iterator[RowProgram]:
        cfg, like = self.module.config, jax.ShapeDtypeStruct
        for length, targets, shape in self._shapes(prompt_length, target_length):
            rows, coarse = shape.rows * self.layout.shards, coarse_length(length)
            prompts = _prompts_like((rows, length))
            yield RowProgram("score", length, shape.rows * length, encoder_program(self.module), prompts)
            parts = [(like((rows, coarse, cfg.d_model), cfg.dtype), like((rows, coarse), bool))] * shape.parts
            batch, padded = rows * shape.parts, self._execution.decoded_length(length)
            tokens, join = shape.rows * shape.parts * padded, joining_program(self._execution)
            yield RowProgram("join", coarse, tokens, join, (parts, like((batch,), bool)))
            states = like((batch, padded, cfg.d_model), cfg.dtype), like((batch, padded), bool)
            arguments = *states, like((batch, targets), np.int32)
            yield RowProgram("targets", padded, tokens, decoder_program(self.module), arguments)

    def held_bytes(self, prompt_length: int, target_length: int) -> int:
        """The parts of three decoder calls: one running, one queued and one being made."""
        cfg, shapes = self.module.config, self._shapes(prompt_length, target_length)
        tokens = max(shape.rows * shape.parts * self._execution.decoded_length(length) for length, _, shape in shapes)
        return 3 * tokens * cfg.d_model * jnp.dtype(cfg.dtype).itemsize

    def log_probs(self, params: Params, requests: Sequence[Request]) -> Iterator[tuple[int, list[np.ndarray]]]:
        found: list[list[np.ndarray]] = [[] for _ in requests]
        for index, row_T in self._encoder.results(self._calls(params, requests)):
            rows, targets = found[index], requests[index].targets
            if len(rows) < len(targets):
                rows.append(row_T[: len(targets[len(rows)])])
                if len(rows) == len(targets):
                    yield index, rows

    def _calls(self, params: Params, requests: Sequence[Request]) -> Iterator[tuple[Order, jax.Array]]:
        prompts = [request.prompt for request in requests]
        lengths = [self._execution.scored_target_length(max(map(len, request.targets))) for request in requests]
        shape_of = functools.cache(self.call_shape)
        padded = (self._execution.scored_length(len(prompt)) for prompt in prompts)
        shapes = list(map(shape_of, padded, lengths))
        for order, states in self._encoder.calls(
            params, prompts, shapes.__getitem__, lambda i: (lengths[i], shapes[i].rows, shapes[i].parts)
        ):
            length = next(lengths[i] for i in order if i is not None)
            of_rows = (() if i is None else requests[i].targets for i in order)
            for targets in itertools.zip_longest(*of_rows, fillvalue=prompts[0][:0]):
                yield order, self._decode(params, *states, self.layout.put_rows(pad_rows(targets, len(order), length)))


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
