"""A rough figure of how long a run takes, from its FLOPs and the device's rate."""

import jax
import numpy as np

from coat_jax.devices.rate import matmul_rate
from coat_jax.models.cloze import ClozeFamily
from coat_jax.pet.modelling.cloze import Cloze
from coat_jax.pet.rows import Row
from coat_jax.pet.splits import sample_indices
from coat_jax.pet.stages.plan import RunPlan

# Less than this takes seconds anywhere.
_WORTH_SAYING = 1e12
# The share of the device's rate that is reached, and the FLOPs that take as long as the optimiser needs for a weight.
_EFFICIENCY, _UPDATE_FLOPS = 0.55, 600
_COMPILING_SECONDS = 60


def _passes(cloze: Cloze, decoding: str) -> int:
    """Of the network, to score one row. Labels of one length share their first."""
    if not cloze.several_tokens or cloze.tokenizer.sentinels:
        return 1
    lengths = [len(word) for (word,) in cloze.word_ids]
    return len(set(lengths)) + (0 if decoding == "parallel" else sum(lengths) - len(lengths))


def run_flops(plan: RunPlan, family: ClozeFamily) -> float:
    """The embedder is counted as if it were the language model."""
    rows: list[Row] = [*plan.data.labeled, *plan.data.unlabeled, *plan.data.test]
    tokens = np.mean([len(plan.clozes[0].encode(rows[i]).tokens) for i in sample_indices(len(rows), 200, 0)])
    of_row = 2 * tokens * (family.parameter_count - family.config.vocab_size * family.config.width)
    patterns = [*plan.pattern_models, *zip(plan.weighing, plan.clozes, strict=False)]
    passes = {stage.name: _passes(cloze, plan.settings.decoding) for stage, cloze in patterns}
    flops = sum(stage.rows * passes.get(stage.name, 1) * of_row for stage in plan.stages)
    for updates in filter(None, (stage.plan for stage in plan.stages)):
        of_update = 3 * (updates.labeled + updates.unlabeled) * of_row + _UPDATE_FLOPS * family.parameter_count
        flops += updates.steps * of_update
    return float(flops)


def describe_duration(plan: RunPlan, family: ClozeFamily) -> str:
    """A sentence, or nothing for a run that is short on any device."""
    if (flops := run_flops(plan, family)) < _WORTH_SAYING:
        return ""
    minutes = (_COMPILING_SECONDS + flops / (_EFFICIENCY * matmul_rate() * jax.local_device_count())) / 60
    time = f"{minutes / 60:.0f} hours" if minutes > 120 else f"{max(minutes, 2):.0f} minutes"
    most = max(_passes(cloze, plan.settings.decoding) for cloze in plan.clozes)
    advice = f" Scoring a row takes {most} passes, and --one-mask-from 2 would make that one." if most > 10 else ""
    return f" From the start, that should take about {time} here.{advice}"
