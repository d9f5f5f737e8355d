"""Times contenders in turns, so that a drift in the machine's speed hits all of them."""

import os
import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

_Result = TypeVar("_Result")
CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
# Rows, inputs and outputs. A large square product understates what a CPU can do.
_SHAPES = [(1024, 512, 1024), (512, 1024, 512), (2048, 512, 512), (2048, 2048, 2048)]


def timed(work: Callable[..., _Result], *arguments: Any) -> tuple[_Result, float]:
    start = time.perf_counter()
    return work(*arguments), time.perf_counter() - start


def spread(values_R: np.ndarray) -> dict[str, float]:
    figures = {"median": np.median(values_R), "least": values_R.min(), "most": values_R.max()}
    return {name: round(float(value), 2) for name, value in figures.items()}


def beside_ours(seconds: Mapping[str, np.ndarray], ours: str) -> dict[str, dict[str, Any]]:
    """From each contender's seconds in each repeat. A ratio is taken within a repeat."""
    return {
        name: {"seconds_a_sample": spread(seconds_R), "times_ours": spread(seconds_R / seconds[ours])}
        for name, seconds_R in seconds.items()
    }


def best_product_rate(dtype: str) -> float:
    """GFLOP/s of the shape of matrix product that this machine does fastest, with sums in float32."""
    product, rates = jax.jit(lambda a, b: jnp.matmul(a, b, preferred_element_type=jnp.float32)), []
    for rows, inputs, outputs in _SHAPES:
        a, b = (jax.random.normal(jax.random.key(0), shape, dtype) for shape in ((rows, inputs), (inputs, outputs)))
        seconds = min(timed(lambda a, b: product(a, b).block_until_ready(), a, b)[1] for _ in range(8))
        rates.append(2 * rows * inputs * outputs / seconds / 1e9)
    return max(rates)
