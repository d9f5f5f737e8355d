"""The whole model under the hardware's recipe: whether the longest prompt fits, and how fast it runs."""

import dataclasses
import resource
import statistics
import sys
import time
from collections.abc import Callable, Sequence

import numpy as np

from coat_jax.devices.buckets import round_up
from coat_jax.inference.scoring import Scorer
from coat_jax.models.family import Request
from coat_jax.models.working import WorkingCopy
from coat_jax.planning.devices import Rates
from coat_jax.planning.duration import PAPER_UPDATES, TARGET_TOKENS, step_flops, update_seconds
from coat_jax.planning.rehearsal import rehearse
from coat_jax.selection.rules import Rules
from coat_jax.selftest.trial import SCHEDULE, CheckResult, Trial, random_requests, started
from coat_jax.storage.formats import Json
from coat_jax.training.objective import microbatches
from coat_jax.training.placement import device_memory, splits_over_data
from coat_jax.training.step import take_step
from coat_jax.training.workload import Workload

# About the mean lengths in the paper's setting, and padded about as much as a prompt is on average.
_SCORED_TOKENS, _TRAINED_TOKENS = 950, 1280
_TIMED_PASSES = 3
_FAST_SHORTLIST = 3


class _Bench:
    """The weights and the optimiser's state on the devices, as a run holds them."""

    def __init__(self, trial: Trial) -> None:
        workload = self._workload = trial.workload
        self.family = workload.for_training(trial.family, trial.platform)
        split = splits_over_data(workload, self.family, len(trial.devices), device_memory())
        self.learner = started(self.family, trial.layout(self.family, workload.num_partitions, split))
        layout = self.learner.layout
        self.batching = workload.batching(self.family, layout.shards)
        self._copy = WorkingCopy(layout, self.family.config.execution)
        self.scorer = Scorer(self.family, self._copy.scoring_layout, workload.scorer_memory_mb)

    def score(self, requests: Sequence[Request]) -> list[np.ndarray]:
        return self.scorer.log_probs(self._copy.for_inference(self.learner.params), requests)

    def step(self, requests: Sequence[Request]) -> None:
        parts = microbatches(self.family, requests, self.batching, seed=0, step=0)
        take_step(self.learner, parts, "Lower --microbatch-size or --max-prompt-tokens.", self._copy)


def peak_bytes(trial: Trial) -> int:
    """Of the fullest device so far. CPU devices share the process's memory."""
    if trial.platform != "cpu":
        return int(max(device.memory_stats()["peak_bytes_in_use"] for device in trial.devices))
    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // len(trial.devices)


def longest_prompt_fits(trial: Trial) -> CheckResult:
    """Selection and a gradient step, beside the weights and the optimiser's state."""
    bench, rules, count = _Bench(trial), trial.workload.rules, len(trial.devices)
    longest = rules.max_prompt_tokens, rules.max_target_tokens
    bench.scorer.of_family.check_fits(*longest)
    rows = bench.batching.rows(*longest)
    # An accelerator holds the encoder's states of up to three decoder calls, which takes this many prompts.
    requests = random_requests(bench.family, [longest] * max(rows, count * (1 if trial.platform == "cpu" else 48)))
    finite = bool(np.isfinite(bench.score(requests)).all())
    bench.step(requests[:rows])

    peak, room = peak_bytes(trial), trial.device.memory
    planned = rehearse(trial.workload, SCHEDULE, bench.family, trial.device, count, largest_only=True).memory.peak
    scoring = bench.scorer.of_family.describe(*longest)
    sizes = f"peak {peak / 1e9:.1f} GB of {room / 1e9:.1f}, planned {planned / 1e9:.1f}"
    detail = f"{longest[0]} tokens: {sizes}; {scoring}"
    figures = {"prompt_tokens": longest[0], "peak_bytes": peak, "planned_bytes": planned, "scoring": scoring}
    return CheckResult(finite and peak <= room, detail if finite else "a score isn't finite", figures)


def _warm_seconds(work: Callable[[], object]) -> float:
    work()
    seconds = []
    for _ in range(_TIMED_PASSES):
        start = time.perf_counter()
        work()
        seconds.append(time.perf_counter() - start)
    return statistics.median(seconds)


def _projected_hours(trial: Trial, rates: Rates, shortlist: int | None) -> float:
    rules = Rules(shortlist=shortlist).within(trial.planned.config)
    paper = dataclasses.replace(trial.workload, rules=rules, batch_size=Workload.batch_size)
    family = paper.for_training(trial.planned, trial.platform)
    return PAPER_UPDATES * sum(update_seconds(paper, family, rates, len(trial.devices))) / 3600


def speed(trial: Trial) -> Json:
    """The rates of one device, while all of them work. Training's includes the optimiser's update."""
    bench, workload, count = _Bench(trial), trial.workload, len(trial.devices)
    scored, trained = (min(length, workload.rules.max_prompt_tokens) for length in (_SCORED_TOKENS, _TRAINED_TOKENS))
    prompts = round_up(8, count) if trial.platform == "cpu" else 128 * count
    rows = round_up(workload.batch_size, bench.batching.rows(trained, TARGET_TOKENS))
    candidates = random_requests(bench.family, [(scored, TARGET_TOKENS)] * prompts)
    batch = random_requests(bench.family, [(trained, TARGET_TOKENS)] * rows)
    rates = Rates(
        prompts * bench.family.flops(scored, TARGET_TOKENS) / _warm_seconds(lambda: bench.score(candidates)) / count,
        rows * step_flops(bench.family, trained) / _warm_seconds(lambda: bench.step(batch)) / count,
    )
    return {
        "dtype": bench.family.config.dtype,
        "scoring_flops": rates.scoring,
        "training_flops": rates.training,
        "scoring_share_of_matmul": rates.scoring / trial.device.flops,
        "training_share_of_matmul": rates.training / trial.device.flops,
        "projection": {
            "model": trial.planned_name,
            "updates": PAPER_UPDATES,
            "exact_hours": _projected_hours(trial, rates, None),
            "fast_hours": _projected_hours(trial, rates, _FAST_SHORTLIST),
        },
    }
