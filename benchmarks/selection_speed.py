"""Times exact and fast selection beside a plain PyTorch loop, and a whole update, on AdversarialQA, in one run.

    COAT_DATA_DIR=... python benchmarks/selection_speed.py [--k 2 3 4 5 6 7 8] [--model google/flan-t5-small]

There is one sample for each k, with 20 candidates. Ours takes them as one batch, as training does. Half of PyTorch's
samples run before our warm passes and half after, so that a drift in the machine's speed hits both. Without PyTorch,
only ours is timed: that needs JAX, Flax, Optax, NumPy, Transformers, SentencePiece and protobuf.
The exit status is 1 if float32 scores differ by more than a near-tie.
"""

import argparse
import dataclasses
import functools
import importlib.util
import json
import os
import re
import resource
import sys
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from adversarial_qa import open_episodes

from coat_jax.devices.layout import MeshLayout, PmapLayout
from coat_jax.devices.rate import matmul_rate
from coat_jax.inference.scoring import scorer_of
from coat_jax.models.family import Request
from coat_jax.models.loading import Model, load_model
from coat_jax.models.working import WorkingCopy
from coat_jax.selection import picking, selectors
from coat_jax.selection.episode import Episode, StoredRow
from coat_jax.selection.episodes import Episodes
from coat_jax.selection.picking import Picks
from coat_jax.training.objective import microbatches
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.step import take_step
from coat_jax.training.workload import OptimizerSettings, Workload

NEAR_TIE = 1e-5


class Meter:
    """Each phase's seconds, compilations and peak memory. Phases of one name add up."""

    def __init__(self) -> None:
        self.phases: dict[str, dict[str, float]] = {}
        self._compilations = 0
        jax.monitoring.register_event_duration_secs_listener(self._listen)

    def _listen(self, event: str, duration: float, **details: Any) -> None:
        self._compilations += event.endswith("backend_compile_duration")

    def run(self, name: str, work: Callable[..., Any], *arguments: Any) -> Any:
        status = Path("/proc/self/status")
        if status.exists():
            status.with_name("clear_refs").write_text("5")  # Linux then counts the peak anew.
        before, start = self._compilations, time.perf_counter()
        result = jax.block_until_ready(work(*arguments))
        phase = self.phases.setdefault(name, {"seconds": 0.0, "compilations": 0, "peak_host_gb": 0.0})
        phase["seconds"] += time.perf_counter() - start
        phase["compilations"] += self._compilations - before
        found = status.exists() and re.search(r"VmHWM:\s*(\d+)", status.read_text())
        peak = 1024 * int(found[1]) if found else resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        phase["peak_host_gb"] = max(phase["peak_host_gb"], peak / 1e9)
        if stats := jax.local_devices()[0].memory_stats():
            phase["peak_device_gb_so_far"] = stats["peak_bytes_in_use"] / 1e9
        print(name, {key: round(value, 1) for key, value in phase.items()}, file=sys.stderr)
        return result

    def seconds(self, name: str) -> float:
        return self.phases[name]["seconds"]


def choose_episodes(episodes: Episodes, ks: list[int]) -> list[Episode]:
    """The first episodes with all their candidates, and room for any k of them: the PyTorch loop has no length rule."""
    stream = (episodes.at(step) for step in range(len(episodes.usable)))

    def roomy(episode: Episode, k: int) -> bool:
        lengths = sorted(episodes.pool.demonstration_lengths[[row.number for row in episode.candidates]])
        return len(lengths) == episodes.rules.candidates and sum(lengths[-k:]) <= episode.room

    return [dataclasses.replace(next(episode for episode in stream if roomy(episode, k)), k=k) for k in ks]


def gradient_step(model: Model, dtype: str, requests: Sequence[Request]) -> Callable[[], Any]:
    """The gradient, with dropout, and AdamW's update."""
    layout = MeshLayout.data_parallel(tuple(jax.local_devices()))
    workload = Workload(dtype=dtype, batch_size=len(requests))
    family = workload.for_training(model.family, layout.platform)
    batching = workload.batching(family, layout.shards)
    copy = WorkingCopy(layout, family.config.execution)
    schedule = OptimizerSettings(learning_rate=5e-5, warmup_steps=0, decay_steps=1000, weight_decay=0.0, clip_norm=1.0)
    learner = OptaxLearner(layout, schedule, family.param_shapes)
    learner.start(model.params)

    def step() -> Any:
        return take_step(learner, microbatches(family, requests, batching, 0, 0), "Use a smaller model.", copy)

    return step


def agreement(ours: Sequence[Picks], theirs: Sequence[tuple[list[StoredRow], list[float]]]) -> tuple[int, float]:
    """The samples with the same picks, and the largest difference of scores up to a sample's first other pick."""
    gaps = []
    for picks, (their_picks, their_scores) in zip(ours, theirs, strict=True):
        for i, score in enumerate(picks.scores):
            gaps.append(abs(score - their_scores[i]))
            if picks.demonstrations[i] != their_picks[i]:
                break
    return sum(picks.demonstrations == other for picks, (other, _) in zip(ours, theirs, strict=True)), max(gaps)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--k", type=int, nargs="+", default=list(range(2, 9)))
    parser.add_argument("--shortlist", type=int, default=3)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--data-dir")
    args = parser.parse_args()

    model, layout, meter, rates = load_model(args.model), PmapLayout(), Meter(), [matmul_rate()]
    episodes = open_episodes(model, args.data_dir, seed=args.seed)
    batch = choose_episodes(episodes, args.k)
    score, execution = scorer_of(model), model.family.for_inference(layout.platform, "auto").config.execution
    flops: list[float] = []

    def log_probs(requests: Sequence[Request]) -> list[np.ndarray]:
        flops.extend(model.family.flops(one.length, len(one.targets[0])) for one in requests)
        return score(requests)

    def select(name: str, shortlist: int | None) -> list[Picks]:
        flops.clear()
        rule = functools.partial(selectors.coat, shortlist=shortlist)
        all_picks: list[Picks] = meter.run(name, lambda: picking.select(batch, log_probs, selector=rule))
        meter.phases[name]["useful_gflops"] = sum(flops) / meter.seconds(name) / 1e9
        rates.append(matmul_rate())
        return all_picks

    select("exact_cold", None)
    select("fast_first", args.shortlist)
    baseline, theirs = None, {}
    if importlib.util.find_spec("torch") and importlib.util.find_spec("transformers"):
        from pytorch_baseline import PyTorchBaseline

        baseline = PyTorchBaseline(args.model)
        theirs |= {episode: meter.run("pytorch", baseline.pick, episode) for episode in batch[1::2]}
    exact = select("exact_warm", None)
    select("fast_warm", args.shortlist)
    if baseline:
        theirs |= {episode: meter.run("pytorch", baseline.pick, episode) for episode in batch[::2]}
    requests, dtype = [picks.request() for picks in exact], execution.dtype
    step = gradient_step(model, dtype, requests)
    for name in ("step_cold", "step_warm"):
        meter.run(name, step)

    devices_rate = max(rates) * (1 if layout.platform == "cpu" else layout.shards) / 1e9
    report: dict[str, Any] = {
        "device": f"{jax.devices()[0].device_kind} x {jax.device_count()}, {os.cpu_count()} cores",
        "ours": {"jax": jax.__version__, "dtype": dtype, "attention": execution.kernel},
        "k": args.k,
        "prompt_tokens": [one.length for one in requests],
        "matmul_gflops": round(devices_rate),
        "exact_share_of_matmul_rate": round(meter.phases["exact_warm"]["useful_gflops"] / devices_rate, 3),
        "phases": {
            name: {key: round(x, 2) for key, x in {"seconds_a_sample": phase["seconds"] / len(batch), **phase}.items()}
            for name, phase in meter.phases.items()
        },
    }
    gap = 0.0
    if baseline:
        same, gap = agreement(exact, [theirs[episode] for episode in batch])
        report |= {
            "pytorch": baseline.describe(),
            "exact_speedup": round(meter.seconds("pytorch") / meter.seconds("exact_warm"), 2),
            "fast_speedup": round(meter.seconds("pytorch") / meter.seconds("fast_warm"), 2),
            "samples_with_the_same_picks": f"{same} of {len(batch)}",
            "largest_score_difference": gap,
        }
    print(json.dumps(report, indent=2))
    return int(dtype == "float32" and gap > NEAR_TIE)


if __name__ == "__main__":
    sys.exit(main())
