"""Runs the encoder over many prompts, for a decoder program that scores or answers.

The encoder, where the time goes, runs on a few rows in fine length buckets. A decoder reads most of the weights for
very few tokens, so it takes the parts that several encoder calls give, joined and padded to one coarse length.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import coarse_length, pad_rows, real_mask
from coat_jax.devices.layout import Params, RowFunction, RowLayout, one_ahead
from coat_jax.models.execution import Execution
from coat_jax.models.t5.network import T5, apply

# One encoder call's states `[R, L, E]` and mask `[R, L]`.
Part = tuple[jax.Array, jax.Array]
# The prompt's index in each row of a decoder call; None in a row of padding.
Order = list[int | None]
_Item = TypeVar("_Item")


class CallShape(NamedTuple):
    """A device's rows in an encoder call, the calls that one decoder call takes, and how many may run at once."""

    rows: int
    parts: int
    at_once: int = 1


def _split(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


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
        self._encode = layout.map_rows(encoder_program(module))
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
