"""A prefix's cache, computed once for all the rows that follow it. Shape suffixes are listed in `network`."""

import contextlib
import functools
import weakref
from collections.abc import Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.buckets import coarse_length, length_bucket, pad_rows, round_up
from coat_jax.devices.layout import Params, RowFunction, RowLayout
from coat_jax.models.decoder import network
from coat_jax.models.decoder.config import DecoderConfig
from coat_jax.models.execution import Execution

# A shorter one, such as a start token, saves less than its padding costs.
SHORTEST_SHARED = 16
# An accelerator extends a prefix by so many tokens a call, so that each length of prefix is one program.
EXTENSION = 256


def prefix_length(length: int, execution: Execution) -> int:
    """Coarser than the rows' buckets, as each pair of the two is a program."""
    return length_bucket(length, per_doubling=4, shortest=192) if execution.on_cpu else coarse_length(length)


@functools.cache
def prefix_program(config: DecoderConfig) -> RowFunction:
    def compute(params: Params, tokens_GS: jax.Array) -> network.Cache:
        return network.read(config, params, tokens_GS)[1]

    return compute


@functools.cache
def extension_program(config: DecoderConfig) -> RowFunction:
    def extend(params: Params, cache: network.Cache, known_G: jax.Array, tokens_GQ: jax.Array) -> network.Cache:
        _, new = network.read(config, params, tokens_GQ, pasts_of(cache, known_G))
        places_Q = known_G[0] + jnp.arange(tokens_GQ.shape[1])
        return network.Cache(
            *(old.at[:, :, :, places_Q].set(more, mode="drop") for old, more in zip(cache, new, strict=True))
        )

    return extend


@functools.cache
def padding_program(length: int) -> RowFunction:
    def pad(_: Params, cache: network.Cache) -> network.Cache:
        return network.Cache(*(jnp.pad(x, [(0, 0)] * 3 + [(0, length - x.shape[3]), (0, 0)]) for x in cache))

    return pad


def cache_of(config: DecoderConfig, layout: RowLayout, params: Params, prefixes: Sequence[np.ndarray]) -> network.Cache:
    """Of one prefix on each of the layout's shards."""
    tokens_GS = pad_rows(prefixes, layout.shards, prefix_length(max(map(len, prefixes)), config.execution))
    cache: network.Cache = layout.map_rows(prefix_program(config))(params, layout.put_rows(tokens_GS))
    return cache


def pasts_of(cache: network.Cache | None, shared_B: jax.Array) -> list[network.Past]:
    """Each row reads the first `shared_B` tokens of its cache. No token's keys depend on a later one."""
    return [] if cache is None else [(cache, jnp.arange(cache.keys_GDHSK.shape[3]) < shared_B[:, None])]


class GrowingCaches:
    """Keeps the caches of the scorer's latest call, because a round's prefix is the one before it and one more pick.

    It does so within `room` bytes, and only on a single device: on several, a sample moves between them.
    """

    def __init__(self, config: DecoderConfig, layout: RowLayout, room: int) -> None:
        self._config, self._layout, self._room = config, layout, room if layout.shards == 1 else 0
        self._weights: list[weakref.ref[jax.Array]] = []
        self._earlier: dict[bytes, network.Cache] = {}
        self._latest: dict[bytes, network.Cache] = {}

    @contextlib.contextmanager
    def under(self, params: Params) -> Iterator[None]:
        """For one call of the scorer. Nothing is carried over from other weights."""
        weights = jax.tree.leaves(params)
        same = list(map(id, weights)) == [id(held()) for held in self._weights]
        self._weights, self._earlier, self._latest = list(map(weakref.ref, weights)), self._latest if same else {}, {}
        try:
            yield
        finally:
            self._earlier = {}

    def cache_of(self, params: Params, prefixes: Sequence[np.ndarray]) -> network.Cache:
        key = prefixes[0].tobytes()
        if known := max(filter(key.startswith, self._earlier), key=len, default=b""):
            cache = self._extended(params, self._earlier.pop(known), prefixes[0], len(known) // prefixes[0].itemsize)
        else:
            cache = cache_of(self._config, self._layout, params, prefixes)
        if sum(x.nbytes for x in jax.tree.leaves((self._earlier, self._latest, cache))) <= self._room:
            self._latest[key] = cache
        return cache

    def _extended(self, params: Params, cache: network.Cache, prefix: np.ndarray, known: int) -> network.Cache:
        if known == len(prefix):
            return cache
        layout, execution = self._layout, self._config.execution
        if (length := prefix_length(len(prefix), execution)) > cache.keys_GDHSK.shape[-2]:
            cache = layout.map_rows(padding_program(length))(params, cache)
        piece = round_up(len(prefix) - known, 64) if execution.on_cpu else EXTENSION
        for start in range(known, len(prefix), piece):
            rows = np.array([start], np.int32), pad_rows([prefix[start : start + piece]], 1, piece)
            cache = layout.map_rows(extension_program(self._config))(params, cache, *map(layout.put_rows, rows))
        return cache
