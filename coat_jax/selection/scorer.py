"""Teacher-forced log-probabilities of many targets, compiled and spread over devices.

Two kinds of program do the work. The encoder, where the time goes, runs on a few rows in fine length buckets. The
decoder reads most of the weights for very few tokens, so it runs on the rows of several encoder calls at once, in
coarse buckets. Every shape follows from the model, the platform and the memory budget, never from the batch.
"""

import collections
import dataclasses
import functools
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.errors import CoatError
from coat_jax.layout import PmapLayout, RowFunction, RowLayout
from coat_jax.models.config import T5Config
from coat_jax.models.t5 import T5, Params, apply, log_prob_of
from coat_jax.selection.rules import DEFAULT_SCORER_MEMORY_MB
from coat_jax.shapes import length_bucket, pad_rows, target_bucket

# A prompt's ids and its target's, each with its EOS.
Pair = tuple[np.ndarray, np.ndarray]

# The output layer sees this many target positions at a time: with mT5's vocabulary, logits are the largest buffer.
_LOGIT_POSITIONS = 8


@dataclasses.dataclass(frozen=True)
class _Sizes:
    """What a call takes on each device, memory allowing. More would only add padding."""

    encoder_tokens: int
    decoder_rows: int


_CPU = _Sizes(encoder_tokens=256, decoder_rows=8)
_ACCELERATOR = _Sizes(encoder_tokens=8192, decoder_rows=16)


def _coarse(length: int) -> int:
    return length_bucket(length, per_doubling=1, shortest=256)


@functools.cache
def scoring_programs(module: T5) -> tuple[RowFunction, RowFunction]:
    """The encoder's and the decoder's function, before compilation."""

    def encode(params: Params, inputs_RL: jax.Array) -> tuple[jax.Array, jax.Array]:
        more = (0, _coarse(inputs_RL.shape[1]) - inputs_RL.shape[1])
        encoded_RLE = apply(module, params, "encode", inputs_RL)
        return jnp.pad(encoded_RLE, ((0, 0), more, (0, 0))), jnp.pad(inputs_RL > 0, ((0, 0), more))

    def decode(params: Params, parts: Sequence[tuple[jax.Array, jax.Array]], targets_RPT: jax.Array) -> jax.Array:
        # Stacking the P parts behind the row axis keeps every row on its device.
        encoded_BLE, mask_BL = (jax.lax.collapse(jnp.stack(part, axis=1), 0, 2) for part in zip(*parts, strict=True))
        targets_BT = jax.lax.collapse(targets_RPT, 0, 2)
        states_BTE = apply(module, params, "decode", encoded_BLE, mask_BL, targets_BT)

        def log_probs_from(start: jax.Array) -> jax.Array:
            states, targets = (
                jax.lax.dynamic_slice_in_dim(x, start, _LOGIT_POSITIONS, axis=1) for x in (states_BTE, targets_BT)
            )
            return log_prob_of(apply(module, params, "logits", states), targets)

        chunks = jax.lax.map(log_probs_from, jnp.arange(0, targets_BT.shape[1], _LOGIT_POSITIONS))
        return chunks.swapaxes(0, 1).reshape(targets_RPT.shape)

    return encode, decode


class Scorer:
    """Scores prompts under whatever weights each call is given, without dropout.

    `memory_mb` bounds a device's working memory, beside the weights.
    """

    def __init__(
        self, config: T5Config, layout: RowLayout | None = None, memory_mb: int = DEFAULT_SCORER_MEMORY_MB
    ) -> None:
        self.layout = layout or PmapLayout()
        self._memory_mb = memory_mb
        self._sizes = _CPU if self.layout.platform == "cpu" else _ACCELERATOR
        self.module = T5(config.for_inference(self.layout.platform))
        self._encode, self._decode = map(self.layout.map_rows, scoring_programs(self.module))

    def call_shape(self, prompt_length: int, target_length: int) -> tuple[int, int]:
        """A device's rows in an encoder call, and the number of those calls that one decoder call takes."""
        cfg, length, targets = self.module.config, _coarse(prompt_length), target_bucket(target_length, 8)
        queries = length if length <= 512 else cfg.query_block
        width = 3 * cfg.d_ff + 4 * cfg.d_model + 4 * cfg.num_heads * cfg.d_kv
        # Bytes for a row, as if all were float32. The encoder's include the position bias, which rows really share.
        encoder_row = 4 * length * (7 * cfg.num_heads * queries + width)
        decoder_row = 4 * (
            length * 4 * cfg.d_model
            + targets * (3 * cfg.num_heads * (length + cfg.d_model) + width)
            + 3 * _LOGIT_POSITIONS * cfg.vocab_size
        )
        budget = self._memory_mb * 2**20
        if encoder_row + decoder_row > budget:
            raise CoatError(
                f"Scoring one prompt of {prompt_length} tokens needs {(encoder_row + decoder_row) // 2**20 + 1} MB, "
                f"over the budget of {self._memory_mb}. Raise SCORER_MEMORY_MB, or lower MAX_PROMPT_TOKENS."
            )
        wanted = min(max(1, self._sizes.encoder_tokens // length), self._sizes.decoder_rows)
        rows = min(wanted, budget // (encoder_row + decoder_row))
        return rows, min(self._sizes.decoder_rows, (budget - rows * encoder_row) // decoder_row) // rows

    def log_probs(self, params: Params, pairs: Sequence[Pair]) -> list[np.ndarray]:
        """For each pair, the log-probability of each of its target's tokens. Equal pairs get equal results."""
        keys = [(prompt.tobytes(), target.tobytes()) for prompt, target in pairs]
        distinct = dict(zip(keys, pairs, strict=True))
        results = dict(zip(distinct, self._score(params, list(distinct.values())), strict=True))
        return [results[key] for key in keys]

    def _score(self, params: Params, pairs: Sequence[Pair]) -> list[np.ndarray]:
        results: dict[int, np.ndarray] = {}
        in_flight: collections.deque[tuple[list[int], jax.Array]] = collections.deque()

        def collect() -> None:
            indices, log_probs = in_flight.popleft()
            log_probs_PRT = self.layout.fetch_rows(log_probs).swapaxes(0, 1)
            for i, row_T in zip(indices, log_probs_PRT.reshape(-1, log_probs_PRT.shape[-1]), strict=False):
                results[i] = row_T[: len(pairs[i][1])]

        # Waiting for a call only once the next is queued keeps the devices busy, and bounds what is held on them.
        for call in self._calls(params, pairs):
            in_flight.append(call)
            if len(in_flight) > 1:
                collect()
        while in_flight:
            collect()
        return [results[i] for i in range(len(pairs))]

    def _calls(self, params: Params, pairs: Sequence[Pair]) -> Iterator[tuple[list[int], jax.Array]]:
        groups = collections.defaultdict(list)
        for i in sorted(range(len(pairs)), key=lambda i: -len(pairs[i][0])):
            groups[_coarse(len(pairs[i][0])), target_bucket(len(pairs[i][1]), 8)].append(i)
        for (_, target_length), group in groups.items():
            rows, parts = self.call_shape(len(pairs[group[0]][0]), target_length)
            rows *= self.layout.shards
            for start in range(0, len(group), rows * parts):
                indices = group[start : start + rows * parts]
                prompts, targets = zip(*(pairs[i] for i in indices), strict=True)
                encoded = []
                for first in range(0, len(prompts), rows):
                    length = length_bucket(len(prompts[first]), per_doubling=4)
                    inputs_RL = pad_rows(prompts[first : first + rows], rows, length)
                    encoded.append(self._encode(params, self.layout.put_rows(inputs_RL)))
                encoded += encoded[-1:] * (parts - len(encoded))
                targets_RPT = pad_rows(targets, rows * parts, target_length).reshape(parts, rows, -1).swapaxes(0, 1)
                yield indices, self._decode(params, encoded, self.layout.put_rows(targets_RPT))
