"""T5's teacher-forced scores. Its encoder reads both ways, so no prefix can be shared, but a prompt's targets can."""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import coarse_length, fine_length, pad_rows, target_bucket
from coat_jax.devices.layout import Params, PmapLayout, RowFunction, RowLayout, concurrent_calls
from coat_jax.errors import CoatError
from coat_jax.models.family import Request
from coat_jax.models.layers import log_prob_of
from coat_jax.models.t5.config import T5Config
from coat_jax.models.t5.encoding import CallShape, Part, PromptEncoder, encoder_program, encoder_rows, joined
from coat_jax.models.t5.kernels import scoring_config
from coat_jax.models.t5.network import T5, apply

# The output layer sees this many target positions at a time: with mT5's vocabulary, logits are the largest buffer.
_LOGIT_POSITIONS = 8


@functools.cache
def decoder_program(module: T5) -> RowFunction:
    def decode(params: Params, parts: Sequence[Part], targets_RPT: jax.Array) -> jax.Array:
        encoded_BLE, mask_BL = joined(parts)
        targets_BT = jax.lax.collapse(targets_RPT, 0, 2)
        states_BTE = apply(module, params, "decode", encoded_BLE, mask_BL, targets_BT)

        positions = min(targets_BT.shape[1], _LOGIT_POSITIONS)

        def log_probs_from(start: jax.Array) -> jax.Array:
            states, targets = (
                jax.lax.dynamic_slice_in_dim(x, start, positions, axis=1) for x in (states_BTE, targets_BT)
            )
            return log_prob_of(apply(module, params, "logits", states), targets)

        chunks = jax.lax.map(log_probs_from, jnp.arange(0, targets_BT.shape[1], positions))
        return chunks.swapaxes(0, 1).reshape(targets_RPT.shape)

    return decode


@jax.jit
def _with_bfloat16_matrices(params: Params) -> Params:
    """As every product would round them. An accelerator has no memory to spare for the copy, so it is for a CPU."""
    rounded: Params = jax.tree.map_with_path(
        lambda path, x: x.astype(jnp.bfloat16) if path[-1].key == "kernel" else x, params
    )
    return rounded


class T5Scorer:
    """A `FamilyScorer`."""

    def __init__(self, config: T5Config, layout: RowLayout, memory_mb: int) -> None:
        self.layout = layout
        self._memory_mb = memory_mb
        self._decoder_rows = 8 if self.layout.platform == "cpu" else 16
        self.module = T5(scoring_config(config, layout))
        self._encoder = PromptEncoder(self.module, self.layout)
        # Where a CPU gains by fine padding, it gains by skipping the padding of the prompts' states too.
        self._decoder = T5(dataclasses.replace(self.module.config, ragged_decoding=self.module.config.fine_padding))
        self._decode = self.layout.map_rows(decoder_program(self._decoder))

    def _target_bucket(self, length: int) -> int:
        return 4 if length <= 4 and self.module.config.fine_padding else target_bucket(length, 8)

    def _bytes(self, prompt_length: int, target_length: int) -> tuple[int, int, int]:
        """Bounds for the position bias that an encoder call's rows share, for such a row, and for a decoder's row."""
        cfg, targets = self.module.config, target_bucket(target_length, 8)
        fine, coarse = fine_length(prompt_length, self.layout.platform), coarse_length(prompt_length)
        width = 3 * cfg.d_ff + 4 * cfg.d_model + 4 * cfg.num_heads * cfg.d_kv
        logits = cfg.num_heads * cfg.query_block(fine) * fine
        # cuDNN holds no logits, but the whole bias in bfloat16, and two copies of twice its size to cut it from.
        bias, held_logits = (2 * 5 * logits, 0) if cfg.fused else (4 * 3 * logits, 4 * logits)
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
        wanted = min(encoder_rows(prompt_length, self.layout.platform), self._decoder_rows)
        rows = min(wanted, (budget - bias) // (encoder_row + decoder_row))
        encoder_call = bias + rows * encoder_row
        parts = min(self._decoder_rows, (budget - encoder_call) // decoder_row) // rows
        # Threads take only the memory that is left, so that the cores change no shape and no result.
        room = (budget - rows * parts * decoder_row) // encoder_call
        return CallShape(rows, parts, min(concurrent_calls(self.layout), room))

    def check_fits(self, prompt_length: int, target_length: int) -> None:
        # A shorter prompt can need more, where its length has a larger block of queries.
        lengths = [*range(32, prompt_length, 32), prompt_length]
        self.call_shape(max(reversed(lengths), key=lambda n: sum(self._bytes(n, target_length))), target_length)

    def describe(self, prompt_length: int, target_length: int) -> str:
        rows, cfg = self.call_shape(prompt_length, target_length).rows, self.module.config
        return f"{rows} row{'s' * (rows > 1)} a call, with {'cuDNN' if cfg.fused else 'plain'} attention"

    def working_bytes(self, usage: Callable[..., Any], prompt_length: int, target_length: int) -> int:
        shape, platform = self.call_shape(prompt_length, target_length), self.layout.platform
        rows, cfg, like = shape.rows * self.layout.shards, self.module.config, jax.ShapeDtypeStruct
        fine, coarse = (rows, fine_length(prompt_length, platform)), (rows, coarse_length(prompt_length))
        encoder = usage(encoder_program(self.module), like(fine, np.int32), like(fine, bool))
        parts = [(like((*coarse, cfg.d_model), jnp.dtype(cfg.dtype)), like(coarse, bool))] * shape.parts
        targets_RPT = like((rows, shape.parts, target_bucket(target_length, 8)), np.int32)
        decoder = usage(decoder_program(self._decoder), parts, targets_RPT)
        at_once = concurrent_calls(PmapLayout()) if platform == "cpu" else 1
        # The parts of three decoder calls can be held: one running, one queued and one being made.
        held = 3 * shape.parts * encoder.output_size_in_bytes
        return int(at_once * encoder.temp_size_in_bytes + held + decoder.temp_size_in_bytes)

    def log_probs(self, params: Params, requests: Sequence[Request]) -> list[list[np.ndarray]]:
        if self.module.config.dtype == "bfloat16" and self.layout.platform == "cpu":
            params = _with_bfloat16_matrices(params)
        found: list[list[np.ndarray]] = [[] for _ in requests]
        for index, row_T in self._encoder.results(self._calls(params, requests)):
            found[index].append(row_T)
        return [
            [row_T[: len(target)] for target, row_T in zip(request.targets, rows, strict=False)]
            for request, rows in zip(requests, found, strict=True)
        ]

    def _calls(self, params: Params, requests: Sequence[Request]) -> Iterator[tuple[list[int], jax.Array]]:
        prompts = [request.prompt for request in requests]
        lengths = [self._target_bucket(max(map(len, request.targets))) for request in requests]
        shapes = [self.call_shape(len(prompt), length) for prompt, length in zip(prompts, lengths, strict=True)]
        for indices, parts, rows in self._encoder.calls(
            params, prompts, shapes.__getitem__, lambda i: (lengths[i], shapes[i].rows, shapes[i].parts)
        ):
            for targets in itertools.zip_longest(*(requests[i].targets for i in indices), fillvalue=prompts[0][:0]):
                targets_BT = pad_rows(targets, rows * len(parts), lengths[indices[0]])
                targets_RPT = targets_BT.reshape(len(parts), rows, -1).swapaxes(0, 1)
                yield indices, self._decode(params, parts, self.layout.put_rows(targets_RPT))
