"""A run's programs, compiled for a device and never run, with the memory that they add up to."""

import dataclasses
import importlib.util
from collections.abc import Sequence

from coat_jax.models.family import Family
from coat_jax.models.working import WorkingCopy
from coat_jax.planning import programs
from coat_jax.planning.compiling import Compiled, Compiler, compile_all, find_compiler
from coat_jax.planning.devices import Device
from coat_jax.planning.memory import Memory, memory_of
from coat_jax.planning.programs import PlannedProgram
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.training.placement import splits_over_data
from coat_jax.training.workload import OptimizerSettings, Workload

_T5X_PACKAGES = ("t5x", "airio", "jestimator", "clu", "seqio")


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
