"""Attention in plain XLA, for any device. Long rows take their queries in blocks, so that not all logits are held."""

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp

from coat_jax.devices.buckets import round_up
from coat_jax.models.execution import TILE
from coat_jax.models.layers import einsum, in_pieces

MASKED = -1e10
# Each causal block is a part of the program, so their number is bounded.
_MOST_BLOCKS = 6

# Applies dropout to attention's weights, `[B, H, Q, M, S]`.
Drop = Callable[[jax.Array], jax.Array]
# The keys that are read at a time.
KEY_BLOCK = 128


def bias_band(by_offset_NO: jax.Array, rows: int) -> jax.Array:
    """The bias of the offsets from `1 - length` to `length`, as a band `[N, rows, 2 * length - rows]`.

    The bias of `rows` queries from position p on is the band's `length` columns from `length - rows - p` on.
    With `rows == length`, the band is the whole bias.
    """
    # Repeating the offsets, and reading them back in rows one shorter, shifts each row by one: no gather of length
    # squared, and no scatter in the gradient.
    heads, offsets = by_offset_NO.shape
    repeated = jnp.tile(by_offset_NO, (1, rows))[:, : rows * (offsets - 1)]
    return repeated.reshape(heads, rows, offsets - 1)[:, :, rows - 1 :]


class OffsetBias(NamedTuple):
    """A bias by offset, with its `bias_band`, which is made once for all the layers of a stack."""

    by_offset_NO: jax.Array
    band_NCW: jax.Array


@jax.custom_jvp
def band_of(bias: OffsetBias) -> jax.Array:
    """The band, whose gradient goes straight to the offsets.

    So each layer's part is summed in float32, and no gradient of the band's size is held or sent between devices.
    """
    return bias.band_NCW


@band_of.defjvp
def _band_with_tangent(primals: tuple[OffsetBias], tangents: tuple[OffsetBias]) -> tuple[jax.Array, jax.Array]:
    band_NCW = primals[0].band_NCW
    return band_NCW, bias_band(tangents[0].by_offset_NO, band_NCW.shape[1]).astype(band_NCW.dtype)


class Seen(NamedTuple):
    """A layer's keys and values of earlier tokens, and which of them each row may read.

    B / G consecutive rows share one of the G sets, which is never copied for them.
    """

    keys_GHSK: jax.Array
    values_GHSK: jax.Array
    mask_BS: jax.Array


class _Sums(NamedTuple):
    """A softmax over some of the keys, not yet divided. Each is `[B, H, Q, M, ...]`."""

    peak: jax.Array
    total: jax.Array
    mixed: jax.Array


def additive(mask: jax.Array) -> jax.Array:
    """What a mask adds to the logits."""
    return jnp.where(mask, 0.0, MASKED)


def _by_key_head(x_BNQI: jax.Array, heads: int) -> jax.Array:
    """`[B, H, Q, M, I]`. What all heads share stays shared."""
    rows, own_heads, *rest = x_BNQI.shape
    return x_BNQI.reshape(rows, min(heads, own_heads), -1, *rest).swapaxes(2, 3)


def _by_query(x_BHQMK: jax.Array) -> jax.Array:
    """`[B, Q, N, K]`."""
    return jax.lax.collapse(x_BHQMK.swapaxes(1, 2), 2, 4)


def _product(spec: str, x_BHCMI: jax.Array, shared_GHSK: jax.Array) -> jax.Array:
    """`[B, H, C, M, O]` in float32. All the queries that read one set of keys are the rows of one matrix."""
    (groups, heads), (rows, _, block, members, inputs) = shared_GHSK.shape[:2], x_BHCMI.shape
    x_GHQI = (
        x_BHCMI.reshape(groups, -1, heads, block * members, inputs).swapaxes(1, 2).reshape(groups, heads, -1, inputs)
    )
    y_GHQO = einsum(spec, x_GHQI, shared_GHSK, jnp.float32)
    return y_GHQO.reshape(groups, heads, rows // groups, -1).swapaxes(1, 2).reshape(rows, heads, block, members, -1)


def _sums(
    q_BHQMK: jax.Array, k_GHSK: jax.Array, v_GHSK: jax.Array, added: jax.Array | float, drop: Drop | None = None
) -> _Sums:
    """Dividing after the product with the values saves a pass over the logits."""
    logits = _product("ghqk,ghsk->ghqs", q_BHQMK, k_GHSK) + added
    peak = jax.lax.stop_gradient(logits.max(axis=-1, keepdims=True))
    weights = jnp.exp(logits - peak)
    mixed = _product("ghqs,ghsk->ghqk", (drop(weights) if drop else weights).astype(v_GHSK.dtype), v_GHSK)
    return _Sums(peak, weights.sum(axis=-1, keepdims=True), mixed)


def whole_attention(
    q_BQNK: jax.Array,
    k_BSHK: jax.Array,
    v_BSHK: jax.Array,
    bias_BNQS: jax.Array | None,
    mask_BS: jax.Array | None,
    drop: Drop | None = None,
) -> jax.Array:
    """All the queries at once. Rows or heads may share a bias."""
    heads = k_BSHK.shape[2]
    added = 0.0 if bias_BNQS is None else _by_key_head(bias_BNQS, heads)
    if mask_BS is not None:
        added += additive(mask_BS)[:, None, None, None]
    sums = _sums(_by_key_head(q_BQNK.swapaxes(1, 2), heads), k_BSHK.swapaxes(1, 2), v_BSHK.swapaxes(1, 2), added, drop)
    return _by_query(sums.mixed / sums.total).astype(q_BQNK.dtype)


def banded_attention(
    q_BLNK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, band_NCW: jax.Array, mask_BL: jax.Array | None
) -> jax.Array:
    """A block of the band's C queries at a time."""
    length, block = q_BLNK.shape[1], band_NCW.shape[1]

    def attend_block(start: jax.Array | int) -> jax.Array:
        q_BCNK = jax.lax.dynamic_slice_in_dim(q_BLNK, start, block, axis=1)
        bias_NCL = jax.lax.dynamic_slice_in_dim(band_NCW, length - block - start, length, axis=2)
        return whole_attention(q_BCNK, k_BLHK, v_BLHK, bias_NCL[None], mask_BL)

    # The backward pass makes a block's logits again, rather than keep those of all blocks.
    return in_pieces(jax.checkpoint(attend_block) if block < length else attend_block, length, block, axis=1)


def causal_block(length: int) -> int:
    """A block of queries skips the keys after its end, which spares nearly half of the work."""
    return max(TILE, round_up(-(-length // _MOST_BLOCKS), 32))


def _causal_sums(q_BHCMK: jax.Array, k_BHSK: jax.Array, v_BHSK: jax.Array) -> _Sums:
    """The C queries are the last of the S tokens."""
    block, length = q_BHCMK.shape[2], k_BHSK.shape[2]
    # A GPU's compiler would fuse the block's slice into the product, and then find no tiles for it.
    q_BHCMK = jax.lax.platform_dependent(q_BHCMK, cuda=jax.lax.optimization_barrier, default=lambda x: x)
    return _sums(q_BHCMK, k_BHSK, v_BHSK, additive(jnp.tri(block, length, length - block, bool)[:, None]))


def _causal_heads(q_BHLMK: jax.Array, k_BHLK: jax.Array, v_BHLK: jax.Array, earlier: Sequence[Seen]) -> jax.Array:
    """One softmax over all the keys, put together from that of each part."""
    length = q_BHLMK.shape[2]
    ends = range(causal_block(length), length + causal_block(length), causal_block(length))
    of_block = jax.checkpoint(_causal_sums) if len(ends) > 1 else _causal_sums
    blocks = [of_block(q_BHLMK[:, :, end - ends.step : end], k_BHLK[:, :, :end], v_BHLK[:, :, :end]) for end in ends]
    parts = [_Sums(*(jnp.concatenate(pieces, axis=2) for pieces in zip(*blocks, strict=True)))]
    parts += [_sums(q_BHLMK, keys, values, additive(mask_BS)[:, None, None, None]) for keys, values, mask_BS in earlier]
    peak = functools.reduce(jnp.maximum, [part.peak for part in parts])
    mixed = sum(jnp.exp(part.peak - peak) * part.mixed for part in parts)
    total = sum(jnp.exp(part.peak - peak) * part.total for part in parts)
    return jnp.asarray(mixed / total, q_BHLMK.dtype)


def causal_attention(
    q_BLNK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, earlier: Sequence[Seen], heads_at_once: int
) -> jax.Array:
    """`heads_at_once` counts key heads. One head's logits stay in a CPU's cache."""
    heads = k_BLHK.shape[2]
    q_BHLMK, k_BHLK, v_BHLK = _by_key_head(q_BLNK.swapaxes(1, 2), heads), k_BLHK.swapaxes(1, 2), v_BLHK.swapaxes(1, 2)

    def attend_heads(first: jax.Array | int) -> jax.Array:
        def some(x: jax.Array) -> jax.Array:
            return jax.lax.dynamic_slice_in_dim(x, first, heads_at_once, axis=1)

        seen = [Seen(some(one.keys_GHSK), some(one.values_GHSK), one.mask_BS) for one in earlier]
        return _causal_heads(some(q_BHLMK), some(k_BHLK), some(v_BHLK), seen)

    return _by_query(in_pieces(attend_heads, heads, heads_at_once, axis=1))


def ragged_attention(q_BQK: jax.Array, k_BSK: jax.Array, v_BSK: jax.Array, mask_BS: jax.Array) -> jax.Array:
    """A running softmax over each row's real keys alone, for one key head. Its loops have no gradient."""
    queries, size = q_BQK.shape[1:]

    def add_block(row: jax.Array, block: jax.Array, sums: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        (peak_Q1, total_Q1, mixed_QK), start = sums, block * KEY_BLOCK
        k_SK = jax.lax.dynamic_slice(k_BSK, (row, start, 0), (1, KEY_BLOCK, size))[0]
        v_SK = k_SK if v_BSK is k_BSK else jax.lax.dynamic_slice(v_BSK, (row, start, 0), (1, KEY_BLOCK, size))[0]
        real_1S = jax.lax.dynamic_slice(mask_BS, (row, start), (1, KEY_BLOCK))
        logits_QS = jnp.where(real_1S, einsum("sk,qk->sq", k_SK, q_BQK[row], jnp.float32).T, MASKED)
        new_peak_Q1 = jnp.maximum(peak_Q1, logits_QS.max(axis=1, keepdims=True))
        weights_QS, faded_Q1 = jnp.exp(logits_QS - new_peak_Q1), jnp.exp(peak_Q1 - new_peak_Q1)
        added_QK = einsum("qs,sk->qk", weights_QS.astype(v_SK.dtype), v_SK, jnp.float32)
        return new_peak_Q1, total_Q1 * faded_Q1 + weights_QS.sum(axis=1, keepdims=True), mixed_QK * faded_Q1 + added_QK

    def attend_row(row: jax.Array) -> jax.Array:
        empty = jnp.full((queries, 1), MASKED), jnp.ones((queries, 1)), jnp.zeros((queries, size))
        blocks = -(-mask_BS[row].sum() // KEY_BLOCK)
        _, total_Q1, mixed_QK = jax.lax.fori_loop(0, blocks, functools.partial(add_block, row), empty)
        return (mixed_QK / total_Q1).astype(q_BQK.dtype)

    return jax.lax.map(attend_row, jnp.arange(len(q_BQK)))
