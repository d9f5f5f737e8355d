"""Biased attention on a CPU: one row's head and C queries at a time, so that the logits stay in a core's cache.

Blocks of padding are skipped. The backward pass makes a tile's weights again, as FlashAttention does (Dao et al.,
2022). It is written out because differentiation would sum over the first axis of a product's left side, which XLA
does at half its usual speed. Here each head has its own keys.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name

from coat_jax.models.attention.plain import MASKED
from coat_jax.models.products import COSTLY, einsum, transposed

# A softmax whose sum lies in this range has lost nothing to overflow or underflow in float32.
_SAFE_TOTALS = 1e-20, 1e28

_slice = functools.partial(jax.lax.dynamic_slice, allow_negative_indices=False)
_update = functools.partial(jax.lax.dynamic_update_slice, allow_negative_indices=False)


class _Operands(NamedTuple):
    q_BLHK: jax.Array
    k_BLHK: jax.Array
    v_BLHK: jax.Array
    mask_BL: jax.Array
    band_HCW: jax.Array


class _Head:
    """One head of one row. The heads of all rows are numbered in turn."""

    def __init__(self, operands: _Operands, number: jax.Array) -> None:
        self._operands, (_, self._length, heads, _) = operands, operands.q_BLHK.shape
        self._row, self._head, self._block = (
            jax.lax.div(number, heads),
            jax.lax.rem(number, heads),
            operands.band_HCW.shape[1],
        )
        # A row of padding alone has no blocks.
        self._mask_1L = _slice(operands.mask_BL, (self._row, 0), (1, self._length))
        self.blocks = jax.lax.div(self._mask_1L.sum() + self._block - 1, self._block)
        self.k_LK, self.v_LK = self.whole(operands.k_BLHK), self.whole(operands.v_BLHK)
        self._k_KL = transposed(self.k_LK)
        # Copying the head's band brings it into the cache, where the tiles' scattered reads then find it.
        self._band_CW = _slice(operands.band_HCW, (self._head, 0, 0), (1, *operands.band_HCW.shape[1:]))[0]

    def whole(self, x_BLHK: jax.Array) -> jax.Array:
        return _slice(x_BLHK, self.corner(0), (1, self._length, 1, x_BLHK.shape[3]))[0, :, 0]

    def part(self, x_BLHK: jax.Array, block: jax.Array) -> jax.Array:
        """`[C, K]`."""
        return _slice(x_BLHK, self.corner(block), (1, self._block, 1, x_BLHK.shape[3]))[0, :, 0]

    def corner(self, block: jax.Array | int) -> tuple[jax.Array | int, ...]:
        return self._row, block * self._block, self._head, 0

    def with_part(self, x_BLHK: jax.Array, block: jax.Array | int, part_CK: jax.Array) -> jax.Array:
        return _update(x_BLHK, part_CK[None, :, None].astype(x_BLHK.dtype), self.corner(block))

    def band_corner(self, block: jax.Array) -> tuple[jax.Array | int, ...]:
        return self._head, 0, self._length - (block + 1) * self._block

    def band_part(self, band_HCW: jax.Array, block: jax.Array) -> jax.Array:
        """`[C, L]`."""
        return _slice(band_HCW, self.band_corner(block), (1, self._block, self._length))[0]

    def logits(self, block: jax.Array) -> jax.Array:
        """`[C, L]`."""
        products_CL = einsum("ck,kl->cl", self.part(self._operands.q_BLHK, block), self._k_KL, jnp.float32)
        bias_CL = _slice(self._band_CW, self.band_corner(block)[1:], (self._block, self._length))
        return jnp.where(self._mask_1L, products_CL + bias_CL, MASKED)


def _attend(operands: _Operands, shifted: bool) -> tuple[jax.Array, jax.Array]:
    """The result in float32, and the logarithm of each softmax's sum, `[B, L, H, 1]`."""

    def add_head(number: jax.Array, results: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        head = _Head(operands, number)

        def add_block(block: jax.Array, results: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
            logits_CL = head.logits(block)
            peak_C1 = logits_CL.max(axis=1, keepdims=True) if shifted else 0.0
            weights_CL = jnp.exp(logits_CL - peak_C1)
            total_C1 = weights_CL.sum(axis=1, keepdims=True)
            mixed_CK = einsum("cl,lk->ck", weights_CL.astype(head.v_LK.dtype), head.v_LK, jnp.float32) / total_C1
            return head.with_part(results[0], block, mixed_CK), head.with_part(
                results[1], block, peak_C1 + jnp.log(total_C1)
            )

        return jax.lax.fori_loop(0, head.blocks, add_block, results)

    rows, length, heads, size = operands.q_BLHK.shape
    empty = jnp.zeros((rows, length, heads, size)), jnp.zeros((rows, length, heads, 1))
    return jax.lax.fori_loop(0, rows * heads, add_head, empty)


def _attend_safely(operands: _Operands) -> tuple[jax.Array, jax.Array]:
    """A softmax subtracts its largest logit only to stay within float32's range, which takes two more passes.

    Trained models' logits are well within that range, so the passes are made only if a sum turns out to have left it.
    """
    results, (least, most) = _attend(operands, shifted=False), jnp.log(jnp.array(_SAFE_TOTALS))
    safe = ((least < results[1]) & (results[1] < most)).all()
    return jax.lax.cond(safe, lambda: results, lambda: _attend(operands, shifted=True))


@jax.custom_vjp
def _tiled(operands: _Operands) -> jax.Array:
    return _attend_safely(operands)[0]


_Saved = tuple[_Operands, jax.Array, jax.Array]
_Sums = tuple[jax.Array, jax.Array, jax.Array, jax.Array]


def _forward(operands: _Operands) -> tuple[jax.Array, _Saved]:
    mixed_BLHK, log_total_BLH1 = (checkpoint_name(x, COSTLY) for x in _attend_safely(operands))
    return mixed_BLHK, (operands, mixed_BLHK, log_total_BLH1)


def _backward(saved: _Saved, grad_BLHK: jax.Array) -> tuple[_Operands]:
    operands, mixed_BLHK, log_total_BLH1 = saved
    (rows, length, heads, size), dtype = grad_BLHK.shape, operands.q_BLHK.dtype
    mean_grad_BLH1, grad_BLHK = (grad_BLHK * mixed_BLHK).sum(axis=-1, keepdims=True), grad_BLHK.astype(dtype)

    def add_head(number: jax.Array, grads: _Sums) -> _Sums:
        head = _Head(operands, number)
        v_KL = transposed(head.v_LK)

        def add_block(block: jax.Array, sums: _Sums) -> _Sums:
            q_grad_BLHK, k_grad_KL, v_grad_KL, band_grad_HCW = sums
            q_CK, grad_CK = head.part(operands.q_BLHK, block), head.part(grad_BLHK, block)
            weights_CL = jnp.exp(head.logits(block) - head.part(log_total_BLH1, block))
            weights_grad_CL = einsum("ck,kl->cl", grad_CK, v_KL, jnp.float32)
            logits_grad_CL = weights_CL * (weights_grad_CL - head.part(mean_grad_BLH1, block))
            bias_grad_CL = head.band_part(band_grad_HCW, block) + logits_grad_CL
            q_grad_CK = einsum("cl,lk->ck", logits_grad_CL.astype(dtype), head.k_LK, jnp.float32)
            return (
                head.with_part(q_grad_BLHK, block, q_grad_CK),
                k_grad_KL + einsum("kc,cl->kl", transposed(q_CK), logits_grad_CL, jnp.float32),
                v_grad_KL + einsum("kc,cl->kl", transposed(grad_CK), weights_CL, jnp.float32),
                _update(band_grad_HCW, bias_grad_CL[None], head.band_corner(block)),
            )

        sums = grads[0], jnp.zeros((size, length)), jnp.zeros((size, length)), grads[3]
        q_grad_BLHK, k_grad_KL, v_grad_KL, band_grad_HCW = jax.lax.fori_loop(0, head.blocks, add_block, sums)
        k_grad_BLHK, v_grad_BLHK = head.with_part(grads[1], 0, k_grad_KL.T), head.with_part(grads[2], 0, v_grad_KL.T)
        return q_grad_BLHK, k_grad_BLHK, v_grad_BLHK, band_grad_HCW

    zeros_BLHK = jnp.zeros(grad_BLHK.shape)
    zeros = zeros_BLHK, zeros_BLHK, zeros_BLHK, jnp.zeros_like(operands.band_HCW)
    *grads, band_grad_HCW = jax.lax.fori_loop(0, rows * heads, add_head, zeros)
    q_grad, k_grad, v_grad = (x.astype(dtype) for x in grads)
    return (_Operands(q_grad, k_grad, v_grad, None, band_grad_HCW),)  # type: ignore[arg-type]


_tiled.defvjp(_forward, _backward)


def tiled_attention(
    q_BLHK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, mask_BL: jax.Array, band_HCW: jax.Array
) -> jax.Array:
    return _tiled(_Operands(q_BLHK, k_BLHK, v_BLHK, mask_BL, band_HCW)).astype(q_BLHK.dtype)
