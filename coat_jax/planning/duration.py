"""The FLOPs and the time of an update."""

import numpy as np

from coat_jax.devices.buckets import round_up
from coat_jax.models.family import Family
from coat_jax.planning.devices import Rates
from coat_jax.training.workload import Workload

# AdversarialQA's, with its framing words.
EXAMPLE_TOKENS, TARGET_TOKENS = 200, 6
# The most that the paper's two stages took together.
PAPER_UPDATES = 6600


def step_flops(family: Family, prompt_tokens: float, target_tokens: float = TARGET_TOKENS) -> float:
    """A backward pass is two forward ones, or one where the matrices are frozen, and `remat` adds another."""
    passes = (2 if family.config.lora else 3) + (1 if family.config.execution.remat else 0)
    return passes * family.flops(prompt_tokens, target_tokens)


def sample_flops(workload: Workload, family: Family, example_tokens: float) -> tuple[float, float]:
    """The mean FLOPs of a sample's selection and of its gradient, if all examples were of one length."""
    rules = workload.rules
    room = max(int(rules.max_prompt_tokens // example_tokens) - 1, rules.k_min)
    ks = np.minimum(np.arange(rules.k_min, rules.k_max + 1), min(room, rules.candidates))

    def tokens(shown: int) -> float:
        return min((shown + 1) * example_tokens, rules.max_prompt_tokens)

    def round_flops(picked: int, rivals: int) -> float:
        shared = family.flops(tokens(picked + 1) - 2 * example_tokens, 0) if family.causal and picked else 0
        return shared + rivals * (family.flops(tokens(picked + 1), TARGET_TOKENS) - shared)

    def selection(k: int, shortlist: int | None) -> float:
        rivals = [min(rules.candidates - i, shortlist if i and shortlist else rules.candidates) for i in range(k)]
        return sum(round_flops(picked, count) for picked, count in enumerate(rivals))

    step = float(np.mean([step_flops(family, tokens(k)) for k in ks]))
    if not rules.may_score:
        return 0.0, step
    picking, exact = (float(np.mean([selection(k, size) for k in ks])) for size in (rules.shortlist, None))
    control = float(np.mean([family.flops(tokens(k), TARGET_TOKENS) for k in ks]))
    if rules.one_round:  # The whole prompt is scored once, for the log.
        picking = round_flops(0, rules.candidates) + control
    if not rules.is_exact and workload.audit_period:
        picking += exact * min(workload.audit_episodes / workload.batch_size, 1) / workload.audit_period
    return picking + control, step


def step_samples(workload: Workload, family: Family, devices: int, prompt_tokens: int) -> int:
    """The batch with the weightless rows that fill its last microbatch."""
    batching = workload.batching(family, devices // workload.num_partitions)
    return round_up(
        workload.batch_size, batching.rows(prompt_tokens, TARGET_TOKENS) if batching.fills else batching.shards
    )


def update_seconds(
    workload: Workload, family: Family, rates: Rates, devices: int, example_tokens: float = EXAMPLE_TOKENS
) -> tuple[float, float]:
    """Of selection, and of the gradient step."""
    selection, step = sample_flops(workload, family, example_tokens)
    rules = workload.rules
    mean_prompt = min(int(((rules.k_min + rules.k_max) / 2 + 1) * example_tokens), rules.max_prompt_tokens)
    return (
        workload.batch_size * selection / (rates.scoring * devices),
        step_samples(workload, family, devices, mean_prompt) * step / (rates.training * devices),
    )
