"""The kernels, which never write the logits to memory: cuDNN's on a GPU, Pallas's on a TPU, and a CPU's tiles."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Literal

import jax
import jax.numpy as jnp
from jax.sharding import PartitionSpec

from coat_jax.models.attention.bias import OffsetBias, band_of
from coat_jax.models.attention.plain import Seen
from coat_jax.models.attention.tiles import tiled_attention

# The queries or keys that a TPU's kernel takes at a time. Pallas's own default is the least that it allows.
_TPU_BLOCK = 512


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


BIASED: dict[str, Callable[..., jax.Array]] = {"cudnn": cudnn_biased, "pallas": pallas_biased, "tiles": tiled_attention}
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

    return _on_each_device(with_band, q_BLNK, k_BLNK, v_BLNK, mask_BL, bias)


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
