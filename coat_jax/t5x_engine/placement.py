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
from coat_jax.t5x_engine.model import EVALUATED_ROWS, PROMPT_MASK, CoatModel
from coat_jax.training.optimizer import learning_rate, make_optimizer
from coat_jax.training.placement import check_split
from coat_jax.training.workload import OptimizerSettings, Workload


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


class TrainingShapes:
    """`state` is the train state, which has only the trained weights, and `axes` says how it is split."""

    def __init__(
        self,
        workload: Workload,
        schedule: OptimizerSettings,
        family: Family,
        devices: Sequence[jax.Device],
        over_data: bool,
    ) -> None:
        self._rules, self._schedule = workload.rules, schedule
        self._partitioner = Partitioner(family, workload.num_partitions, over_data, devices)
        model = CoatModel(family, family, workload.rules.max_target_tokens, make_optimizer(schedule))
        self._optimizer = model.optimizer_def
        start = utils.TrainStateInitializer(self._optimizer, model.get_initial_variables, {}, self._partitioner)
        self.state, self.axes = start.global_train_state_shape, start.train_state_axes
        self.layout = mesh_layout(self._partitioner, all_param_specs(self._partitioner, family))
        self.params = flax.core.freeze(family.param_shapes)
        self.answered_rows = workload.microbatch_size or EVALUATED_ROWS

    @property
    def optimizer_specs(self) -> Any:
        """T5X writes None for a tensor that isn't split."""
        return jax.tree.map(lambda spec: spec or PartitionSpec(), self.axes.param_states, is_leaf=lambda x: x is None)

    def lower_start(self) -> jax.stages.Lowered:
        program = starting_program(self._partitioner, self._optimizer, self.state, self.axes)
        return program.lower(self.state.params)

    def lower_update(self) -> jax.stages.Lowered:
        program = update_program(self._partitioner, self.axes, self._schedule)
        return program.lower(self.state, self.state.params)

    def lower_answering(self, family: Family) -> jax.stages.Lowered:
        model, layout = CoatModel(family, family, self._rules.max_target_tokens, None), self.layout
        prompts_BL = jax.ShapeDtypeStruct((self.answered_rows * layout.shards, self._rules.max_prompt_tokens), np.int32)
        program = layout.partition(model.predict_batch_with_aux, (layout.param_specs, layout.row_spec), PartitionSpec())
        return program.lower(self.params, {"encoder_input_tokens": prompts_BL, PROMPT_MASK: prompts_BL})
