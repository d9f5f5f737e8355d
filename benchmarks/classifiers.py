"""Both classifiers at their defaults, from eight rows a label: accuracy, confidence, speed and "none of these".

    COAT_DATA_DIR=... python benchmarks/classifiers.py --out classifiers.jsonl [--sets trec] [--methods few_shot pet]

The same command resumes it. For the method `release`, put a checkout of commit bb28410 first on PYTHONPATH.
`neighbours` is the few-shot classifier without its language model. `frozen` is logistic regression on the best embedder
that downloads, with the strength that does best on other training rows.
"""

import argparse
import json
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from label_sets import SETS, Labelled, drawn, rows_of, shuffled
from sklearn.linear_model import LogisticRegression

import coat_jax
from coat_jax.evaluation.statistics import paired_difference
from coat_jax.inference.sentences import SentenceEmbedder

METHODS = ["few_shot", "neighbours", "pet", "frozen", "release"]
ROWS_A_LABEL, VALIDATION_ROWS = 8, 300
# The release takes a second or more a row, and so gets only the first of them.
TEST_ROWS, OF_THE_RELEASE = {"xstance": 200, "trec": 300, "sst5": 300, "banking77": 500}, 204
PET_SETS = ["sib200_german", "banking77", "clinc20"]
FROZEN = {"sib200_german": "paraphrase-multilingual-mpnet-base-v2", "banking77": "all-mpnet-base-v2"}


class Frozen:
    def __init__(self, embedder: str, validation: Sequence[Labelled]) -> None:
        self._embedder, self._validation = SentenceEmbedder(f"sentence-transformers/{embedder}"), validation

    def _vectors(self, texts: Sequence[str]) -> np.ndarray:
        vectors_NE = self._embedder.embed(texts)
        return vectors_NE / np.linalg.norm(vectors_NE, axis=1, keepdims=True)

    def fit(self, texts: Sequence[str], labels: Sequence[str]) -> None:
        vectors_NE, (others, their_labels) = self._vectors(texts), zip(*self._validation, strict=True)
        fits = [LogisticRegression(C=strength, max_iter=1000).fit(vectors_NE, labels) for strength in (1, 10, 100)]
        others_NE = self._vectors(others)
        self._best = max(fits, key=lambda fit: fit.score(others_NE, their_labels))
        self.classes_ = self._best.classes_

    def predict_proba(self, texts: Sequence[str]) -> np.ndarray:
        return self._best.predict_proba(self._vectors(texts))


def classifier_for(method: str, name: str, others: Sequence[Labelled]) -> Any:
    if method == "frozen":
        return Frozen(FROZEN[name], others[:VALIDATION_ROWS])
    if method == "pet":
        return coat_jax.PetClassifier()
    if method == "release" and "model_weight" in coat_jax.FewShotClassifier().get_params():
        raise SystemExit("The method `release` needs a checkout of commit bb28410 on PYTHONPATH.")
    return coat_jax.FewShotClassifier(**{"model_weight": 0} if method == "neighbours" else {})


def measure(method: str, name: str, seed: int) -> dict[str, Any]:
    def texts_of(rows: Sequence[Labelled]) -> list[Any]:
        joins = method == "release"  # It takes no pairs, but its command joins them like this.
        return [" Context: ".join(row.text) if joins and isinstance(row.text, tuple) else row.text for row in rows]

    (few, others), rows = drawn(rows_of(name, "train"), ROWS_A_LABEL, seed), shuffled(rows_of(name, "test"), seed)
    test = [row for row in rows if row.label][: TEST_ROWS.get(name)][: OF_THE_RELEASE if method == "release" else None]
    classifier, started = classifier_for(method, name, others), time.perf_counter()
    classifier.fit(texts_of(few), [row.label for row in few])
    fitted = time.perf_counter()
    chances_NC = classifier.predict_proba(texts_of(test))
    result = {
        "seconds_to_fit": round(fitted - started),
        "rows_a_second": round(len(test) / (time.perf_counter() - fitted), 2),
        "chosen": getattr(classifier, "chosen_", None),
        "right": (classifier.classes_[chances_NC.argmax(axis=1)] == [row.label for row in test]).astype(int).tolist(),
        "confidence": float(chances_NC.max(axis=1).mean()),
    }
    if (outside := [row for row in rows if not row.label]) and method in ("few_shot", "pet"):
        classifier.set_params(abstain=True)
        result["caught"] = float(np.mean([label is None for label in classifier.predict(texts_of(outside))]))
        result["kept"] = float(np.mean([label is not None for label in classifier.predict(texts_of(test))]))
    return result


def report(rows: Sequence[dict[str, Any]]) -> None:
    """A difference is on the rows that both have answered."""
    for row in sorted(rows, key=lambda row: (row["set"], row["seed"], METHODS.index(row["method"]))):
        shares = {"accuracy": np.mean(row["right"])} | {k: row[k] for k in ("confidence", "caught", "kept") if k in row}
        line = {key: row[key] for key in ("set", "seed", "method", "seconds_to_fit", "rows_a_second")}
        line |= {key: round(100 * float(share), 1) for key, share in shares.items()}
        for other in rows if row["method"] in ("few_shot", "pet") else ():
            if (other["set"], other["seed"]) == (row["set"], row["seed"]) and other["method"] not in (
                "few_shot",
                "pet",
            ):
                both = np.array(list(zip(row["right"], other["right"], strict=False))).T
                line[f"ahead_of_{other['method']}"] = [round(100 * float(x), 1) for x in paired_difference(*both)]
        print(json.dumps(line))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--out", type=Path, required=True, help="a line for each set, seed and method")
    parser.add_argument("--sets", nargs="+", choices=SETS, help="(default: all six, and three for PET)")
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=METHODS[:-1])
    parser.add_argument("--seed", type=int, default=0, help="of the labelled rows, and of the sample of test rows")
    args = parser.parse_args()
    rows = list(map(json.loads, args.out.read_bytes().splitlines())) if args.out.exists() else []
    done = {(row["set"], row["seed"], row["method"]) for row in rows}
    for method in args.methods:
        for name in args.sets or {"pet": PET_SETS, "frozen": list(FROZEN)}.get(method, SETS):
            if (name, args.seed, method) not in done:
                rows.append({"set": name, "seed": args.seed, "method": method, **measure(method, name, args.seed)})
                with args.out.open("a", encoding="utf-8") as file:
                    print(json.dumps(rows[-1]), file=file)
    report(rows)


if __name__ == "__main__":
    main()
