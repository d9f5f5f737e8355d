"""Causal attention to a row's own tokens, and to keys that were computed earlier. Suffixes are listed in `network`."""

import functools
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp

from coat_jax.devices.buckets import round_up
from coat_jax.models.fused import planned_attention
from coat_jax.models.layers import in_pieces
from coat_jax.models.products import einsum

_MASKED = -1e10
# The kernels work in tiles of this many tokens. Other lengths, such as a decoding step's, take the plain path.
TILE = 128
# Each block is a part of the program, so their number is bounded.
_MOST_BLOCKS = 6


class Seen(NamedTuple):
    """A layer's keys and values of earlier tokens, and which of them each row may read.

    B / G consecutive rows share one of the G sets, which is never copied for them.
    """

    keys_GHSK: jax.Array
    values_GHSK: jax.Array
    mask_BS: jax.Array


def query_block(length: int) -> int:
    """A block of queries skips the keys after its end, which spares nearly half of the work."""
    return max(TILE, round_up(-(-length // _MOST_BLOCKS), 32))


def attend(q_BQNK: jax.Array, k_BHQK: jax.Array, v_BHQK: jax.Array, earlier: Sequence[Seen], how: str) -> jax.Array:
    """`[B, Q, N, K]`. The queries are scaled already. Rows are padded on the right, where no real token looks."""
    rows, heads, length, size = k_BHQK.shape
    if how not in ("blocks", "heads") and not any(x.shape[2] % TILE for x in (k_BHQK, *(s[0] for s in earlier))):
        return _KERNELS[how](q_BQNK, *_joined(k_BHQK, v_BHQK, earlier))
    q_BHQMK = q_BQNK.reshape(rows, length, heads, -1, size).swapaxes(1, 2)
    at_once = 1 if how == "heads" and length > TILE else heads

    def attend_heads(first: jax.Array | int) -> jax.Array:
        def some(x: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(x, first, at_once, axis=1)

        seen = [Seen(some(one.keys_GHSK), some(one.values_GHSK), one.mask_BS) for one in earlier]
        return _in_blocks(some(q_BHQMK), some(k_BHQK), some(v_BHQK), seen)

    return in_pieces(attend_heads, heads, at_once, axis=1).swapaxes(1, 2).reshape(q_BQNK.shape)


class _Sums(NamedTuple):
    """A softmax over some of the keys, not yet divided. Each is `[B, H, Q, M, ...]`."""

    peak: jax.Array
    total: jax.Array
    mixed: jax.Array


def _sums(q_BHQMK: jax.Array, k_GHSK: jax.Array, v_GHSK: jax.Array, mask: jax.Array) -> _Sums:
    logits = _product("ghqk,ghsk->ghqs", q_BHQMK, k_GHSK) + jnp.where(mask, 0.0, _MASKED)
    peak = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    weights = jnp.exp(logits - peak)
    mixed = _product("ghqs,ghsk->ghqk", weights.astype(v_GHSK.dtype), v_GHSK)
    return _Sums(peak, weights.sum(axis=-1, keepdims=True), mixed)


def _causal_sums(q_BHCMK: jax.Array, k_BHSK: jax.Array, v_BHSK: jax.Array) -> _Sums:
    """The C queries are the last of the S tokens."""
    block, length = q_BHCMK.shape[2], k_BHSK.shape[2]
    return _sums(q_BHCMK, k_BHSK, v_BHSK, jnp.tri(block, length, length - block, bool)[:, None])


def _in_blocks(q_BHQMK: jax.Array, k_BHQK: jax.Array, v_BHQK: jax.Array, earlier: Sequence[Seen]) -> jax.Array:
    """One softmax over all the keys, put together from that of each part."""
    length = q_BHQMK.shape[2]
    ends = range(query_block(length), length + query_block(length), query_block(length))
    # The backward pass makes a block's logits again, rather than keep those of all blocks.
    of_block = jax.checkpoint(_causal_sums) if len(ends) > 1 else _causal_sums
    blocks = [of_block(q_BHQMK[:, :, end - ends.step : end], k_BHQK[:, :, :end], v_BHQK[:, :, :end]) for end in ends]
    parts = [_Sums(*(jnp.concatenate(pieces, axis=2) for pieces in zip(*blocks, strict=True)))]
    parts += [_sums(q_BHQMK, keys, values, mask_BS[:, None, None, None]) for keys, values, mask_BS in earlier]
    peak = functools.reduce(jnp.maximum, [part.peak for part in parts])
    mixed = sum(jnp.exp(part.peak - peak) * part.mixed for part in parts)
    total = sum(jnp.exp(part.peak - peak) * part.total for part in parts)
    return jnp.asarray(mixed / total, q_BHQMK.dtype)


def _product(spec: str, x_BHCMI: jax.Array, shared_GHSK: jax.Array) -> jax.Array:
    """`[B, H, C, M, O]` in float32. All the queries that read one set of keys are the rows of one matrix."""
    (groups, heads), (rows, _, block, members, inputs) = shared_GHSK.shape[:2], x_BHCMI.shape
    x_GHQI = (
        x_BHCMI.reshape(groups, -1, heads, block * members, inputs).swapaxes(1, 2).reshape(groups, heads, -1, inputs)
    )
    y_GHQO = einsum(spec, x_GHQI, shared_GHSK, jnp.float32)
    return y_GHQO.reshape(groups, heads, rows // groups, -1).swapaxes(1, 2).reshape(rows, heads, block, members, -1)


def _joined(
    k_BHQK: jax.Array, v_BHQK: jax.Array, earlier: Sequence[Seen]
) -> tuple[jax.Array, jax.Array, jax.Array | None]:
    """Each row's keys and values `[B, H, S, K]`, its own last, and their mask `[B, S]` if any are earlier ones."""
    if not earlier:
        return k_BHQK, v_BHQK, None
    rows, _, length, _ = k_BHQK.shape

    def of_each_row(x_GHSK: jax.Array) -> jax.Array:
        return jnp.repeat(x_GHSK, rows // len(x_GHSK), axis=0)

    return (
        jnp.concatenate([*(of_each_row(one.keys_GHSK) for one in earlier), k_BHQK], axis=2),
        jnp.concatenate([*(of_each_row(one.values_GHSK) for one in earlier), v_BHQK], axis=2),
        jnp.concatenate([*(one.mask_BS for one in earlier), jnp.ones((rows, length), bool)], axis=1),
    )


def cudnn_attention(
    q_BQNK: jax.Array,
    k_BHSK: jax.Array,
    v_BHSK: jax.Array,
    mask_BS: jax.Array | None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    """The kernel's own causal mask starts at the first key, so rows with earlier keys need an explicit one."""
    queries, keys = q_BQNK.shape[1], k_BHSK.shape[2]
    mask_B1QS = None if mask_BS is None else mask_BS[:, None, None] & jnp.tri(queries, keys, keys - queries, bool)
    return jax.nn.dot_product_attention(
        q_BQNK,
        k_BHSK.swapaxes(1, 2),
        v_BHSK.swapaxes(1, 2),
        mask=mask_B1QS,
        scale=1.0,
        is_causal=mask_BS is None,
        implementation=implementation,
    )


def splash_attention(
    q_BQNK: jax.Array, k_BHSK: jax.Array, v_BHSK: jax.Array, mask_BS: jax.Array | None, interpret: bool = False
) -> jax.Array:
    """The TPU's kernel. Padding among the earlier keys is a segment that no query belongs to."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    (rows, queries, heads, _), keys = q_BQNK.shape, k_BHSK.shape[2]
    causal = splash.MultiHeadMask([splash.CausalMask((queries, keys), offset=keys - queries)] * heads)
    kernel = splash.make_splash_mha_single_device(causal, interpret=interpret)
    segments = None if mask_BS is None else splash.SegmentIds(jnp.ones((rows, queries), int), mask_BS.astype(int))
    mixed_BNQK: jax.Array = jax.vmap(kernel)(q_BQNK.swapaxes(1, 2), k_BHSK, v_BHSK, segments)
    return mixed_BNQK.swapaxes(1, 2)


_KERNELS: dict[str, Callable[..., jax.Array]] = {
    "cudnn": cudnn_attention,
    "splash": splash_attention,
    **dict.fromkeys(["planned cudnn", "planned splash"], planned_attention),
}
