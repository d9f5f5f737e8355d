"""Processor time at N and at 10 N rows, for four jobs on data that makes a search through all rows tempting.

    python benchmarks/scaling.py [--rows 6000] [--repeats 3] [--jobs inspect construct eval predict]

Each job runs in this process, from reading its file to its finished prompts, with an empty cache. Imports, loading the
model and the model's own work are left out: they don't grow with the rows, and would flatter the ratio. The least of
the repeats counts. The exit status is 1 if a ratio is over `--most`.
"""

import argparse
import gc
import json
import logging
import os
import random
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from coat_jax.data.task_source import DataOptions
from coat_jax.evaluation.catalogue import Reading, find_tasks
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.inference.prediction import predict
from coat_jax.inspection.survey import Survey
from coat_jax.models.loading import Model, ModelFiles, open_model
from coat_jax.selection.construct import Construction
from coat_jax.selection.rules import Rules
from coat_jax.sources import open_source, read_demonstrations


def nearly_all_equal(number: int, rng: random.Random) -> dict[str, Any]:
    text = f"Is this the rare and longer question {number}?" if number < 5 else "Is it the same?"
    return {"input": text, "target": rng.choice(["yes", "no"]), "concept": "one"}


def two_large_concepts(number: int, rng: random.Random) -> dict[str, Any]:
    text = f"Is question {number}{' very' * rng.randrange(20)} long?"
    return {"input": text, "target": rng.choice(["yes", "no"]), "concept": rng.sample(["a", "b", "c", "d"], 2)}


def inspect(data: Path, files: ModelFiles, model: Model) -> None:
    Survey(open_source(data)).findings()


def construct(data: Path, files: ModelFiles, model: Model) -> None:
    Construction(open_source(data), files, Rules(strategy="info")).write(data.with_name("prompts.jsonl"))


def evaluation_prompts(data: Path, files: ModelFiles, model: Model) -> None:
    (task,) = find_tasks([data], reading=Reading(options=DataOptions(concept="concept")))
    Prompts(task, Protocol(limit=10))


def prediction_prompts(data: Path, files: ModelFiles, model: Model) -> None:
    """With an input for every ten demonstrations. Nothing is answered until the result is read."""
    demonstrations, _ = read_demonstrations(data)
    predict(model, demonstrations, [f"Is input {number} new?" for number in range(len(demonstrations) // 10)])


class Job(NamedTuple):
    row: Callable[[int, random.Random], dict[str, Any]]
    run: Callable[[Path, ModelFiles, Model], None]


JOBS = {
    "inspect": Job(nearly_all_equal, inspect),
    "construct": Job(two_large_concepts, construct),
    "eval": Job(two_large_concepts, evaluation_prompts),
    "predict": Job(two_large_concepts, prediction_prompts),
}


def processor_seconds(job: Job, rows: int, files: ModelFiles, model: Model) -> float:
    with tempfile.TemporaryDirectory() as folder:
        os.environ["COAT_CACHE_DIR"] = f"{folder}/cache"
        data, rng = Path(folder, "rows.jsonl"), random.Random(0)
        data.write_text("".join(json.dumps(job.row(number, rng)) + "\n" for number in range(rows)))
        gc.collect()
        began = time.process_time()
        job.run(data, files, model)
        return time.process_time() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=6000)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--jobs", nargs="+", choices=JOBS, default=list(JOBS))
    parser.add_argument("--most", type=float, default=12)
    parser.add_argument("--model", default="google/flan-t5-small")
    args = parser.parse_args()

    logging.getLogger("coat_jax").setLevel(logging.ERROR)
    files = open_model(args.model)
    model, sizes, ratios = files.load(), (args.rows, 10 * args.rows), []
    for name in args.jobs:
        processor_seconds(JOBS[name], 100, files, model)
        # Else the collector's passes over all that was imported would fall in the larger size alone.
        gc.freeze()
        runs = [[processor_seconds(JOBS[name], rows, files, model) for rows in sizes] for _ in range(args.repeats)]
        small, large = map(min, zip(*runs, strict=True))
        ratios.append(large / small)
        figures = {"rows": sizes, "seconds": [round(small, 3), round(large, 3)], "ratio": round(ratios[-1], 1)}
        print(json.dumps({"job": name, **figures}), flush=True)
    sys.exit(max(ratios) > args.most)


if __name__ == "__main__":
    main()
