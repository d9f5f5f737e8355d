"""Times greedy answers beside Transformers' `generate`, on 200 real evaluation prompts, and compares the answers.

    COAT_DATA_DIR=... python benchmarks/answer_speed.py [--model google/flan-t5-small]

`generate` gets length-sorted batches, of the size that is fastest on a part of the prompts. --check also answers at
other batch sizes and on fewer devices; on a CPU, JAX_NUM_CPU_DEVICES=4 makes four. The exit status is 1 if any float32
answer differs.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
from pytorch_baseline import PyTorchBaseline

from coat_jax.devices.layout import PmapLayout
from coat_jax.evaluation.catalogue import find_tasks, limit_templates
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.suites.files import Folders
from coat_jax.inference.answering import Answerer
from coat_jax.inference.choice import Answering
from coat_jax.models.loading import load_model
from coat_jax.selection.rules import Rules

# Labels, phrases and spans as answers.
TASKS = [
    "cb",
    "rte",
    "wic",
    "wsc",
    "copa",
    "boolq",
    "concepts_openbookqa",
    "ni_task020",
    "ni_task890",
    "adversarial_qa",
]


def timed(work: Callable[..., Any], *arguments: Any) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work(*arguments)
    return time.perf_counter() - start, result


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="google/flan-t5-small")
    parser.add_argument("--check", nargs="+", default=[], metavar="BATCHxDEVICES", help="such as 1x1 3x4")
    parser.add_argument("--data-dir")
    args = parser.parse_args()

    tasks = limit_templates(find_tasks(TASKS, Folders(args.data_dir)), 1, {})
    all_prompts = [Prompts(task, Protocol(limit=20)) for task in tasks]
    prompts = list(dict.fromkeys(one["prompt"] for some in all_prompts for one in some.records))
    model, baseline, longest = load_model(args.model), PyTorchBaseline(args.model), Rules.max_target_tokens

    def ours(batch_size: int | None = None, devices: int = 1) -> list[str]:
        answerer = Answerer(model, Answering(batch_size=batch_size), PmapLayout(tuple(jax.devices()[:devices])))
        return [answer for _, answer in sorted(answerer.as_made(prompts))]

    def differing(answers: list[str]) -> int:
        return sum(one.split() != other.split() for one, other in zip(answers, theirs, strict=True))

    size = min((1, 4, 16), key=lambda size: timed(baseline.answer, prompts[:: len(prompts) // 16], size, longest)[0])
    cold, _ = timed(ours)
    their_seconds, theirs = timed(baseline.answer, prompts, size, longest)
    warm, answers = timed(ours)
    report = {
        "device": f"{jax.devices()[0].device_kind}, {os.cpu_count()} cores",
        "pytorch": baseline.describe() | {"batch_size": size},
        "prompts": len(prompts),
        "mean_prompt_tokens": round(sum(len(model.tokenizer.encode(text)) for text in prompts) / len(prompts)),
        "seconds": {"ours_cold": round(cold, 1), "ours_warm": round(warm, 1), "generate": round(their_seconds, 1)},
        "warm_speedup": round(their_seconds / warm, 2),
    }
    print(json.dumps(report, indent=2), flush=True)
    different = {"default": differing(answers)}
    different |= {case: differing(ours(*map(int, case.split("x")))) for case in args.check}
    print(json.dumps({"answers_that_differ": different}, indent=2))
    return int(baseline.device == "cpu" and any(different.values()))


if __name__ == "__main__":
    sys.exit(main())
