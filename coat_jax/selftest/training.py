"""Checks of the gradient step, against the whole batch's gradient on one device and AdamW's formula."""

import functools
import importlib
import tempfile
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np

from coat_jax.devices.layout import MeshLayout, Params
from coat_jax.models import families
from coat_jax.models.family import Batch, Family, Request
from coat_jax.models.working import WorkingCopy
from coat_jax.selftest.trial import SCHEDULE, CheckResult, NotApplicable, Trial, random_requests, started, within
from coat_jax.training.objective import Batching, microbatches
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.step import loss_and_gradient, take_step

# Relative, in float32.
_TOLERANCE = 1e-3
# Of a tensor's gradient in bfloat16. One that is lost, or counted for each device, is off by 1 or more.
_BFLOAT16_TOLERANCE = 0.2
_TOY_UPDATES, _TOY_WORDS = 40, 4
_ADVICE = "Try a smaller --model."


def _requests(trial: Trial) -> list[Request]:
    """Two microbatches of one shape, of which the second has weightless rows."""
    return random_requests(trial.plain, [(127 - 6 * (i % 20), 1 + i % 8) for i in range(len(trial.devices) + 1)])


def _as_trained(trial: Trial, dtype: str = "float32") -> Family:
    return trial.plain.for_training(trial.platform, dtype, dropout_rate=0.0, remat=trial.workload.remat)


@functools.cache
def _plain_program(family: Family) -> jax.stages.Wrapped:
    def mean_loss(params: Params, batch: Batch) -> jax.Array:
        return -jnp.mean(family.log_probs(params, batch), axis=1, where=batch.target_mask_BT).mean()

    return jax.jit(jax.value_and_grad(mean_loss))


def _relative_error(got: Params, expected: Params) -> float:
    """That of the worst tensor, so that a small one such as the position bias counts too."""
    errors = jax.tree.map(lambda a, b: np.linalg.norm(a - b) / (np.linalg.norm(b) + 1e-12), got, expected)
    return float(np.max(jax.tree.leaves(errors)))


def _first_adam_change(gradient: Params) -> Params:
    norm = np.sqrt(sum(np.square(leaf).sum(dtype=np.float64) for leaf in jax.tree.leaves(gradient)))
    scale = float(min(1.0, SCHEDULE.clip_norm / norm))
    change: Params = jax.tree.map(
        lambda g: -SCHEDULE.learning_rate * scale * g / (scale * np.abs(g) + SCHEDULE.adam_epsilon), gradient
    )
    return change


def _against_plain(trial: Trial, family: Family, layout: MeshLayout, tolerance: float = _TOLERANCE) -> CheckResult:
    requests, before = _requests(trial), trial.plain_params
    whole_batch = trial.plain.batch(requests, len(requests))
    expected_loss, expected = jax.device_get(_plain_program(trial.plain)(before, whole_batch))

    learner = started(family, layout, before)
    parts = microbatches(family, requests, Batching.fixed(layout.shards, 1), seed=0, step=0)
    copy = WorkingCopy(layout, family.config.execution)
    loss, on_devices, _ = loss_and_gradient(layout, learner.params, parts, copy)
    gradient = jax.device_get(on_devices)
    learner.apply_gradient(on_devices)
    change = jax.tree.map(np.subtract, jax.device_get(learner.params), before)
    errors = {
        "the loss": float(abs(loss / expected_loss - 1)),
        "the gradient": _relative_error(gradient, expected),
        "the update": _relative_error(change, _first_adam_change(gradient)),
    }
    return within(errors, tolerance)


def gradient_step(trial: Trial) -> CheckResult:
    family = _as_trained(trial)
    return _against_plain(trial, family, trial.layout(family))


def gradient_step_with_split_weights(trial: Trial) -> CheckResult:
    """Over the data axis, and with four devices or more also over the model axis."""
    family, count = _as_trained(trial), len(trial.devices)
    config = family.config
    partitions = 2 if count % 4 == config.heads % 2 == config.vocab_size % 2 == 0 else 1
    if count == 1 or config.width % (count // partitions):
        raise NotApplicable(f"the weights can't be split over {count} device{'s' * (count > 1)}")
    return _against_plain(trial, family, trial.layout(family, partitions, over_data=True))


def gradient_step_with_the_kernel(trial: Trial) -> CheckResult:
    """In bfloat16, on all devices: the two checks before it are in float32, which no fused kernel takes."""
    family = _as_trained(trial, "auto")
    if not family.config.execution.fused:
        raise NotApplicable("the gradient step uses no fused kernel here")
    layout = trial.layout(family, over_data=family.config.width % len(trial.devices) == 0)
    return _against_plain(trial, family, layout, _BFLOAT16_TOLERANCE)


def loss_falls(trial: Trial) -> CheckResult:
    """A small model, trained as the recipe says, must learn to repeat the one word of its prompt."""
    family = trial.workload.for_training(families.TOY, trial.platform)
    learner, losses = started(family, trial.layout(family)), []
    words = np.arange(10, 10 + _TOY_WORDS, dtype=np.int32)
    requests = [Request.whole(np.full(20, word), np.full(1, word)) for word in words]
    for step in range(_TOY_UPDATES):
        parts = microbatches(family, requests, Batching.fixed(learner.layout.shards, _TOY_WORDS), seed=0, step=step)
        losses.append(take_step(learner, parts, _ADVICE)[0])
    # Without reading the prompt, no model can do better than guess among the words.
    limit = float(np.log(_TOY_WORDS)) / 2
    detail = f"from {losses[0]:.2f} to {losses[-1]:.2f} in {_TOY_UPDATES} updates; limit {limit:.2f}"
    return CheckResult(losses[-1] < limit, detail, {"first": losses[0], "last": losses[-1], "limit": limit})


def checkpoint_round_trip(trial: Trial) -> CheckResult:
    try:
        importlib.import_module("orbax.checkpoint")
    except ImportError as error:
        raise NotApplicable(f"it needs Orbax ({error})") from error
    from coat_jax.training.state_files import restore_state, save_state

    # A small model spares the disk: the files' layout doesn't depend on the size.
    family = trial.workload.for_training(families.TOY, trial.platform)
    layout = trial.layout(family, over_data=family.config.width % len(trial.devices) == 0)
    saved, restored = started(family, layout), OptaxLearner(layout, SCHEDULE, family.param_shapes)
    saved.apply_gradient(started(family, layout).params)  # Any tensors of the right shapes fill AdamW's moments.
    with tempfile.TemporaryDirectory() as folder:
        save_state(saved, Path(folder, "checkpoint_1"))
        restore_state(restored, Path(folder, "checkpoint_1"), family.param_shapes)
    before, after = (jax.tree.leaves((one.params, one.optimizer_state)) for one in (saved, restored))
    changed = sum(not np.array_equal(a, b) for a, b in zip(before, after, strict=True))
    return CheckResult(changed == 0, f"{changed} of {len(before)} tensors changed", {"changed": changed})
