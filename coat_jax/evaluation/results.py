"""From answered samples to a task's figures. Everything here follows from `samples.jsonl` and the seed."""

import collections
import functools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from sklearn import metrics

from coat_jax.evaluation import official, statistics
from coat_jax.evaluation.metrics import METRICS, exact_match
from coat_jax.evaluation.task import LABEL_METRICS, OWN, PLAIN, RANDOM
from coat_jax.settings import picked
from coat_jax.text.tokenizer import SENTINEL

# A line of `samples.jsonl`.
Sample = Mapping[str, Any]

_OF_AN_ANSWER = METRICS | official.OF_AN_ANSWER
METRIC_NAMES = official.NAMES | METRICS.keys()


@functools.lru_cache(4096)
def _label_meant(answer: str, labels: tuple[str, ...]) -> str | None:
    return answer if answer in labels else next((label for label in labels if exact_match(answer, [label])), None)


def chance(samples: Sequence[Sample]) -> float:
    """What a guess among each sample's labels scores on average."""
    return float(np.mean([len({*one["references"]} & {*one["labels"]}) / len(one["labels"]) for one in samples]))


def confidence_figures(samples: Sequence[Sample]) -> dict[str, Any]:
    """Empty unless every sample has a confidence.

    The calibration error is the mean gap between confidence and accuracy, in ten equal ranges of confidence.
    `coverage` has the accuracy where only the surest share of the samples is answered, and the confidence that takes.
    """
    if not all("confidence" in sample for sample in samples):
        return {}
    confidence_N, right_N = (np.array([sample[name] for sample in samples]) for name in ("confidence", "score"))
    gaps = np.bincount(np.minimum(10 * confidence_N, 9).astype(int), confidence_N - right_N)
    # No threshold can part samples that are equally sure.
    kept = {
        least: confidence_N >= least for least in np.quantile(confidence_N, [0, 0.1, 0.25, 0.5, 0.75], method="lower")
    }
    return {
        "mean_confidence": float(confidence_N.mean()),
        "calibration_error": float(np.abs(gaps).sum() / len(samples)),
        "coverage": [
            {
                "answered": float(kept_N.mean()),
                "min_confidence": float(least),
                "accuracy": float(right_N[kept_N].mean()),
            }
            for least, kept_N in kept.items()
        ],
    }


def class_figures(samples: Sequence[Sample]) -> dict[str, Any] | None:
    """None unless every sample has labels, and `chance` alone unless they all have the same, and one right one.

    The confusion matrix has a row for each true label and a column for each answer, and a last column for answers that
    are no label. Macro-F1 is over the labels that are true or answered at least once.
    """
    if not all(sample["labels"] for sample in samples):
        return None
    if len({frozenset(one["labels"]) for one in samples}) > 1 or any(len(one["references"]) > 1 for one in samples):
        return {"chance": chance(samples)}
    offered, true = tuple(samples[0]["labels"]), [sample["references"][0] for sample in samples]
    labels = sorted({*offered, *true})
    answered = [_label_meant(sample["prediction"], offered) or "" for sample in samples]
    counts_CA = metrics.confusion_matrix(true, answered, labels=[*labels, ""])[:-1]
    seen = sorted({*true, *answered} - {""})
    return {
        "chance": chance(samples),
        "majority": max(collections.Counter(true).values()) / len(samples),
        "macro_f1": float(metrics.f1_score(true, answered, labels=seen, average="macro")),
        "confusion": {"labels": labels, "counts": counts_CA.tolist()},
        **confidence_figures(samples),
    }


def score(record: Mapping[str, Any], prediction: str) -> float:
    """By the first of the record's metrics."""
    return _OF_AN_ANSWER[record["metrics"][0]](prediction, record["references"])


def answered(record: Mapping[str, Any], prediction: str) -> dict[str, Any]:
    """A prompt's record with its `prediction` and `score`."""
    return {**record, "prediction": str(prediction), "score": score(record, prediction)}


def grouped(samples: Iterable[Sample], field: str) -> dict[str, list[Sample]]:
    groups = collections.defaultdict(list)
    for sample in samples:
        groups[sample[field]].append(sample)
    return dict(groups)


def score_matrix(samples: Sequence[Sample]) -> np.ndarray:
    """One condition's scores `[N, T]`, by id and by template, with NaN where a template skips a sample."""
    rows, columns = (
        {name: i for i, name in enumerate(sorted(grouped(samples, field)))} for field in ("id", "template")
    )
    scores_NT = np.full((len(rows), len(columns)), np.nan)
    for sample in samples:
        scores_NT[rows[sample["id"]], columns[sample["template"]]] = sample["score"]
    return scores_NT


def _under_one_template(name: str, samples: Sequence[Sample]) -> float | None:
    if name in official.OF_ALL_LABELS:
        has_labels = all(one["references"][0] in one["labels"] for one in samples)
        return official.OF_ALL_LABELS[name](samples) if has_labels else None
    metric = official.ni_cross_lingual_rouge_l() if name == official.CROSS_LINGUAL_ROUGE_L else _OF_AN_ANSWER[name]
    return float(np.mean([metric(one["prediction"], one["references"]) for one in samples])) if metric else None


def metric_mean(name: str, samples: Sequence[Sample]) -> float | None:
    """The mean over templates of each template's figure. None where the metric can't be had under any."""
    found = [_under_one_template(name, rows) for rows in grouped(samples, "template").values()]
    known = [figure for figure in found if figure is not None]
    return float(np.mean(known)) if known else None


def outside_labels(samples: Sequence[Sample]) -> float | None:
    """The share of answers that are none of their sample's labels; None where any text is a fair answer."""
    outside = [_label_meant(one["prediction"], tuple(one["labels"])) is None for one in samples if one["labels"]]
    return float(np.mean(outside)) if outside else None


def shares(samples: Sequence[Sample]) -> dict[str, float | None]:
    return {
        **{name: metric_mean(name, samples) for name in samples[0]["metrics"]},
        "outside_labels": outside_labels(samples),
        "with_sentinel": float(np.mean([SENTINEL in one["prediction"] for one in samples])),
    }


def _figures(samples: Sequence[Sample], seed: int) -> dict[str, Any]:
    scores_NT = score_matrix(samples)
    mean, paper = statistics.mean_interval(scores_NT, seed=seed), statistics.paper_interval(scores_NT, seed=seed)
    return {
        "samples": len(scores_NT),
        "score": mean.value,
        "interval": [mean.low, mean.high],
        "paper_spread": paper.high - paper.value,
        **shares(samples),
    }


def _condition(samples: Sequence[Sample], baseline: Sequence[Sample], seed: int) -> dict[str, Any]:
    templates = {name: _figures(rows, seed) for name, rows in grouped(samples, "template").items()}
    best = max(templates, key=lambda name: templates[name]["score"])
    entry = {**_figures(samples, seed), "best_template": best, "templates": templates}
    if len(templates) == 1 and (classes := class_figures(samples)):
        entry["classes"] = classes
    if baseline and baseline is not samples:
        pair = score_matrix(samples), score_matrix(baseline)
        change = statistics.relative_change([pair], seed=seed)
        entry["difference"] = statistics.paired_difference(*pair, seed=seed)._asdict()
        entry["relative_change"] = change and change._asdict()
    return entry


def summarise(samples: Iterable[Sample], seed: int = 0) -> dict[str, Any]:
    """The `tasks` of `results.json`. A condition's `score` is the mean over its templates."""
    tasks = {}
    for name, rows in grouped(samples, "task").items():
        conditions = grouped(rows, "condition")
        tasks[name] = {
            "family": rows[0]["family"],
            "metric": rows[0]["metrics"][0],
            "conditions": {
                condition: _condition(some, conditions.get(RANDOM, ()), seed) for condition, some in conditions.items()
            },
        }
    return tasks


def figures(samples: Iterable[Sample], seed: int = 0) -> dict[str, Any]:
    """What every `results.json` has: its `tasks`, and for a single task of labels its main figures."""
    tasks = summarise(samples, seed)
    plain = [task["conditions"].get(RANDOM, {}) for task in tasks.values()]
    if len(plain) == 1 and "macro_f1" in plain[0].get("classes", {}):
        main = picked(plain[0]["classes"], ["macro_f1", "mean_confidence", "calibration_error", "coverage"])
        return {"tasks": tasks, "accuracy": plain[0]["score"], **main}
    return {"tasks": tasks}


def classified_samples(predictions: Iterable[Mapping[str, Any]], task: str) -> list[dict[str, Any]]:
    """A classifier's predictions that count, as the lines of `samples.jsonl` that an evaluation would have."""
    samples, seen = [], collections.Counter[str]()
    for one in predictions:
        seen[one["id"]] += 1
        if "reference" in one and not one.get("copy"):
            row_id = one["id"] if seen[one["id"]] == 1 else f"{one['id']} ({seen[one['id']]})"
            asked = {"task": task, "condition": RANDOM, "template": PLAIN, "id": row_id, "classified": True}
            asked |= {"prompt": one.get("input", ""), "demonstrations": [], "references": [one["reference"]]}
            asked |= {"labels": list(one["probabilities"]), "family": OWN, "metrics": list(LABEL_METRICS)}
            # The likeliest label counts, also where it was withheld.
            best = max(one["probabilities"], key=one["probabilities"].get)
            samples.append(answered(asked, best) | {"confidence": one["probabilities"][best]})
    return samples
