"""`attend`, which takes the fastest way that the execution has, and the check of a kernel against plain attention."""

import dataclasses
import functools
import logging
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.models.attention import kernels, plain
from coat_jax.models.attention.plain import Drop, OffsetBias, Seen, band_of, bias_band
from coat_jax.models.execution import TILE, Execution, Heads

logger = logging.getLogger(__name__)

# The attention logits that fit a core's second-level cache beside their keys and values.
_CACHED_LOGITS = 200_000
# Rounding to bfloat16 gives about 0.01. A lost bias, mask or gradient gives over 0.3.
TOLERANCE = 0.05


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

    skips_padding = tiled and not execution.training and heads == 1 and length % plain.KEY_BLOCK == 0
    if skips_padding and mask_BS is not None and bias is None and drop is None:
        k_BSK = k_BSHK[:, :, 0]
        v_BSK = k_BSK if v_BSHK is k_BSHK else v_BSHK[:, :, 0]
        return plain.ragged_attention(q_BQNK.reshape(rows, -1, size), k_BSK, v_BSK, mask_BS).reshape(q_BQNK.shape)
    return plain.whole_attention(q_BQNK, k_BSHK, v_BSHK, bias, mask_BS, drop)


class _Case(NamedTuple):
    """`inputs` are the queries, keys and values, and the bias by offset if there is one."""

    inputs: tuple[np.ndarray, ...]
    mask_BS: np.ndarray | None = None
    earlier: tuple[Seen, ...] = ()


def _cases(execution: Execution, heads: Heads, length: int) -> Iterator[_Case]:
    """Several rows, as cuDNN's bias gradient has had limits by batch size: whole, padded, nearly empty and empty."""
    rng, mask_BS = np.random.default_rng(0), np.arange(length) < np.array([[length], [length // 2 + 3], [5], [0]])

    def random(*shape: int, scale: float = 1.0) -> Any:
        return (scale * rng.normal(size=shape)).astype(jnp.bfloat16).astype(np.float32)

    q_BLNK = random(len(mask_BS), length, heads.queries, heads.size, scale=2 * heads.size**-0.5)
    states = q_BLNK, *random(2, len(mask_BS), length, heads.keys, heads.size)
    if not heads.causal:
        yield _Case((*states, random(heads.queries, 2 * length, scale=2.0)), mask_BS)
        return
    yield _Case(states)
    if not execution.training:
        keys_GHSK, values_GHSK = random(2, 1, heads.keys, length, heads.size)
        yield _Case(states, earlier=(Seen(keys_GHSK, values_GHSK, jnp.asarray(mask_BS)),))


def _result_and_gradients(execution: Execution, case: _Case, pull_BLNK: jax.Array) -> tuple[jax.Array, ...]:
    def attention(*inputs: jax.Array) -> jax.Array:
        q, k, v = (x.astype(execution.dtype) for x in inputs[:3])
        if case.mask_BS is None:
            earlier = [Seen(keys.astype(k.dtype), values.astype(v.dtype), mask) for keys, values, mask in case.earlier]
            return attend(execution, q, k, v, causal=True, earlier=earlier).astype(jnp.float32)
        mask_BS = jnp.asarray(case.mask_BS)
        mixed_BLNK = attend(execution, q, k, v, mask_BS=mask_BS, bias=offset_bias(execution, inputs[3]))
        # Padding's result may be anything that is finite.
        return mixed_BLNK.astype(jnp.float32) * mask_BS[:, :, None, None]

    if not execution.training:
        return (attention(*map(jnp.asarray, case.inputs)),)
    mixed_BLNK, backward = jax.vjp(attention, *case.inputs)
    return mixed_BLNK, *backward(pull_BLNK)


def kernel_error(execution: Execution, heads: Heads, length: int = 256) -> float:
    """The worst relative error, against plain float32, of any row's result and in training of any gradient."""
    reference, errors = Execution(platform=execution.platform, training=execution.training), []
    for case in _cases(execution, heads, length):
        pull_BLNK = np.random.default_rng(1).normal(size=case.inputs[0].shape).astype(np.float32)
        got, expected = (
            jax.device_get(jax.jit(functools.partial(_result_and_gradients, one))(case, pull_BLNK))
            for one in (execution, reference)
        )
        for got_X, expected_X in zip(got, expected, strict=True):
            norms = [np.linalg.norm(x.reshape(len(x), -1), axis=1) for x in (got_X - expected_X, expected_X)]
            errors.append(np.max(norms[0] / (norms[1] + 1e-6)))
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


@functools.cache
def checked(execution: Execution, heads: Heads) -> Execution:
    """The execution, or with a warning its plain twin, if its fused kernel fails here or differs."""
    if not execution.fused:
        return execution
    try:
        if (error := kernel_error(execution, heads)) <= TOLERANCE:
            return execution
        cause = f"differs from plain attention by {error:.2g}"
    except Exception as failure:  # An old card or library may refuse in any way.
        cause = f"can't run here ({str(failure).strip()[:200]})"
    work = "the gradient step" if execution.training else "scoring and answering"
    logger.warning("%s's attention %s, so the slower plain one is used for %s.", execution.kernel_name, cause, work)
    return dataclasses.replace(execution, kernel="plain")
