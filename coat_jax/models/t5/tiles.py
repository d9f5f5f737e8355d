"""The encoder's attention on a CPU: one head's block of C queries at a time, so that the logits stay in a core's cache.

The backward pass makes a tile's weights again, as FlashAttention does (Dao et al., 2022). It is written out because
differentiation would sum over the first axis of a product's left side, which XLA does at half its usual speed.
Shape suffixes are listed in `layers`, and W is the width of a `bias_band`.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp

from coat_jax.models.products import einsum
from coat_jax.models.t5.dropout import drop


class Operands(NamedTuple):
    """`padding_B1L` is added to the logits."""

    q_HBLK: jax.Array
    k_HBLK: jax.Array
    v_HBLK: jax.Array
    band_HCW: jax.Array
    padding_B1L: jax.Array


def _in_blocks(x_HBLK: jax.Array, block: int) -> jax.Array:
    """`[H, N, B, C, K]`, for N blocks."""
    heads, rows, _, size = x_HBLK.shape
    return x_HBLK.reshape(heads, rows, -1, block, size).swapaxes(1, 2)


def _joined(x_HNBCK: jax.Array) -> jax.Array:
    return jax.lax.collapse(x_HNBCK.swapaxes(1, 2), 2, 4)


def _tile_numbers(operands: Operands) -> jax.Array:
    """`[H, N]`."""
    heads, _, length, _ = operands.q_HBLK.shape
    return jnp.arange(heads * length // operands.band_HCW.shape[1]).reshape(heads, -1)


def _first_column(band_CW: jax.Array, length: int, tile: jax.Array) -> jax.Array:
    block = len(band_CW)
    return length - block - tile * block % length


def _logits(
    q_BCK: jax.Array, k_BKL: jax.Array, band_CW: jax.Array, padding_B1L: jax.Array, tile: jax.Array
) -> jax.Array:
    length = k_BKL.shape[2]
    bias_CL = jax.lax.dynamic_slice_in_dim(band_CW, _first_column(band_CW, length, tile), length, axis=1)
    return einsum("bck,bkl->bcl", q_BCK, k_BKL, jnp.float32) + (bias_CL + padding_B1L)


def _attend(rate: float, operands: Operands, seed_2: jax.Array | None) -> tuple[jax.Array, jax.Array]:
    """The result, and the logarithm of each softmax's sum, both `_in_blocks`."""

    def of_head(head: tuple[jax.Array, ...]) -> tuple[jax.Array, jax.Array]:
        tiles_N, q_NBCK, k_BKL, v_BLK, band_CW = head

        def of_tile(own: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            tile, q_BCK = own
            logits_BCL = _logits(q_BCK, k_BKL, band_CW, operands.padding_B1L, tile)
            peak_BC1 = logits_BCL.max(axis=-1, keepdims=True)
            weights_BCL = jnp.exp(logits_BCL - peak_BC1)
            total_BC1 = weights_BCL.sum(axis=-1, keepdims=True)
            kept_BCL = drop(weights_BCL, rate, seed_2, tile).astype(v_BLK.dtype)
            return einsum("bcl,blk->bck", kept_BCL, v_BLK, jnp.float32) / total_BC1, peak_BC1 + jnp.log(total_BC1)

        return jax.lax.map(of_tile, (tiles_N, q_NBCK))

    q_HBLK, k_HBLK, v_HBLK, band_HCW, _ = operands
    q_HNBCK = _in_blocks(q_HBLK, band_HCW.shape[1])
    return jax.lax.map(of_head, (_tile_numbers(operands), q_HNBCK, k_HBLK.mT, v_HBLK, band_HCW))


@functools.partial(jax.custom_vjp, nondiff_argnums=(0,))
def tiled_attention(rate: float, operands: Operands, seed_2: jax.Array | None) -> jax.Array:
    """`[H, B, L, K]` in float32, with dropout at this rate if there is a seed."""
    return _joined(_attend(rate, operands, seed_2)[0])


_Saved = tuple[Operands, jax.Array | None, jax.Array, jax.Array]


def _forward(rate: float, operands: Operands, seed_2: jax.Array | None) -> tuple[jax.Array, _Saved]:
    mixed_HNBCK, log_total_HNBC1 = _attend(rate, operands, seed_2)
    return _joined(mixed_HNBCK), (operands, seed_2, mixed_HNBCK, log_total_HNBC1)


def _backward(rate: float, saved: _Saved, grad_HBLK: jax.Array) -> tuple[Operands, None]:
    operands, seed_2, mixed_HNBCK, log_total_HNBC1 = saved
    q_HBLK, k_HBLK, v_HBLK, band_HCW, padding_B1L = operands
    dtype, length = q_HBLK.dtype, q_HBLK.shape[2]

    def of_head(head: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
        k_BLK, k_BKL, v_BKL, band_CW, *by_tile = head

        def add_tile(sums: tuple[jax.Array, ...], own: list[jax.Array]) -> tuple[tuple[jax.Array, ...], jax.Array]:
            k_grad_BKL, v_grad_BKL, band_grad_CW = sums
            tile, q_BCK, q_BKC, grad_BCK, grad_BKC, log_total_BC1, mean_grad_BC1 = own
            weights_BCL = jnp.exp(_logits(q_BCK, k_BKL, band_CW, padding_B1L, tile) - log_total_BC1)
            kept_BCL = drop(weights_BCL, rate, seed_2, tile)
            kept_grad_BCL = einsum("bck,bkl->bcl", grad_BCK, v_BKL, jnp.float32)
            logits_grad_BCL = kept_BCL * kept_grad_BCL - weights_BCL * mean_grad_BC1
            first = _first_column(band_CW, length, tile)
            bias_grad_CL = jax.lax.dynamic_slice_in_dim(band_grad_CW, first, length, 1) + logits_grad_BCL.sum(axis=0)
            sums = (
                k_grad_BKL + einsum("bkc,bcl->bkl", q_BKC, logits_grad_BCL, jnp.float32),
                v_grad_BKL + einsum("bkc,bcl->bkl", grad_BKC, kept_BCL, jnp.float32),
                jax.lax.dynamic_update_slice_in_dim(band_grad_CW, bias_grad_CL, first, 1),
            )
            return sums, einsum("bcl,blk->bck", logits_grad_BCL.astype(dtype), k_BLK, jnp.float32)

        zeros = tuple(jnp.zeros(x.shape) for x in (k_BKL, v_BKL, band_CW))
        sums, q_grad_NBCK = jax.lax.scan(add_tile, zeros, by_tile)
        return q_grad_NBCK, *sums

    q_HNBCK, grad_HNBCK = (_in_blocks(x, band_HCW.shape[1]) for x in (q_HBLK, grad_HBLK))
    mean_grad_HNBC1 = (grad_HNBCK * mixed_HNBCK).sum(axis=-1, keepdims=True)
    grad_HNBCK = grad_HNBCK.astype(dtype)
    by_tile = _tile_numbers(operands), q_HNBCK, q_HNBCK.mT, grad_HNBCK, grad_HNBCK.mT, log_total_HNBC1, mean_grad_HNBC1
    q_grad_HNBCK, k_grad_HBKL, v_grad_HBKL, band_grad_HCW = jax.lax.map(
        of_head, (k_HBLK, k_HBLK.mT, v_HBLK.mT, band_HCW, *by_tile)
    )
    q_grad, k_grad, v_grad = (x.astype(dtype) for x in (_joined(q_grad_HNBCK), k_grad_HBKL.mT, v_grad_HBKL.mT))
    return Operands(q_grad, k_grad, v_grad, band_grad_HCW, jnp.zeros_like(padding_B1L)), None


tiled_attention.defvjp(_forward, _backward)
