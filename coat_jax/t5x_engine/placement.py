"""T5X's partitioner and our layouts over its mesh, for a run, and in shapes alone for `coat plan` to compile."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import flax
import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec
from t5x import partitioning, train_state, utils

from coat_jax.devices.layout import MeshLayout, Params, device_grid, on_mesh
from coat_jax.devices.tpu import model_tile
from coat_jax.models.family import Family, variable_shapes
from coat_jax.t5x_engine.model import CoatModel
from coat_jax.training.optimizer import learning_rate
from coat_jax.training.placement import check_split
from coat_jax.training.workload import OptimizerSettings


class Partitioner(partitioning.PjitPartitioner):
    """T5X's own, on a mesh of these devices or else of all.

    T5X's default mesh takes today's GPUs for TPUs, knows no TPU after v4, and on CPUs ignores `num_partitions`.
    """

    def __init__(
        self, family: Family, num_partitions: int, split_weights_over_data: bool, devices: Sequence[jax.Device] = ()
    ) -> None:
        self._devices = devices or jax.devices()
        check_split(family, len(self._devices), num_partitions, split_weights_over_data)
        rules = partitioning.standard_logical_axis_rules(parameter_partitioning_dims=1 + split_weights_over_data)
        super().__init__(num_partitions=num_partitions, logical_axis_rules=rules)

    @functools.cached_property
    def mesh(self) -> Mesh:
        if self._devices[0].platform != "tpu":
            return device_grid(self._devices, self._num_partitions)
        mesh: Mesh = partitioning.get_mesh(model_tile(self._devices, self._num_partitions), self._devices)
        return mesh

    def partition(self, fn: Callable[..., Any], *arguments: Any, **named: Any) -> Any:
        """T5X's `with Mesh` no longer shows the mesh to the function that is traced."""
        return super().partition(on_mesh(fn, self.mesh, self.logical_axis_rules), *arguments, **named)


def starting_program(partitioner: Any, optimizer: Any, shapes: Any, axes: Any) -> Any:
    """From the trained weights to a train state with these `shapes` and `axes`, and a fresh optimiser."""

    def start(params: Params) -> Any:
        return train_state.FlaxOptimTrainState.create(optimizer, {"params": params, "params_axes": shapes.params_axes})

    return partitioner.partition(start, (axes.params,), axes, donate_argnums=(0,))


def update_program(partitioner: Any, axes: Any, schedule: OptimizerSettings) -> Any:
    """From a train state with these `axes` and a gradient to the next state."""

    def update(state: Any, gradient: Params) -> Any:
        return state.apply_gradient(gradient, learning_rate(schedule, state.step))

    return partitioner.partition(update, (axes, axes.params), axes, donate_argnums=(0,))


def mesh_layout(partitioner: Any, param_specs: Any) -> MeshLayout:
    rows = partitioner.data_partition_spec
    return MeshLayout(partitioner.mesh, param_specs, rows, partitioner.data_mesh_size, partitioner.partition)


def all_param_specs(partitioner: Any, family: Family) -> Any:
    """Of the frozen weights too, which T5X's own state lacks."""
    return partitioner.get_mesh_axes(
        train_state.InferenceState.create(flax.core.freeze(variable_shapes(family)))
    ).params


def put_params(layout: MeshLayout, params: Params) -> Params:
    def put(spec: PartitionSpec, value: np.ndarray) -> jax.Array:
        return layout.put(np.asarray(value), spec)

    placed: Params = jax.tree.map(put, layout.param_specs, flax.core.freeze(params))
    return placed


def state_shapes(partitioner: Any, model: CoatModel) -> tuple[Any, Any]:
    """The train state, which has only the trained weights, and the axes that say how it is split."""
    start = utils.TrainStateInitializer(model.optimizer_def, model.get_initial_variables, {}, partitioner)
    return start.global_train_state_shape, start.train_state_axes
