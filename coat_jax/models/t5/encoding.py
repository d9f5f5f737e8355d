"""Runs the encoder over many prompts, for a decoder program that scores or answers.

The encoder, where the time goes, runs on a few rows in fine length buckets. A decoder reads most of the weights for
very few tokens, so it takes the parts that several encoder calls give, padded to one coarse length.
"""

import collections
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import coarse_length, fine_length, pad_rows, real_mask
from coat_jax.devices.layout import Params, RowFunction, RowLayout, one_ahead
from coat_jax.models.t5.network import T5, apply

# One encoder call's states `[R, L, E]` and mask `[R, L]`.
Part = tuple[jax.Array, jax.Array]
_Item = TypeVar("_Item")


class CallShape(NamedTuple):
    """A device's rows in an encoder call, the calls that one decoder call takes, and how many may run at once."""

    rows: int
    parts: int
    at_once: int = 1


def encoder_rows(length: int, platform: str) -> int:
    """The rows that keep a device busy. More would only add padding."""
    return max(1, (256 if platform == "cpu" else 8192) // coarse_length(length))


def _split(items: Sequence[_Item], size: int) -> list[list[_Item]]:
    return [list(items[start : start + size]) for start in range(0, len(items), size)]


@functools.cache
def encoder_program(module: T5) -> RowFunction:
    def encode(params: Params, inputs_RL: jax.Array, mask_RL: jax.Array) -> Part:
        more = (0, coarse_length(inputs_RL.shape[1]) - inputs_RL.shape[1])
        encoded_RLE = apply(module, params, "encode", inputs_RL, mask_RL)
        return jnp.pad(encoded_RLE, ((0, 0), more, (0, 0))), jnp.pad(mask_RL, ((0, 0), more))

    return encode


def joined(parts: Sequence[Part]) -> Part:
    """P parts as one batch of R * P rows. Stacking them behind the row axis keeps every row on its device."""
    encoded_BLE, mask_BL = (jax.lax.collapse(jnp.stack(part, axis=1), 0, 2) for part in zip(*parts, strict=True))
    return encoded_BLE, mask_BL


class PromptEncoder:
    def __init__(self, module: T5, layout: RowLayout) -> None:
        self._layout, self._shortest = layout, 64 if module.config.fine_padding else 128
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
            batches = _split(group, rows * shape.parts)
            all_parts = self._encoded(params, [[prompts[i] for i in batch] for batch in batches], rows, shape.at_once)
            for indices, parts in zip(batches, all_parts, strict=True):
                yield indices, parts + parts[-1:] * (shape.parts - len(parts)), rows

    def _encoded(
        self, params: Params, batches: Sequence[Sequence[np.ndarray]], rows: int, at_once: int
    ) -> Iterator[list[Part]]:
        def encode(prompts: Sequence[np.ndarray]) -> Part:
            shape = rows, fine_length(len(prompts[0]), self._layout.platform, self._shortest)
            put = self._layout.put_rows
            part: Part = self._encode(params, put(pad_rows(prompts, *shape)), put(real_mask(prompts, *shape)))
            return part if at_once == 1 else jax.block_until_ready(part)

        if at_once == 1:
            yield from (list(map(encode, _split(batch, rows))) for batch in batches)
            return
        with ThreadPoolExecutor(at_once) as threads:
            yield from map(list, one_ahead(threads.map(encode, _split(batch, rows)) for batch in batches))

    def results(self, calls: Iterable[tuple[list[int], jax.Array]]) -> Iterator[tuple[int, np.ndarray]]:
        """Each prompt's index and its row of a decoder's result `[R, P, T]`."""
        for indices, result in one_ahead(calls):
            result_PRT = self._layout.fetch_rows(result).swapaxes(0, 1)
            yield from zip(indices, result_PRT.reshape(-1, result_PRT.shape[-1]), strict=False)
