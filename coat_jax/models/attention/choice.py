"""`attend`, which chooses the fastest way that the execution has for what is asked."""

from collections.abc import Sequence

import jax
import jax.numpy as jnp

from coat_jax.models.attention import kernels, plain, ragged
from coat_jax.models.attention.bias import OffsetBias, band_of, bias_band
from coat_jax.models.attention.plain import Drop, Seen
from coat_jax.models.execution import TILE, Execution

# The attention logits that fit a core's second-level cache beside their keys and values.
_CACHED_LOGITS = 200_000


def _fuses(execution: Execution, *lengths: int) -> bool:
    """Other lengths than whole tiles, such as a decoding step's, take the plain path."""
    return execution.fused and not any(length % TILE for length in lengths)


def query_block(execution: Execution, length: int) -> int:
    """The queries that get an offset bias at a time: the most that divide the length and aren't too many."""
    in_cache = min(max(_CACHED_LOGITS // length // 8 * 8, 128), 192)
    most, multiple = (in_cache, 2) if execution.kernel == "tiles" else (512, 128)
    if length <= most or _fuses(execution, length):
        return length
    return next((block for block in range(most, 63, -multiple) if length % block == 0), length)


def offset_bias(execution: Execution, by_offset_NO: jax.Array) -> OffsetBias:
    """A bias in the form that `attend` takes. cuDNN gives NaN gradients with a float32 one."""
    length = by_offset_NO.shape[1] // 2
    rounded_NO = jax.lax.stop_gradient(by_offset_NO).astype(execution.dtype if _fuses(execution, length) else "float32")
    return OffsetBias(by_offset_NO, bias_band(rounded_NO, query_block(execution, length)))


def attend(
    execution: Execution,
    q_BQNK: jax.Array,
    k_BSHK: jax.Array,
    v_BSHK: jax.Array,
    *,
    mask_BS: jax.Array | None = None,
    bias: OffsetBias | jax.Array | None = None,
    causal: bool = False,
    earlier: Sequence[Seen] = (),
    drop: Drop | None = None,
) -> jax.Array:
    """The softmax of `q k + bias`, times `v`: `[B, Q, N, K]`. The queries are scaled already.

    Args:
        execution: How the network runs.
        q_BQNK: The queries.
        k_BSHK: The keys. N / H query heads share a key head.
        v_BSHK: The values.
        mask_BS: Which keys are real. Rows are padded on the right.
        bias: An `offset_bias` among a row's own tokens, or any array that broadcasts to `[B, N, Q, S]`.
        causal: Whether a token reads only itself, those before it and the `earlier` ones. It takes no mask or bias.
        earlier: The keys and values of tokens that were read before.
        drop: Dropout on the weights. No kernel has it, so it doesn't go with `causal` or an offset bias.
    """
    (rows, length, heads, size), tiled = k_BSHK.shape, execution.kernel == "tiles"
    if causal:
        assert mask_BS is None
        assert bias is None
        assert drop is None
        if _fuses(execution, length, *(one.mask_BS.shape[1] for one in earlier)):
            return kernels.causal_attention(execution.kernel, q_BQNK, k_BSHK, v_BSHK, earlier)
        by_head = tiled and length > TILE and not execution.training
        return plain.causal_attention(q_BQNK, k_BSHK, v_BSHK, earlier, 1 if by_head else heads)

    if isinstance(bias, OffsetBias):
        assert drop is None
        mask_BS = jnp.ones((rows, length), bool) if mask_BS is None else mask_BS
        if _fuses(execution, length) or (tiled and length > TILE):
            return kernels.biased_attention(execution.kernel, q_BQNK, k_BSHK, v_BSHK, bias, mask_BS)
        return plain.banded_attention(q_BQNK, k_BSHK, v_BSHK, band_of(bias), mask_BS)

    skips_padding = tiled and not execution.training and heads == 1 and length % ragged.KEY_BLOCK == 0
    if skips_padding and mask_BS is not None and bias is None and drop is None:
        k_BSK = k_BSHK[:, :, 0]
        v_BSK = k_BSK if v_BSHK is k_BSHK else v_BSHK[:, :, 0]
        return ragged.ragged_attention(q_BQNK.reshape(rows, -1, size), k_BSK, v_BSK, mask_BS).reshape(q_BQNK.shape)
    return plain.whole_attention(q_BQNK, k_BSHK, v_BSHK, bias, mask_BS, drop)
