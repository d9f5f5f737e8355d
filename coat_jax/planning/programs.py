"""Every program that a run can meet, made by the run's own code from shapes alone."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import flax
import jax
import numpy as np
from jax.sharding import PartitionSpec

from coat_jax.devices.layout import MeshLayout, Params
from coat_jax.models.family import Family, FamilyScorer, Request
from coat_jax.models.lora import trained
from coat_jax.models.tensors import bit_sums_on_devices
from coat_jax.models.working import WorkingCopy, working_layout, working_params
from coat_jax.planning.duration import step_flops
from coat_jax.training.objective import microbatches
from coat_jax.training.optimizer import OptaxLearner, make_optimizer
from coat_jax.training.placement import training_layout
from coat_jax.training.step import adding_program, zeros_and_norm
from coat_jax.training.workload import OptimizerSettings, Workload


@dataclasses.dataclass(frozen=True)
class PlannedProgram:
    """A program that isn't compiled yet. One that takes no prompts has no length, tokens or FLOPs.

    `length` is the longest prompt that it serves, `tokens` are the prompt tokens that a call holds on one device, and
    `flops` are that device's arithmetic in a `score` or a `step`.
    """

    kind: str
    lower: Callable[[], jax.stages.Lowered]
    length: int = 0
    tokens: int = 0
    flops: float = 0.0


@dataclasses.dataclass(frozen=True)
class EngineShapes:
    """What an engine would hold on its devices, and the programs that are its own."""

    name: str
    layout: MeshLayout
    params: Params
    optimizer_state: Any
    programs: Sequence[PlannedProgram]


def embedded_engine(
    workload: Workload, schedule: OptimizerSettings, family: Family, devices: Sequence[jax.Device], over_data: bool
) -> EngineShapes:
    layout, shapes = training_layout(family, tuple(devices), workload.num_partitions, over_data), family.param_shapes
    learner = OptaxLearner(layout, schedule, shapes)
    programs = [
        PlannedProgram("start", lambda: learner.initialise.lower(trained(shapes))),
        PlannedProgram("update", lambda: learner.lowered_update(trained(shapes))),
    ]
    state = layout.placed(learner.state_specs, learner.state_shapes)
    return EngineShapes("embedded", layout, layout.placed(layout.param_specs, shapes), state, programs)


def t5x_engine(
    workload: Workload,
    schedule: OptimizerSettings,
    family: Family,
    devices: Sequence[jax.Device],
    over_data: bool,
    answering: Family | None,
) -> EngineShapes:
    """With a family for `answering`, SeqIO's evaluation too. Its shape follows the data, so the longest is taken."""
    from coat_jax.t5x_engine import placement
    from coat_jax.t5x_engine.model import EVALUATED_ROWS, PROMPT_MASK, CoatModel

    rules, shapes = workload.rules, flax.core.freeze(family.param_shapes)
    partitioner = placement.Partitioner(family, workload.num_partitions, over_data, devices)
    layout = placement.mesh_layout(partitioner, placement.all_param_specs(partitioner, family))
    model = CoatModel(family, answering or family, rules.max_target_tokens, make_optimizer(schedule))
    state, axes = placement.state_shapes(partitioner, model)
    start = placement.starting_program(partitioner, model.optimizer_def, state, axes)
    update = placement.update_program(partitioner, axes, schedule)
    programs = [
        PlannedProgram("start", lambda: start.lower(state.params)),
        PlannedProgram("update", lambda: update.lower(state, state.params)),
    ]
    if answering:
        rows, length = workload.microbatch_size or EVALUATED_ROWS, rules.max_prompt_tokens
        prompts_BL = jax.ShapeDtypeStruct((rows * layout.shards, length), np.int32)
        features = {"encoder_input_tokens": prompts_BL, PROMPT_MASK: prompts_BL}
        answer = layout.partition(model.predict_batch_with_aux, (layout.param_specs, layout.row_spec), PartitionSpec())
        programs.append(PlannedProgram("answer", lambda: answer.lower(shapes, features), length, rows * length))
    # T5X writes None for a tensor that isn't split.
    specs = jax.tree.map(lambda spec: spec or PartitionSpec(), axes.param_states, is_leaf=lambda x: x is None)
    moments = layout.placed(specs, state.param_states)
    return EngineShapes("t5x", layout, layout.placed(layout.param_specs, shapes), moments, programs)


def _unplaced(params: Params) -> Params:
    shapes: Params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), params)
    return shapes


def working_shapes(family: Family, params: Params) -> Params:
    matrix_dtype = family.config.execution.matrix_dtype
    shapes: Params = jax.eval_shape(lambda tree: working_params(tree, matrix_dtype), _unplaced(params))
    return shapes


def _gradient_shapes(weights: Params) -> Params:
    shapes: Params = jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, np.float32), trained(weights))
    return shapes


def scorer_programs(
    workload: Workload, family: Family, engine: EngineShapes, scorer: FamilyScorer
) -> Iterator[PlannedProgram]:
    execution, met = family.config.execution, set()
    layout = WorkingCopy(engine.layout, execution).scoring_layout
    weights = working_shapes(family, engine.params) if execution.infers_stacked else _unplaced(engine.params)
    for one in scorer.programs(workload.rules.max_prompt_tokens, workload.rules.max_target_tokens):
        if (shapes := (one.function, *(x.shape for x in jax.tree.leaves(one.rows)))) not in met:
            met.add(shapes)
            flops = family.flops(one.length, 0) * one.tokens / one.length / workload.num_partitions
            lower = functools.partial(layout.lower, one.function, weights, *one.rows)
            yield PlannedProgram(one.kind, lower, one.length, one.tokens, flops if one.kind == "score" else 0.0)


def step_programs(workload: Workload, family: Family, engine: EngineShapes) -> Iterator[PlannedProgram]:
    layout, weights, rules = working_layout(engine.layout), working_shapes(family, engine.params), workload.rules
    batching = workload.batching(family, layout.shards)._replace(fills=True)
    targets = {family.step_lengths(1, target)[1]: target for target in range(1, rules.max_target_tokens + 1)}
    examples = {
        family.step_lengths(prompt, target): (prompt, target)
        for target in targets.values()
        for prompt in range(1, rules.max_prompt_tokens + 1)
    }
    for (length, target_length), example in examples.items():
        ((objective, *arrays),) = microbatches(family, [Request.whole(*map(np.ones, example))], batching, 0, 0)
        lower = functools.partial(adding_program(objective, layout).lower, weights, _gradient_shapes(weights), *arrays)
        rows = batching.rows_at(*example)
        flops = rows * step_flops(family, length, target_length) / workload.num_partitions
        yield PlannedProgram("step", lower, length, rows * length, flops)


def weight_programs(family: Family, engine: EngineShapes) -> Iterator[PlannedProgram]:
    """Those that take no prompts."""
    copy, weights = WorkingCopy(engine.layout, family.config.execution), working_shapes(family, engine.params)
    (zeros, norm), gradient = zeros_and_norm(working_layout(engine.layout)), _gradient_shapes(weights)
    calls = [
        ("cast", *copy.casting(engine.params)),
        ("zeros", zeros, trained(weights)),
        ("norm", norm, gradient),
        ("unstack", *copy.unstacking(gradient, engine.params)),
    ]
    for tree in (trained(engine.params), engine.optimizer_state):
        calls.append(("checksum", bit_sums_on_devices, [x for x in jax.tree.leaves(tree) if x.dtype == np.float32]))
    yield from (PlannedProgram(kind, functools.partial(program.lower, tree)) for kind, program, tree in calls if tree)
    yield from engine.programs
