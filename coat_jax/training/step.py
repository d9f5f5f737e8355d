"""The gradient step that CoAT and PET share: add up the microbatches' gradients, check them, update, and stop."""

import contextlib
import functools
import logging
import math
import signal
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.experimental import multihost_utils
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, Params, compile_together
from coat_jax.errors import Interrupted, TrainingDiverged, out_of_memory_advice
from coat_jax.models.lora import trained, with_trained
from coat_jax.models.working import WorkingCopy, working_layout
from coat_jax.runtime import handling

logger = logging.getLogger(__name__)

STATE_TOO_LARGE = "Use more devices, with SPLIT_WEIGHTS_OVER_DATA = True, or a smaller model."

# From the weights, a microbatch's `rows` and its `shared` arrays to its part of the loss. Equal ones share a program.
Objective = Callable[[Params, Any, Any], jax.Array]


class Microbatch(NamedTuple):
    """Two trees of host arrays: `rows` are dealt to the devices, and each device gets all that is `shared`."""

    objective: Objective
    rows: Any
    shared: Any


class Learner(Protocol):
    """Holds the weights and the optimiser's state."""

    @property
    def layout(self) -> MeshLayout: ...

    @property
    def params(self) -> Params: ...

    def apply_gradient(self, gradient: Params) -> None: ...


@functools.cache
def adding_program(objective: Objective, layout: MeshLayout) -> Any:
    """Adds a microbatch's gradient to a float32 total. The layout is that of the working weights."""

    def add(params: Params, total: Params, rows: Any, shared: Any) -> tuple[Params, jax.Array]:
        def loss_under(part: Params) -> jax.Array:
            return objective(with_trained(params, part), rows, shared)

        loss, gradient = jax.value_and_grad(loss_under)(trained(params))
        return jax.tree.map(jnp.add, total, gradient), loss

    weights, sums, whole = layout.param_specs, trained(layout.param_specs), PartitionSpec()
    return layout.partition(add, (weights, sums, layout.row_spec, whole), (sums, whole), donate_argnums=(1,))


@functools.cache
def zeros_and_norm(layout: MeshLayout) -> tuple[Any, Any]:
    """The programs that start a gradient's total, and that measure it."""

    def zeros(params: Params) -> Any:
        return jax.tree.map(lambda x: jnp.zeros(x.shape, jnp.float32), params)

    weights = trained(layout.param_specs)
    return layout.partition(zeros, (weights,), weights), layout.partition(optax.tree.norm, (weights,), PartitionSpec())


@functools.cache
def _shapes_met(program: Callable[..., Any]) -> set[tuple[Any, ...]]:
    return set()


def _compile_new(layout: MeshLayout, params: Params, total: Params, parts: Sequence[Microbatch]) -> None:
    new = []
    for objective, *arrays in parts:
        program, shapes = adding_program(objective, layout), tuple(x.shape for x in jax.tree.leaves(arrays))
        if shapes not in _shapes_met(program):
            _shapes_met(program).add(shapes)
            new.append((program, arrays))
    if len(new) > 1:
        compile_together(program.lower(params, total, *arrays) for program, arrays in new)


def _summed(layout: MeshLayout, params: Params, parts: Iterable[Microbatch]) -> tuple[float, Params, float]:
    zeros, norm = zeros_and_norm(layout)
    total, losses = zeros(trained(params)), []
    placed = [
        Microbatch(objective, jax.tree.map(layout.put_rows, rows), jax.tree.map(layout.put_whole, shared))
        for objective, rows, shared in parts
    ]
    # An accelerator's compiler times kernels on the device, and hosts must compile in one order.
    if layout.platform == "cpu" and jax.process_count() == 1:
        _compile_new(layout, params, total, placed)
    for objective, rows, shared in placed:
        total, loss = adding_program(objective, layout)(params, total, rows, shared)
        losses.append(loss)
    return sum(map(float, losses)), total, float(norm(total))


def loss_and_gradient(
    layout: MeshLayout, params: Params, parts: Iterable[Microbatch], copy: WorkingCopy | None = None
) -> tuple[float, Params, float]:
    """The summed loss, its gradient for the `trained` weights, and the gradient's norm.

    The `copy` is one that the scorer has read too. It is freed here, as the weights are about to change.
    """
    copy = copy or WorkingCopy(layout)
    loss, total, norm = _summed(working_layout(layout), copy.of(params), parts)
    copy.release()
    return loss, copy.unstacked(total, params), norm


def take_step(
    learner: Learner, parts: Iterable[Microbatch], memory_advice: str, copy: WorkingCopy | None = None
) -> tuple[float, float]:
    """Gives the loss and the gradient's norm. Unless both are finite, it stops before the weights are touched."""
    with out_of_memory_advice("computing the gradient", memory_advice):
        loss, gradient, norm = loss_and_gradient(learner.layout, learner.params, parts, copy)
    if not (math.isfinite(loss) and math.isfinite(norm)):
        raise TrainingDiverged(f"The loss is {loss} and its gradient's norm {norm}.")
    with out_of_memory_advice("updating the weights", STATE_TOO_LARGE):
        learner.apply_gradient(gradient)
    return loss, norm


class StopRequests:
    received = 0

    def note(self, number: int, _frame: object) -> None:
        if self.received and number == signal.SIGINT:
            raise KeyboardInterrupt
        self.received = number
        logger.warning("Saving and stopping at the next safe moment. Ctrl-C now stops without saving.")

    def if_asked(self, save: Callable[[], None], message: str) -> None:
        """Saves and stops if any host has received a signal. All hosts must call it together."""
        number = self.received
        if jax.process_count() > 1:
            number = int(multihost_utils.process_allgather(np.int32(number)).max())
        if number:
            save()
            raise Interrupted(message, number)


@contextlib.contextmanager
def stop_requests() -> Iterator[StopRequests]:
    """A signal that comes too late to be asked about is raised on leaving, so that the caller starts no more work."""
    requests = StopRequests()
    with handling([signal.SIGTERM, signal.SIGINT], requests.note):
        yield requests
    if requests.received:
        raise Interrupted("Stopped. The same command resumes the work.", requests.received)
