"""A run's programs, compiled for a device and never run, with the memory that they add up to."""

import dataclasses
import importlib.util
import math
from collections.abc import Sequence
from typing import Any

import jax

from coat_jax.devices.layout import concurrent_calls
from coat_jax.models.family import Family
from coat_jax.models.lora import trained
from coat_jax.models.working import WorkingCopy
from coat_jax.planning import programs
from coat_jax.planning.compiling import Compiled, Compiler, compile_all, find_compiler
from coat_jax.planning.devices import Device
from coat_jax.planning.programs import EngineShapes, PlannedProgram
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.training.placement import splits_over_data
from coat_jax.training.workload import OptimizerSettings, Workload

# Python, the libraries and the compiler, as a run holds them just before its first step. A CPU has no other memory.
_PROCESS_BYTES = 10**9
_SCORER_KINDS = ("join", "targets", "prefix", "extension", "padding")
_T5X_PACKAGES = ("t5x", "airio", "jestimator", "clu", "seqio")


@dataclasses.dataclass(frozen=True)
class Memory:
    """Bytes on each device, with the longest prompt and target that the recipe allows.

    Args:
        state: The weights and AdamW's moments, which are always held.
        copy: The working weights, which are freed before the weights are updated.
        gradient: It is held during the step and the update.
        scorer: What selection and validation work in.
        step: The gradient step's temporaries.
        update: The temporaries of unstacking the gradient and of the optimiser.
        answering: Those of SeqIO's evaluation under T5X.
        process: On a CPU, the program itself.
        split: Whether the state is split over devices.
    """

    state: int
    copy: int
    gradient: int
    scorer: int
    step: int
    update: int
    answering: int
    process: int
    split: bool

    @property
    def phases(self) -> dict[str, int]:
        """The bytes in use during each."""
        beside_state = {
            "selection": self.copy + self.scorer,
            "the gradient step": self.copy + self.gradient + self.step,
            "the update": self.gradient + self.update,
            **({"SeqIO's evaluation": self.copy + self.answering} if self.answering else {}),
        }
        return {phase: self.process + self.state + size for phase, size in beside_state.items()}

    @property
    def peak(self) -> int:
        return max(self.phases.values())


def _on_one_device(tree: Any) -> int:
    return sum(x.dtype.itemsize * math.prod(x.sharding.shard_shape(x.shape)) for x in jax.tree.leaves(tree))


def memory_of(engine: EngineShapes, programs: Sequence[Compiled], held_by_scorer: int, on_cpu: bool) -> Memory:
    def most(*kinds: str) -> int:
        return max((one.temporary_bytes + one.result_bytes for one in programs if one.kind in kinds), default=0)

    layout = engine.layout.for_scoring()
    at_once = concurrent_calls(layout) if on_cpu else 1
    return Memory(
        state=_on_one_device((engine.params, engine.optimizer_state)),
        copy=sum(one.result_bytes for one in programs if one.kind == "cast"),
        gradient=_on_one_device(trained(engine.params)),
        scorer=at_once * most("score") + most(*_SCORER_KINDS) + held_by_scorer,
        step=most("step"),
        update=most("unstack", "update"),
        answering=most("answer"),
        process=_PROCESS_BYTES // engine.layout.mesh.size if on_cpu else 0,
        split=not all(x.sharding.is_fully_replicated for x in jax.tree.leaves(engine.params)),
    )


@dataclasses.dataclass(frozen=True)
class Rehearsal:
    """`programs` are all that the run can meet if it is `complete`. `scoring` is the scorer's own description."""

    engine: str
    compiler: Compiler
    programs: list[Compiled]
    complete: bool
    memory: Memory
    scoring: str


def has_t5x() -> bool:
    return all(map(importlib.util.find_spec, _T5X_PACKAGES))


def _largest(listed: Sequence[PlannedProgram]) -> list[PlannedProgram]:
    """Those that set the memory: of each kind, the last of the longest, and the last that holds the most tokens."""
    kept = []
    for kind in dict.fromkeys(one.kind for one in listed):
        of_kind = [one for one in reversed(listed) if one.kind == kind]
        kept += [max(of_kind, key=lambda one: one.length), max(of_kind, key=lambda one: one.tokens)]
    return list(dict.fromkeys(kept))


def rehearse(
    workload: Workload,
    schedule: OptimizerSettings,
    family: Family,
    device: Device,
    count: int,
    *,
    under_t5x: bool = False,
    answers: bool = False,
    largest_only: bool = False,
    on_progress: OnProgress = ignore_progress,
) -> Rehearsal:
    """`family` is set up for training on the device. `answers` says that T5X evaluates with SeqIO during the run.

    The CPU's compiler gets only the largest programs: it has many more shapes, or times that tell nothing of a device.
    """
    compiler, rules = find_compiler(device, count), workload.rules
    scored = family.for_inference(device.platform)
    if compiler.stands_in:
        family, scored = family.with_execution(kernel="plain"), scored.with_execution(kernel="plain")
    over_data = splits_over_data(workload, family, count, None if device.platform == "cpu" else device.memory)
    if under_t5x:
        answering = scored if answers else None
        engine = programs.t5x_engine(workload, schedule, family, compiler.devices, over_data, answering)
    else:
        engine = programs.embedded_engine(workload, schedule, family, compiler.devices, over_data)
    layout = WorkingCopy(engine.layout, family.config.execution).scoring_layout
    scorer = scored.scorer(layout, workload.scorer_memory_mb)
    longest = rules.max_prompt_tokens, rules.max_target_tokens
    scorer.check_fits(*longest)

    listed = [
        *programs.scorer_programs(workload, family, engine, scorer),
        *programs.step_programs(workload, family, engine),
        *programs.weight_programs(family, engine),
    ]
    complete = not largest_only and compiler.name != "cpu"
    chosen, compiled = listed if complete else _largest(listed), []
    on_progress(0, len(chosen), "")
    for one in compile_all(chosen, compiler):
        compiled.append(one)
        on_progress(len(compiled), len(chosen), one.kind)
    memory = memory_of(engine, compiled, scorer.held_bytes(*longest), family.config.execution.on_cpu)
    return Rehearsal(engine.name, compiler, compiled, complete, memory, scorer.describe(*longest))
