"""Runs the encoder over many prompts, for a decoder program that scores or answers.

The encoder, where the time goes, runs on a few rows in fine length buckets. A decoder reads most of the weights for
very few tokens, so it takes the parts that several encoder calls give, padded to one coarse length.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.layout import RowFunction, RowLayout
from coat_jax.models.t5 import T5, Params, apply
from coat_jax.shapes import length_bucket, pad_rows

# One encoder call's states `[R, L, E]` and mask `[R, L]`.
Part = tuple[jax.Array, jax.Array]


class CallShape(NamedTuple):
    """A device's rows in an encoder call, and the number of those calls that one decoder call takes."""

    rows: int
    parts: int


def coarse_length(length: int) -> int:
    return length_bucket(length, per_doubling=1, shortest=256)


def encoder_rows(length: int, platform: str) -> int:
    """The rows that keep a device busy. More would only add padding."""
    return max(1, (256 if platform == "cpu" else 8192) // coarse_length(length))


@functools.cache
def encoder_program(module: T5) -> RowFunction:
    def encode(params: Params, inputs_RL: jax.Array) -> Part:
        more = (0, coarse_length(inputs_RL.shape[1]) - inputs_RL.shape[1])
        encoded_RLE = apply(module, params, "encode", inputs_RL)
        return jnp.pad(encoded_RLE, ((0, 0), more, (0, 0))), jnp.pad(inputs_RL > 0, ((0, 0), more))

    return encode


def joined(parts: Sequence[Part]) -> Part:
    """P parts as one batch of R * P rows. Stacking them behind the row axis keeps every row on its device."""
    encoded_BLE, mask_BL = (jax.lax.collapse(jnp.stack(part, axis=1), 0, 2) for part in zip(*parts, strict=True))
    return encoded_BLE, mask_BL


class PromptEncoder:
    def __init__(self, module: T5, layout: RowLayout) -> None:
        self._layout = layout
        self._encode = layout.map_rows(encoder_program(module))

    def calls(
        self,
        params: Params,
        prompts: Sequence[np.ndarray],
        shape_for: Callable[[int], CallShape],
        kind_of: Callable[[int], Hashable] = lambda index: None,
    ) -> Iterator[tuple[list[int], list[Part], int]]:
        """Each decoder call's prompt indices, its parts, and a part's rows over all devices; the longest come first.

        A call holds prompts of one coarse length and one kind. Both functions take a prompt's index.
        """
        groups = collections.defaultdict(list)
        for i in sorted(range(len(prompts)), key=lambda i: -len(prompts[i])):
            groups[coarse_length(len(prompts[i])), kind_of(i)].append(i)
        for group in groups.values():
            shape = shape_for(group[0])
            rows = shape.rows * self._layout.shards
            for start in range(0, len(group), rows * shape.parts):
                indices, parts = group[start : start + rows * shape.parts], []
                for first in range(0, len(indices), rows):
                    some = [prompts[i] for i in indices[first : first + rows]]
                    inputs_RL = pad_rows(some, rows, length_bucket(len(some[0]), per_doubling=4))
                    parts.append(self._encode(params, self._layout.put_rows(inputs_RL)))
                yield indices, parts + parts[-1:] * (shape.parts - len(parts)), rows

    def results(self, calls: Iterable[tuple[list[int], jax.Array]]) -> Iterator[tuple[int, np.ndarray]]:
        """Each prompt's index and its row of a decoder's result `[R, P, T]`.

        Waiting for a call only once the next is queued keeps the devices busy, and bounds what is held on them.
        """

        def fetched(indices: list[int], result: jax.Array) -> Iterator[tuple[int, np.ndarray]]:
            result_PRT = self._layout.fetch_rows(result).swapaxes(0, 1)
            return zip(indices, result_PRT.reshape(-1, result_PRT.shape[-1]), strict=False)

        previous = None
        for call in calls:
            if previous:
                yield from fetched(*previous)
            previous = call
        if previous:
            yield from fetched(*previous)
