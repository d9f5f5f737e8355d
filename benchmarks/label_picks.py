"""What picking does to episodes of labels, as a sentence embedder sees the prompts that runs have kept.

    python benchmarks/label_picks.py runs/labels/runs/{fresh,picked}-1/short

The runs must have the same episodes, as the arms of `coat study labels` do under one seed. Each is compared with the
first. "Own" demonstrations are those of the sample's class.
"""

import argparse
import json
import re
from collections.abc import Sequence

import numpy as np

from coat_jax import runtime
from coat_jax.evaluation import statistics
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder, unit_length
from coat_jax.storage.run_folder import PROMPTS, RunFolder

_LINE = re.compile(r"^Input: (.*?) Prediction: ?(.*)$", re.MULTILINE)


def measures(record: dict, embedder: SentenceEmbedder) -> dict[str, float]:
    texts, labels = zip(*_LINE.findall(record["inputs"]), strict=True)
    vectors_NE = unit_length(embedder.embed(texts))
    cosines_K, own_K = vectors_NE[:-1] @ vectors_NE[-1], np.array(labels[:-1]) == record["targets"]
    return {
        "nearest_is_own": float(own_K[cosines_K.argmax()]),
        "cosine_with_own": cosines_K[own_K].mean(),
        "cosine_with_others": cosines_K[~own_K].mean(),
        "chance": 1 / len(record["concept"]),
    }


def points(interval: Sequence[float]) -> list[float]:
    return [round(100 * float(number), 1) for number in interval]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("runs", nargs="+")
    parser.add_argument("--embedder", default=DEFAULT_EMBEDDER)
    args = parser.parse_args()
    runtime.configure()
    embedder = SentenceEmbedder(args.embedder)
    records = {run: RunFolder(run).log(PROMPTS).rows() for run in args.runs}
    if len({tuple(record["id"] for record in some) for some in records.values()}) > 1:
        raise SystemExit("These runs haven't kept the same episodes.")
    rows = {run: [measures(record, embedder) for record in some] for run, some in records.items()}
    for run, own in rows.items():
        for name in own[0]:
            values_N, first_N = ([row[name] for row in some] for some in (own, rows[args.runs[0]]))
            change = statistics.paired_difference(values_N, first_N, bounded=name == "nearest_is_own")
            figures = {"measure": name, "mean": round(100 * float(np.mean(values_N)), 1), "change": points(change)}
            print(json.dumps({"run": run, "episodes": len(own), **figures}))


if __name__ == "__main__":
    main()
