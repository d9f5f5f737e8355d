"""`coat predict` on a set with many labels, beside the same without its language model, and frozen embeddings.

    python benchmarks/many_labels.py runs/label_learner --validation    # other training rows, for choosing settings
    python benchmarks/many_labels.py runs/label_learner                 # the test rows

Logistic regression gets the strength of regularisation that does best on the validation rows.
"""

import argparse
import json
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.linear_model import LogisticRegression

from coat_jax.cli.main import main as coat
from coat_jax.data.example import Example
from coat_jax.evaluation import statistics
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.sources import open_source

VALIDATION_ROWS = 1000


def split_rows(rows: Sequence[Example], a_label: int, seed: int) -> tuple[list[Example], list[Example]]:
    """The demonstrations, and validation rows from the rest."""
    demonstrations, others = list[Example](), list[Example]()
    taken: dict[str, int] = {}
    for row in (rows[i] for i in np.random.default_rng(seed).permutation(len(rows))):
        taken[row.targets[0]] = taken.get(row.targets[0], 0) + 1
        (demonstrations if taken[row.targets[0]] <= a_label else others).append(row)
    return demonstrations, others[-VALIDATION_ROWS:]


def run_predict(
    model: str, demonstrations: Sequence[Example], asked: Sequence[Example], flags: Sequence[str]
) -> tuple[list[str], float]:
    """The command's answers, and its seconds a row with loading and compiling."""
    with tempfile.TemporaryDirectory() as folder:
        demos, inputs, out = (f"{folder}/{name}.jsonl" for name in ("demos", "inputs", "out"))
        for file, rows in ((demos, demonstrations), (inputs, asked)):
            Path(file).write_text("".join(json.dumps({"text": r.input, "label": r.targets[0]}) + "\n" for r in rows))
        started = time.perf_counter()
        words = ["predict", inputs, "--model", model, "--demos", demos, "--out", out, "--rank", "--choose=similar"]
        if status := coat([*words, *flags]):
            raise SystemExit(status)
        seconds = (time.perf_counter() - started) / len(asked)
        return [json.loads(line)["prediction"] for line in Path(out).read_bytes().splitlines()], seconds


def logistic_regression(train: Sequence[Example], validation: Sequence[Example], asked: Sequence[Example]) -> list[str]:
    embedder = SentenceEmbedder(DEFAULT_EMBEDDER)

    def table(rows: Sequence[Example]) -> tuple[np.ndarray, list[str]]:
        return embedder.embed([row.input for row in rows]), [row.targets[0] for row in rows]

    trained, validated = table(train), table(validation)
    fits = [LogisticRegression(C=strength, max_iter=1000).fit(*trained) for strength in (1, 10, 100, 1000)]
    return list(max(fits, key=lambda fit: fit.score(*validated)).predict(table(asked)[0]))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--task", default="banking77")
    parser.add_argument("--rows", type=int, default=5, help="demonstrations a label")
    parser.add_argument("--limit", type=int, help="a seeded choice of so many rows to ask about")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--validation", action="store_true")
    parser.add_argument("--embedder", help="(default: the labelled rows choose)")
    parser.add_argument("--model-weight", help="(default: the labelled rows choose)")
    parser.add_argument("--data-dir")
    args = parser.parse_args()
    source = open_source(args.task, args.data_dir)
    demonstrations, validation = split_rows(list(source.examples("train")), args.rows, args.seed)
    asked = validation if args.validation else list(source.examples("test"))
    asked = [asked[i] for i in np.random.default_rng(args.seed).permutation(len(asked))[: args.limit]]
    embedder = [f"--embedder={args.embedder}"] if args.embedder else []
    weight = [f"--model-weight={args.model_weight}"] if args.model_weight else []
    ours, seconds = run_predict(args.model, demonstrations, asked, [*embedder, *weight])
    answers = {
        "coat predict": ours,
        "the neighbours alone": run_predict(args.model, demonstrations, asked, [*embedder, "--model-weight=0"])[0],
        "MiniLM and logistic regression": logistic_regression(demonstrations, validation, asked),
    }
    hits = {name: np.array(some) == [row.targets[0] for row in asked] for name, some in answers.items()}
    print(json.dumps({"rows": len(asked), "seconds_a_row": round(seconds, 3)}))
    for name, hits_N in hits.items():
        intervals = statistics.mean_interval(hits_N), statistics.paired_difference(hits["coat predict"], hits_N)
        accuracy, ahead = ([round(100 * number, 1) for number in one] for one in intervals)
        print(json.dumps({"method": name, "accuracy": accuracy, "predict_ahead_by": ahead}))


if __name__ == "__main__":
    main()
