"""Short ways to run a family on pairs of a prompt's ids and a target's."""

import jax
import numpy as np

from coat_jax.devices.buckets import pad_rows, real_mask
from coat_jax.devices.layout import MeshLayout
from coat_jax.inference.scoring import Scorer
from coat_jax.models.family import Request
from coat_jax.models.working import WorkingCopy
from coat_jax.training.objective import Batching, microbatches
from coat_jax.training.step import loss_and_gradient


def pairs_of(*lengths):
    rng = np.random.default_rng(0)
    return [(rng.integers(3, 208, n, np.int32), rng.integers(3, 208, 5, np.int32)) for n in lengths]


def requests_of(pairs):
    return [Request.whole(*pair) for pair in pairs]


def scored(family, params, pairs, layout=None):
    return Scorer(family, layout).log_probs(params, requests_of(pairs))


def gradient_of(family, params, pairs, *, devices=1, microbatch_size=4, step=0):
    """The loss, its gradient and the gradient's norm."""
    layout = MeshLayout.data_parallel(tuple(jax.devices()[:devices]))
    parts = microbatches(family, requests_of(pairs), Batching.fixed(devices, microbatch_size), 0, step)
    copy = WorkingCopy(layout, family.config.execution)
    return loss_and_gradient(layout, layout.replicate(params), parts, copy)


def greedy_answers(model, prompts, max_tokens):
    """Each answer's ids up to its end, from one padded batch."""
    shape = len(prompts), max(map(len, prompts))
    greedy = jax.jit(type(model.family).greedy, static_argnums=(0, 4))
    batch = greedy(model.family, model.params, pad_rows(prompts, *shape), real_mask(prompts, *shape), max_tokens)
    return [row[real].tolist() for row, real in zip(*map(np.asarray, batch[2:]), strict=True)]
