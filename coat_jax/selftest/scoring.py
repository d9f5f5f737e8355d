"""Checks of the scorer, against one prompt at a time through the plain network on one device."""

import functools

import jax
import numpy as np

from coat_jax.devices.layout import PmapLayout
from coat_jax.inference.scoring import Scorer
from coat_jax.models import attention
from coat_jax.models.execution import Execution
from coat_jax.models.family import Family, Request
from coat_jax.models.working import placed_for_inference
from coat_jax.selftest.trial import CheckResult, Trial, random_requests, within

# In a token's log-probability. One that belongs to another prompt or target is off by over 1.
_FLOAT32_TOLERANCE, _BFLOAT16_TOLERANCE = 1e-3, 0.25


def _requests(trial: Trial) -> list[Request]:
    """Of two length buckets, and more of them than devices, in a number that those don't divide.

    The longer ones share a prefix, as a round's candidates do.
    """
    count = 2 * len(trial.devices) + 3
    lengths = [(639 - 2 * (i % 32) if i % 2 else 127 - 6 * (i % 20), 1 + i % 8) for i in range(count)]
    requests = random_requests(trial.plain, lengths)
    prefix = requests[1].rest[: requests[1].length // 2]
    requests[1::2] = [Request(prefix, one.rest[len(prefix) :], one.targets) for one in requests[1::2]]
    return requests


@functools.cache
def _plain_program(family: Family) -> jax.stages.Wrapped:
    return jax.jit(family.log_probs)


def _against_plain(trial: Trial, dtype: str, tolerance: float) -> CheckResult:
    requests, plain, layout = _requests(trial), trial.plain, PmapLayout(trial.devices)
    family = plain.for_inference(trial.platform, dtype)
    weights = placed_for_inference(trial.plain_params, layout, family.config.execution)
    scores = Scorer(family, layout, trial.workload.scorer_memory_mb).log_probs(weights, requests)
    params = jax.device_put(trial.plain_params, trial.devices[0])
    expected = [
        np.asarray(_plain_program(plain)(params, plain.batch([request], 1)))[0, : len(request.targets[0])]
        for request in requests
    ]
    error = np.abs(np.concatenate(scores) - np.concatenate(expected)).max()
    return within({"a log-probability": float(error)}, tolerance)


def scorer_on_all_devices(trial: Trial) -> CheckResult:
    return _against_plain(trial, "float32", _FLOAT32_TOLERANCE)


def scorer_in_bfloat16(trial: Trial) -> CheckResult:
    return _against_plain(trial, "bfloat16", _BFLOAT16_TOLERANCE)


def fused_attention(trial: Trial) -> CheckResult:
    """The device's own kernel, whether or not a run would fall back. At 640 tokens every kernel has several blocks."""
    config, errors = trial.family.config, {}
    assert config.attention
    for work, training in (("scoring", False), ("training", True)):
        execution = Execution.fastest(trial.platform, "auto", config.width, training)
        errors[f"{execution.kernel} in {work}"] = attention.kernel_error(execution, config.attention, 640)
    return within(errors, attention.TOLERANCE)
