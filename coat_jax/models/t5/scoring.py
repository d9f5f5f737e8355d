"""T5's teacher-forced scores. Its encoder reads both ways, so no prefix can be shared, but a prompt's targets can."""

import functools
import itertools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import buckets_up_to, coarse_length, pad_rows
from coat_jax.devices.layout import Params, RowFunction, RowLayout, concurrent_calls
from coat_jax.errors import CoatError
from coat_jax.models.attention import query_block
from coat_jax.models.family import Request, RowProgram
from coat_jax.models.layers import log_prob_of
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.encoding import CallShape, Order, PromptEncoder, encoder_program, joining_program
from coat_jax.models.t5.network import T5, apply

# The output layer sees this many target positions at a time: with mT5's vocabulary, logits are the largest buffer.
_LOGIT_POSITIONS = 8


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
            prompts = like((rows, length), np.int32), like((rows, length), bool)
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
