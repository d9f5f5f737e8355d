"""Holds a kernel to plain attention on this machine, before a run trusts it."""

import dataclasses
import functools
import logging
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.models.attention.choice import attend, offset_bias
from coat_jax.models.attention.plain import Seen
from coat_jax.models.execution import Execution, Heads

logger = logging.getLogger(__name__)

# Rounding to bfloat16 gives about 0.01. A lost bias, mask or gradient gives over 0.3.
TOLERANCE = 0.05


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
