"""`coat pet train` on a table alone, beside SetFit and frozen embeddings with logistic regression, on the same rows.

    COAT_DATA_DIR=... python benchmarks/pet_peers.py --out peers.jsonl [--sets trec banking77] [--seeds 3]

Each seed draws eight training rows a label, and nobody gets unlabelled rows. All are scored on the same test
rows. It takes six hours of a core, and the same command resumes it. It needs the `setfit` extra.
Where SetFit's steps are capped, it gets at least the processor time that ours took, so run ours first on those sets.
"""

import argparse
import csv
import functools
import json
import math
import os
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from many_labels import split_rows
from sklearn.linear_model import LogisticRegression

from coat_jax.cli.main import main as coat
from coat_jax.data.example import Example
from coat_jax.evaluation.statistics import mean_interval, paired_difference
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.pet.estimator import PetClassifier
from coat_jax.sources import open_source
from coat_jax.storage.formats import Journal

SETS = ["ag_news", "sst5", "customer_reviews", "trec", "banking77"]
FROZEN = {
    "frozen all-mpnet-base-v2": "sentence-transformers/all-mpnet-base-v2",
    "frozen paraphrase-mpnet-base-v2": "sentence-transformers/paraphrase-mpnet-base-v2",
}
METHODS = ["ours", "setfit", *FROZEN]
ROWS_A_LABEL = 8
SETFIT_MODEL = "sentence-transformers/paraphrase-mpnet-base-v2"
# SetFit's steps grow with the square of the rows. Up to this many it takes them all, however long that is.
UNCAPPED_STEPS = 120
# Beyond that it takes this many, or more if ours took longer.
CAPPED_STEPS = 60
TIMES = ["seconds", "processor_seconds", "rows_a_second"]
Predict = Callable[[list[str]], Sequence[str]]


def train_ours(texts: list[str], labels: list[str], folder: str) -> tuple[Predict, dict[str, Any]]:
    with open(f"{folder}/few.csv", "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([("text", "label"), *zip(texts, labels, strict=True)])
    if status := coat(["pet", "train", "--train", file.name, "--out", f"{folder}/run"]):
        sys.exit(status)
    weight = json.loads(Path(folder, "run", "results.json").read_bytes())["embedder_weight"]
    return PetClassifier.load(f"{folder}/run").predict, {"embedder_weight": weight}


@functools.cache
def embedded(model: str, texts: tuple[str, ...]) -> np.ndarray:
    """All seeds have the same test rows."""
    return SentenceEmbedder(model).embed(texts)


def train_frozen(model: str, texts: list[str], labels: list[str], _folder: str) -> tuple[Predict, dict[str, Any]]:
    vectors_NE = embedded(model, tuple(texts))
    # Vectors of length 1 need less regularisation than scikit-learn's default gives.
    fit = LogisticRegression(C=10 / np.square(vectors_NE).sum(axis=1).mean(), max_iter=1000).fit(vectors_NE, labels)
    return lambda asked: fit.predict(embedded(model, tuple(asked))), {}


def train_setfit(
    least_seconds: float, texts: list[str], labels: list[str], folder: str
) -> tuple[Predict, dict[str, Any]]:
    """At its defaults. Where its steps are capped, they take `least_seconds` of processor time or more."""
    import datasets
    import setfit

    def trained(max_steps: int) -> tuple[Any, float]:
        model = setfit.SetFitModel.from_pretrained(SETFIT_MODEL)
        arguments = setfit.TrainingArguments(folder, max_steps=max_steps, save_strategy="no", report_to="none")
        rows, start = datasets.Dataset.from_dict({"text": texts, "label": labels}), time.process_time()
        setfit.Trainer(model, arguments, train_dataset=rows).train()
        return model, time.process_time() - start

    differing_pairs = sum(a != b for a in labels for b in labels) // 2
    steps, earlier = -1 if 2 * differing_pairs / 16 <= UNCAPPED_STEPS else CAPPED_STEPS, 0.0
    model, seconds = trained(steps)
    while steps > 0 and seconds < least_seconds:
        steps, earlier = math.ceil(1.2 * steps * least_seconds / seconds), earlier + seconds
        model, seconds = trained(steps)
    return model.predict, {
        "capped_at_steps": steps if steps > 0 else None,
        "processor_seconds_of_shorter_tries": earlier,
    }


def measure(train: Callable[..., Any], rows: Sequence[Example], test: Sequence[Example]) -> dict[str, Any]:
    with tempfile.TemporaryDirectory() as folder:
        started, used = time.perf_counter(), time.process_time()
        predict, notes = train([row.input for row in rows], [row.targets[0] for row in rows], folder)
        trained, used = time.perf_counter(), time.process_time() - used
        answers = predict([row.input for row in test])
        return notes | {
            "seconds": trained - started,
            "processor_seconds": used,
            "rows_a_second": len(test) / (time.perf_counter() - trained),
            "right": [int(answer == row.targets[0]) for answer, row in zip(answers, test, strict=True)],
        }


def report(rows: Sequence[dict[str, Any]], sets: Sequence[str], methods: Sequence[str]) -> None:
    """Intervals are over test rows, of the mean over seeds."""
    for method in methods:
        means = []
        for name in sets:
            own, ours = (
                [row for row in rows if (row["set"], row["method"]) == (name, one)] for one in (method, "ours")
            )
            own_NS, ours_NS = (np.array([row["right"] for row in some]).T for some in (own, ours))
            figures = {"accuracy": mean_interval(own_NS), "by_seed": own_NS.mean(axis=0)}
            figures["ours_ahead_by"] = paired_difference(ours_NS, own_NS)
            line = {key: [round(100 * float(x), 1) for x in values] for key, values in figures.items()}
            line |= {key: [round(row[key], 1) for row in own] for key in TIMES if key in own[0]}
            print(json.dumps({"method": method, "set": name, **line}))
            means.append(own_NS.mean())
        print(json.dumps({"method": method, "mean_accuracy": round(100 * np.mean(means), 1)}))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a line for each set, seed and method")
    parser.add_argument("--sets", nargs="+", default=SETS)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--test-rows", type=int, default=500)
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS)
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    journal = Journal(args.out)
    journal.mend()
    done = {(row["set"], row["seed"], row["method"]): row for row in journal.rows()}
    for seed in range(args.seeds):
        for name in args.sets:
            source = open_source(name, args.data_dir)
            rows, test = (
                split_rows(list(source.examples("train")), ROWS_A_LABEL, seed)[0],
                list(source.examples("test")),
            )
            test = [test[i] for i in np.random.default_rng(0).permutation(len(test))[: args.test_rows]]
            for method in (method for method in args.methods if (name, seed, method) not in done):
                train: Callable[..., Any] = train_ours
                if method == "setfit":
                    ours = done.get((name, seed, "ours"), {})
                    train = functools.partial(train_setfit, ours.get("processor_seconds", 0.0))
                elif method in FROZEN:
                    train = functools.partial(train_frozen, FROZEN[method])
                done[name, seed, method] = {"set": name, "seed": seed, "method": method, **measure(train, rows, test)}
                if method in FROZEN:  # Its test rows' vectors may have come from the cache.
                    del done[name, seed, method]["rows_a_second"]
                journal.append(done[name, seed, method])
    if "ours" in args.methods:
        report([row for row in done.values() if row["seed"] < args.seeds], args.sets, args.methods)


if __name__ == "__main__":
    main()
