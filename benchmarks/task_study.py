"""The scores of `coat study tasks` by the kind of answer, beside a baseline that copies, and how often prompts leak.

    COAT_DATA_DIR=... python benchmarks/task_study.py runs/tasks

The baseline answers as the demonstration does whose input is nearest to the sample's, by MiniLM.
"""

import argparse
import json
from pathlib import Path

import numpy as np

from coat_jax import Design, load_study
from coat_jax.evaluation import results
from coat_jax.evaluation.folder import EvaluationFolder
from coat_jax.evaluation.statistics import mean_interval, paired_difference
from coat_jax.evaluation.suites.files import Folders
from coat_jax.inference.choice import DEFAULT_EMBEDDER
from coat_jax.inference.sentences import SentenceEmbedder
from coat_jax.study.short_tasks import unseen_tasks
from coat_jax.study.spec import UNTRAINED


def copied_answers(design: Design, samples: list[results.Sample]) -> list[str]:
    tasks = unseen_tasks(design.study.collection, Folders())
    rows = {(task.name, row.id): row.fields for task in tasks for row in task.pool}
    vectors_NE = SentenceEmbedder(DEFAULT_EMBEDDER).embed([row["input"] for row in rows.values()])
    vectors = dict(zip(rows, vectors_NE / np.linalg.norm(vectors_NE, axis=1, keepdims=True), strict=True))
    answers = []
    for sample in samples:
        shown = [(sample["task"], one) for one in sample["demonstrations"]]
        cosines_K = np.array([vectors[one] for one in shown]) @ vectors[sample["task"], sample["id"]]
        answers.append(rows[shown[cosines_K.argmax()]]["references"][0])
    return answers


def repeats_a_demonstration(sample: results.Sample) -> bool:
    return f"Prediction: {sample['prediction']}\n".casefold() in sample["prompt"].casefold()


def points(interval: tuple[float, ...]) -> list[float]:
    return [round(100 * number, 1) for number in interval]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--study", default="tasks")
    args = parser.parse_args()
    design = Design(load_study(args.study), args.folder)
    arms = json.loads((args.folder / "results.json").read_bytes())["models"]
    answered = {
        arm: [EvaluationFolder(design.evaluation_folder(name)).read()[1] for name in names]
        for arm, names in arms.items()
    }
    (samples,) = answered[UNTRAINED]
    answered["nearest"] = [list(map(results.answered, samples, copied_answers(design, samples)))]
    scores_N = {arm: np.mean([[one["score"] for one in seed] for seed in seeds], 0) for arm, seeds in answered.items()}
    written_N = np.array([not sample["labels"] for sample in samples])
    for kind, chosen_N in (("all", written_N | True), ("labels", ~written_N), ("written", written_N)):
        for arm, seeds in answered.items():
            repeats_N = np.mean([list(map(repeats_a_demonstration, seed)) for seed in seeds], 0)
            line = {"answers": kind, "prompts": int(chosen_N.sum()), "arm": arm}
            line["score"] = points(mean_interval(scores_N[arm][chosen_N]))
            line["repeats_a_demonstration"] = round(100 * repeats_N[chosen_N].mean(), 1)
            print(json.dumps(line))
        for a, b in [*design.study.contrasts, ("info", "nearest")]:
            difference = paired_difference(scores_N[a][chosen_N], scores_N[b][chosen_N])
            print(json.dumps({"answers": kind, "arms": f"{a} - {b}", "difference": points(difference)}))


if __name__ == "__main__":
    main()
