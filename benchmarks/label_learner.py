"""A model's accuracy under made-up or other labels, beside the embedder's nearest demonstration on the same prompts.

    python benchmarks/label_learner.py --out evals/made_up runs/label_learner google/flan-t5-small

The prompts are those of `coat eval --tasks new_labels`, and a model's answers resume in its folder under --out.
"""

import argparse
import dataclasses
import json
from pathlib import Path

import numpy as np

from coat_jax import runtime
from coat_jax.evaluation import statistics
from coat_jax.evaluation.catalogue import find_tasks
from coat_jax.evaluation.folder import EvaluationFolder
from coat_jax.evaluation.prompts import Prompts, Protocol
from coat_jax.evaluation.run import evaluate
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.task import FLIPPED, NEW_LABELS, NONSENSE, RANDOM, EvaluationTask
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.models.loading import open_model

LABELS = {"made-up": NONSENSE, "flipped": FLIPPED, "real": RANDOM}


def nearest_demonstration(task: EvaluationTask, protocol: Protocol, embedder: SentenceEmbedder) -> list[float]:
    """Whether each sample's nearest demonstration is of its class. The labels' names don't matter to this."""
    samples, pool = ({row.id: row for row in rows} for rows in (task.samples, task.pool))
    prompts = [
        [samples[record["id"]], *(pool[name] for name in record["demonstrations"])]
        for record in Prompts(task, protocol).records
    ]
    texts = list({row.fields["input"] for rows in prompts for row in rows})
    vectors = dict(zip(texts, embedder.embed(texts), strict=True))
    hits = []
    for sample, *shown in prompts:
        cosines = [vectors[row.fields["input"]] @ vectors[sample.fields["input"]] for row in shown]
        hits.append(float(shown[np.argmax(cosines)].concepts == sample.concepts))
    return hits


def points(interval: statistics.Interval) -> list[float]:
    return [round(100 * number, 1) for number in interval]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="the first is compared with each of the others")
    parser.add_argument("--out", required=True, type=Path)
    parser.add_argument("--limit", type=int, default=300, help="prompts a set")
    parser.add_argument("--labels", choices=LABELS, default="made-up")
    parser.add_argument("--seed", type=int, default=0, help="of the prompts")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    runtime.configure()
    found = find_tasks(NEW_LABELS, Folders(args.data_dir))
    tasks = [dataclasses.replace(one, conditions=(LABELS[args.labels],)) for one in found]
    protocol, embedder = Protocol(limit=args.limit, seed=args.seed), SentenceEmbedder(args.embedder)
    hits = {}
    for name in args.models:
        folder = args.out / args.labels / Path(name).name
        evaluate(open_model(name), tasks, folder, protocol)
        _, samples = EvaluationFolder(folder).read()
        hits[name] = {task.name: [one["score"] for one in samples if one["task"] == task.name] for task in tasks}
    hits["nearest demonstration"] = {task.name: nearest_demonstration(task, protocol, embedder) for task in tasks}
    pooled = {name: np.concatenate(list(by_task.values())) for name, by_task in hits.items()}
    for name, by_task in hits.items():
        row = {"model": name, "prompts": len(pooled[name]), "mean": points(statistics.mean_interval(pooled[name]))}
        row["first_ahead_by"] = points(statistics.paired_difference(pooled[args.models[0]], pooled[name]))
        print(json.dumps(row | {task: round(100 * np.mean(some), 1) for task, some in by_task.items()}))


if __name__ == "__main__":
    main()
