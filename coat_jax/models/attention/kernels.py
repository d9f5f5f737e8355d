"""The kernels, which never write the logits to memory: cuDNN's on a GPU, Pallas's on a TPU, and a CPU's tiles.

Blocks of padding are skipped. The backward pass makes a tile's weights again, as FlashAttention does (Dao et al.,
2022). It is written out because differentiation would sum over the first axis of a product's left side, which XLA
does at half its usual speed. Here each head has its own keys.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
from jax.ad_checkpoint import checkpoint_name
from jax.sharding import PartitionSpec

from coat_jax.models.attention.plain import MASKED, OffsetBias, Seen, band_of
from coat_jax.models.layers import COSTLY, einsum, transposed

# A softmax whose sum lies in this range has lost nothing to overflow or underflow in float32.
_SAFE_TOTALS = 1e-20, 1e28

_slice = functools.partial(jax.lax.dynamic_slice, allow_negative_indices=False)
_update = functools.partial(jax.lax.dynamic_update_slice, allow_negative_indices=False)
# The queries or keys that a TPU's kernel takes at a time. Pallas's own default is the least that it allows.
_TPU_BLOCK = 512
# The queries of a tile in a CPU's forward pass. They are its columns, as a product rearranges only its right side.
_COLUMNS = 64
# The polynomial that is nearest to 2**x between -0.5 and 0.5, from the highest power down.
_POWER_OF_TWO = 0.0013266975, 0.0096754646, 0.055507426, 0.24022122, 0.69314695, 1.0000001


class _Operands(NamedTuple):
    """The bias comes twice. The forward pass reads it by offset, and the backward pass gives the band's gradient."""

    q_BLHK: jax.Array
    k_BLHK: jax.Array
    v_BLHK: jax.Array
    mask_BL: jax.Array
    band_HCW: jax.Array
    by_offset_HO: jax.Array


class _Head:
    """One head of one row, whose queries are taken a `block` at a time. The heads of all rows are numbered in turn."""

    def __init__(self, operands: _Operands, number: jax.Array, block: int) -> None:
        (_, self._length, heads, _), self._block = operands.q_BLHK.shape, block
        self._row, self._head = jax.lax.div(number, heads), jax.lax.rem(number, heads)
        self.mask_1L = _slice(operands.mask_BL, (self._row, 0), (1, self._length))
        # A row of padding alone has no blocks.
        self.blocks = jax.lax.div(self.mask_1L.sum() + block - 1, block)
        self.k_LK, self.v_LK = self._whole(operands.k_BLHK), self._whole(operands.v_BLHK)

    def _whole(self, x_BLHK: jax.Array) -> jax.Array:
        return _slice(x_BLHK, self._corner(0), (1, self._length, 1, x_BLHK.shape[3]))[0, :, 0]

    def own(self, x_HX: jax.Array) -> jax.Array:
        return jax.lax.dynamic_index_in_dim(x_HX, self._head, keepdims=False, allow_negative_indices=False)

    def start(self, block: jax.Array | int) -> jax.Array:
        """The last block overlaps the one before it, unless the blocks divide the length."""
        return jnp.minimum(block * self._block, self._length - self._block)

    def _corner(self, block: jax.Array | int) -> tuple[jax.Array | int, ...]:
        return self._row, self.start(block), self._head, 0

    def part(self, x_BLHK: jax.Array, block: jax.Array) -> jax.Array:
        """`[C, K]`."""
        return _slice(x_BLHK, self._corner(block), (1, self._block, 1, x_BLHK.shape[3]))[0, :, 0]

    def with_part(self, x_BLHK: jax.Array, block: jax.Array | int, part_CK: jax.Array) -> jax.Array:
        return _update(x_BLHK, part_CK[None, :, None].astype(x_BLHK.dtype), self._corner(block))

    def band_corner(self, block: jax.Array) -> tuple[jax.Array | int, ...]:
        return self._head, 0, self._length - (block + 1) * self._block


def quick_exp(x: jax.Array) -> jax.Array:
    """`exp` in float32, in fewer steps than XLA takes. It errs as much as rounding `x` does, and stays finite."""
    exponent = jnp.clip(x * math.log2(math.e), -127, 127)
    whole = jnp.round(exponent)
    two_to_the_whole = jax.lax.bitcast_convert_type((whole.astype(jnp.int32) + 127) << 23, jnp.float32)
    two_to_the_rest = jnp.full_like(x, _POWER_OF_TWO[0])
    for coefficient in _POWER_OF_TWO[1:]:
        two_to_the_rest = two_to_the_rest * (exponent - whole) + coefficient
    return two_to_the_whole * two_to_the_rest


# The result in float32, and the logarithm of each softmax's sum, `[B, L, H, 1]`.
_Results = tuple[jax.Array, jax.Array]
_Tries = tuple[jax.Array, jax.Array, jax.Array]


def _attend(operands: _Operands, shifted: jax.Array, results: _Results) -> _Results:
    """Writes over the `results` of all blocks that aren't padding."""
    rows, length, heads, _ = operands.q_BLHK.shape
    columns = min(_COLUMNS, length)

    def add_head(number: jax.Array, results: _Results) -> _Results:
        head = _Head(operands, number, columns)
        # With a row of ones under the values, their product also sums the weights.
        v_KL = transposed(jnp.pad(head.v_LK, ((0, 0), (0, 1)), constant_values=1))
        backwards_O = jax.lax.optimization_barrier(head.own(operands.by_offset_HO)[::-1])

        def logits(block: jax.Array, products_LC: jax.Array) -> jax.Array:
            firsts_L = length + head.start(block) - jnp.arange(length)
            bias_LC = jax.vmap(lambda first: _slice(backwards_O, (first,), (columns,)))(firsts_L)
            return jnp.where(head.mask_1L.T, products_LC + bias_LC, MASKED)

        def add_block(block: jax.Array, results: _Results) -> _Results:
            products_LC = einsum("lk,kc->lc", head.k_LK, transposed(head.part(operands.q_BLHK, block)), jnp.float32)
            # Logits that were handed to the branch would have to be written to memory first.
            peak_C = jax.lax.cond(shifted, lambda: logits(block, products_LC).max(axis=0), lambda: jnp.zeros(columns))
            sums_KC = einsum("kl,lc->kc", v_KL, quick_exp(logits(block, products_LC) - peak_C), jnp.float32)
            mixed_CK, log_total_C1 = (sums_KC[:-1] / sums_KC[-1]).T, (peak_C + jnp.log(sums_KC[-1]))[:, None]
            return head.with_part(results[0], block, mixed_CK), head.with_part(results[1], block, log_total_C1)

        return jax.lax.fori_loop(0, head.blocks, add_block, results)

    return jax.lax.fori_loop(0, rows * heads, add_head, results)


def _attend_safely(operands: _Operands) -> _Results:
    """A softmax subtracts its largest logit only to stay within float32's range, which takes two more passes.

    Trained models' logits are well within that range, so the passes are made only if a sum turns out to have left it.
    Both tries are one loop's, so that they are compiled once.
    """
    least, most = map(math.log, _SAFE_TOTALS)

    def unfinished(state: _Tries) -> jax.Array:
        tries, _, log_total_BLH1 = state
        return (tries == 0) | ((tries == 1) & ~((least < log_total_BLH1) & (log_total_BLH1 < most)).all())

    def try_once(state: _Tries) -> _Tries:
        return state[0] + 1, *_attend(operands, state[0] > 0, state[1:])

    shape = operands.q_BLHK.shape
    return jax.lax.while_loop(unfinished, try_once, (jnp.int32(0), jnp.zeros(shape), jnp.zeros((*shape[:3], 1))))[1:]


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
    # The forward pass may have skipped a query of padding. This gives it no weights.
    log_total_BLH1 = jnp.where(operands.mask_BL[:, :, None, None], log_total_BLH1, -MASKED)
    tile = operands.band_HCW.shape[1], length

    def add_head(number: jax.Array, grads: _Sums) -> _Sums:
        head = _Head(operands, number, tile[0])
        # Copying the head's band brings it into the cache, where the tiles' scattered reads then find it.
        k_KL, v_KL, band_CW = transposed(head.k_LK), transposed(head.v_LK), head.own(operands.band_HCW)

        def add_block(block: jax.Array, sums: _Sums) -> _Sums:
            q_grad_BLHK, k_grad_KL, v_grad_KL, band_grad_HCW = sums
            q_CK, grad_CK = head.part(operands.q_BLHK, block), head.part(grad_BLHK, block)
            logits_CL = einsum("ck,kl->cl", q_CK, k_KL, jnp.float32) + _slice(
                band_CW, head.band_corner(block)[1:], tile
            )
            weights_CL = jnp.exp(jnp.where(head.mask_1L, logits_CL, MASKED) - head.part(log_total_BLH1, block))
            weights_grad_CL = einsum("ck,kl->cl", grad_CK, v_KL, jnp.float32)
            logits_grad_CL = weights_CL * (weights_grad_CL - head.part(mean_grad_BLH1, block))
            bias_grad_CL = _slice(band_grad_HCW, head.band_corner(block), (1, *tile))[0] + logits_grad_CL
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
    return (_Operands(q_grad, k_grad, v_grad, None, band_grad_HCW, None),)  # type: ignore[arg-type]


_tiled.defvjp(_forward, _backward)


def tiled_attention(
    q_BLHK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, mask_BL: jax.Array, bias: OffsetBias
) -> jax.Array:
    return _tiled(_Operands(q_BLHK, k_BLHK, v_BLHK, mask_BL, band_of(bias), bias.by_offset_NO)).astype(q_BLHK.dtype)


def cudnn_biased(
    q_BLNK: jax.Array,
    k_BLNK: jax.Array,
    v_BLNK: jax.Array,
    mask_BL: jax.Array,
    bias_NLL: jax.Array,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    """Padding goes in as lengths, because cuDNN would fold a mask into a bias for every row."""
    lengths_B = jnp.maximum(mask_BL.sum(axis=1, dtype=jnp.int32), 1)
    return jax.nn.dot_product_attention(
        q_BLNK,
        k_BLNK,
        v_BLNK,
        bias_NLL[None],
        scale=1.0,
        query_seq_lengths=jnp.full_like(lengths_B, mask_BL.shape[1]),
        key_value_seq_lengths=lengths_B,
        implementation=implementation,
    )


def cudnn_causal(
    q_BQNK: jax.Array,
    k_BSHK: jax.Array,
    v_BSHK: jax.Array,
    mask_BS: jax.Array | None,
    implementation: Literal["cudnn", "xla"] = "cudnn",
) -> jax.Array:
    """The kernel's own causal mask starts at the first key, so rows with earlier keys need an explicit one."""
    queries, keys = q_BQNK.shape[1], k_BSHK.shape[1]
    mask_B1QS = None if mask_BS is None else mask_BS[:, None, None] & jnp.tri(queries, keys, keys - queries, bool)
    return jax.nn.dot_product_attention(
        q_BQNK, k_BSHK, v_BSHK, mask=mask_B1QS, scale=1.0, is_causal=mask_BS is None, implementation=implementation
    )


def pallas_biased(
    q_BLNK: jax.Array, k_BLNK: jax.Array, v_BLNK: jax.Array, mask_BL: jax.Array, bias_NLL: jax.Array
) -> jax.Array:
    """Flash attention. It wants a bias for each row, so it is mapped over the rows, and then all read the same one."""
    from jax.experimental.pallas.ops.tpu import flash_attention as flash

    block = math.gcd(mask_BL.shape[1], _TPU_BLOCK)
    names = "q k_major k q_major_dkv k_major_dkv k_dkv q_dkv k_major_dq k_dq q_dq"
    blocks = flash.BlockSizes(block_b=1, **{f"block_{name}": block for name in names.split()})

    def of_row(q_LNK: jax.Array, k_LNK: jax.Array, v_LNK: jax.Array, mask_L: jax.Array) -> jax.Array:
        # Padding is a segment that no query belongs to. A row of padding alone still needs a key.
        keys_1L = mask_L.at[0].set(True).astype(jnp.int32)[None]
        operands = (x.swapaxes(0, 1)[None] for x in (q_LNK, k_LNK, v_LNK))
        segments = flash.SegmentIds(jnp.ones_like(keys_1L), keys_1L)
        mixed_1NLK: jax.Array = flash.flash_attention(*operands, bias_NLL[None], segments, block_sizes=blocks)
        return mixed_1NLK[0].swapaxes(0, 1)

    return jax.vmap(of_row)(q_BLNK, k_BLNK, v_BLNK, mask_BL)


def pallas_causal(
    q_BQNK: jax.Array, k_BSHK: jax.Array, v_BSHK: jax.Array, mask_BS: jax.Array | None, interpret: bool = False
) -> jax.Array:
    """Splash attention. Padding among the earlier keys is a segment that no query belongs to."""
    from jax.experimental.pallas.ops.tpu import splash_attention as splash

    (rows, queries, heads, _), keys = q_BQNK.shape, k_BSHK.shape[1]
    causal = splash.MultiHeadMask([splash.CausalMask((queries, keys), offset=keys - queries)] * heads)
    of_q, of_kv = math.gcd(queries, _TPU_BLOCK), math.gcd(keys, _TPU_BLOCK)
    blocks = splash.BlockSizes(of_q, of_kv, block_q_dkv=of_q, block_kv_dkv=of_kv, block_q_dq=of_q, block_kv_dq=of_kv)
    kernel = splash.make_splash_mha_single_device(causal, block_sizes=blocks, interpret=interpret)
    segments = None if mask_BS is None else splash.SegmentIds(jnp.ones((rows, queries), int), mask_BS.astype(int))
    mixed_BNQK: jax.Array = jax.vmap(kernel)(*(x.swapaxes(1, 2) for x in (q_BQNK, k_BSHK, v_BSHK)), segments)
    return mixed_BNQK.swapaxes(1, 2)


BIASED: dict[str, Callable[..., jax.Array]] = {"cudnn": cudnn_biased, "pallas": pallas_biased}
CAUSAL: dict[str, Callable[..., jax.Array]] = {"cudnn": cudnn_causal, "pallas": pallas_causal}


def _on_each_device(
    kernel: Callable[..., jax.Array],
    q_BQNK: jax.Array,
    k_BSHK: jax.Array,
    v_BSHK: jax.Array,
    mask_BS: jax.Array | None,
    *by_head: OffsetBias,
) -> jax.Array:
    """The compiler can't split a kernel over a mesh, so each device calls it on its own rows and heads."""
    mesh = jax.sharding.get_abstract_mesh()
    if not mesh.auto_axes or mesh.size == 1:  # Under `pmap`, the program is one device's already.
        return kernel(q_BQNK, k_BSHK, v_BSHK, mask_BS, *by_head)

    def dividing(axis: str, count: int) -> str | None:
        return axis if axis in mesh.shape and count % mesh.shape[axis] == 0 else None

    rows, heads = dividing("data", len(q_BQNK)), dividing("model", k_BSHK.shape[2])
    states = PartitionSpec(rows, None, heads)
    specs = states, states, states, PartitionSpec(rows), *[PartitionSpec(heads)] * len(by_head)
    mapped = jax.shard_map(kernel, in_specs=specs, out_specs=states, check_vma=False)
    return jnp.asarray(mapped(q_BQNK, k_BSHK, v_BSHK, mask_BS, *by_head))


def biased_attention(
    kernel: str, q_BLNK: jax.Array, k_BLNK: jax.Array, v_BLNK: jax.Array, bias: OffsetBias, mask_BL: jax.Array
) -> jax.Array:
    def with_band(q: jax.Array, k: jax.Array, v: jax.Array, mask: jax.Array, own_bias: OffsetBias) -> jax.Array:
        return BIASED[kernel](q, k, v, mask, band_of(own_bias))

    return _on_each_device(tiled_attention if kernel == "tiles" else with_band, q_BLNK, k_BLNK, v_BLNK, mask_BL, bias)


def causal_attention(
    kernel: str, q_BLNK: jax.Array, k_BLHK: jax.Array, v_BLHK: jax.Array, earlier: Sequence[Seen]
) -> jax.Array:
    """A kernel reads one array of keys, so each row gets a copy of the earlier ones, before its own."""
    if not earlier:
        return _on_each_device(CAUSAL[kernel], q_BLNK, k_BLHK, v_BLHK, None)
    rows, length = q_BLNK.shape[:2]

    def of_each_row(x_GHSK: jax.Array) -> jax.Array:
        return jnp.repeat(x_GHSK.swapaxes(1, 2), rows // len(x_GHSK), axis=0)

    joined = functools.partial(jnp.concatenate, axis=1)
    k_BSHK = joined([*(of_each_row(one.keys_GHSK) for one in earlier), k_BLHK])
    v_BSHK = joined([*(of_each_row(one.values_GHSK) for one in earlier), v_BLHK])
    mask_BS = joined([*(one.mask_BS for one in earlier), jnp.ones((rows, length), bool)])
    return _on_each_device(CAUSAL[kernel], q_BLNK, k_BSHK, v_BSHK, mask_BS)
