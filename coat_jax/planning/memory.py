"""A device's memory in each phase of an update, from the compiler's figures for the run's programs."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import jax

from coat_jax.devices.layout import concurrent_calls
from coat_jax.models.lora import trained
from coat_jax.planning.compiling import Compiled
from coat_jax.planning.programs import EngineShapes

# Python, the libraries and the compiler, as a run holds them just before its first step. A CPU has no other memory.
_PROCESS_BYTES = 10**9
_SCORER_KINDS = ("join", "targets", "prefix", "extension", "padding")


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
