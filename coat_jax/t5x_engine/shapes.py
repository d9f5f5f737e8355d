"""T5X's side of a run, in shapes alone, for `coat plan` to compile."""

from collections.abc import Sequence
from typing import Any

import flax
import jax
import numpy as np
from jax.sharding import PartitionSpec
from t5x import utils

from coat_jax.models.family import Family
from coat_jax.t5x_engine import placement
from coat_jax.t5x_engine.model import EVALUATED_ROWS, PROMPT_MASK, CoatModel
from coat_jax.training.optimizer import make_optimizer
from coat_jax.training.workload import OptimizerSettings, Workload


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
        self._partitioner = placement.Partitioner(family, workload.num_partitions, over_data, devices)
        model = CoatModel(family, family, workload.rules.max_target_tokens, make_optimizer(schedule))
        self._optimizer = model.optimizer_def
        start = utils.TrainStateInitializer(self._optimizer, model.get_initial_variables, {}, self._partitioner)
        self.state, self.axes = start.global_train_state_shape, start.train_state_axes
        self.layout = placement.mesh_layout(self._partitioner, placement.all_param_specs(self._partitioner, family))
        self.params = flax.core.freeze(family.param_shapes)
        self.answered_rows = workload.microbatch_size or EVALUATED_ROWS

    @property
    def optimizer_specs(self) -> Any:
        """T5X writes None for a tensor that isn't split."""
        return jax.tree.map(lambda spec: spec or PartitionSpec(), self.axes.param_states, is_leaf=lambda x: x is None)

    def lower_start(self) -> jax.stages.Lowered:
        program = placement.starting_program(self._partitioner, self._optimizer, self.state, self.axes)
        return program.lower(self.state.params)

    def lower_update(self) -> jax.stages.Lowered:
        program = placement.update_program(self._partitioner, self.axes, self._schedule)
        return program.lower(self.state, self.state.params)

    def lower_answering(self, family: Family) -> jax.stages.Lowered:
        model, layout = CoatModel(family, family, self._rules.max_target_tokens, None), self.layout
        prompts_BL = jax.ShapeDtypeStruct((self.answered_rows * layout.shards, self._rules.max_prompt_tokens), np.int32)
        program = layout.partition(model.predict_batch_with_aux, (layout.param_specs, layout.row_spec), PartitionSpec())
        return program.lower(self.params, {"encoder_input_tokens": prompts_BL, PROMPT_MASK: prompts_BL})
