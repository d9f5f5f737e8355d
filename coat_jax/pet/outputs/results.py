"""Turns a run's scores into the contents of `results.json`, and into predictions."""

from collections.abc import Sequence

import numpy as np
from sklearn import metrics

from coat_jax.data.predictions import Prediction, labelled_record
from coat_jax.evaluation.results import classified_samples, figures
from coat_jax.evaluation.statistics import mean_interval, paired_difference
from coat_jax.pet.rows import Row
from coat_jax.pet.stages.ensemble import probabilities
from coat_jax.pet.stages.pipeline import Generation, PetOutcome
from coat_jax.pet.task import Task
from coat_jax.storage.formats import Json


def predictions(task: Task, rows: Sequence[Row], scores_NC: np.ndarray, scored: Sequence[Row]) -> list[Prediction]:
    """A tab separates a row's texts. One whose label isn't among the `scored` rows' is a copy of a training row."""
    return [
        labelled_record(row.id, "\t".join(row.texts), dict(zip(task.label_names, chances_C.tolist(), strict=True)))
        | ({} if row.label is None else {"reference": task.label_names[row.label]})
        | ({} if row.label == counted.label else {"copy": True})
        for row, counted, chances_C in zip(rows, scored, probabilities(scores_NC), strict=True)
    ]


def _labelled(rows: Sequence[Row], runs: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Of the rows that have a label: the labels `[N]`, the groups `[N]`, and each run's predictions `[N, M]`."""
    kept = [i for i, row in enumerate(rows) if row.label is not None]
    predicted_NM = np.stack([scores_NC[kept].argmax(axis=1) for scores_NC in runs], axis=1)
    return np.array([rows[i].label for i in kept], int), np.array([rows[i].group for i in kept], str), predicted_NM


def _summary(gold_N: np.ndarray, predicted_NM: np.ndarray) -> Json:
    right_NM = predicted_NM == gold_N[:, None]
    accuracy, low, high = mean_interval(right_NM)
    f1s = [metrics.f1_score(gold_N, predicted_N, average="macro", zero_division=0) for predicted_N in predicted_NM.T]
    return {
        "rows": len(gold_N),
        "accuracy": accuracy,
        "interval": [low, high],
        "accuracies": right_NM.mean(axis=0).tolist(),
        "deviation": float(right_NM.mean(axis=0).std(ddof=1)) if len(f1s) > 1 else None,
        "macro_f1": float(np.mean(f1s)),
    }


def score(rows: Sequence[Row], runs: Sequence[np.ndarray]) -> Json:
    """The mean over runs of scores `[N, C]`, and the first run's confusion matrix. Empty if no row has a label."""
    gold_N, groups_N, predicted_NM = _labelled(rows, runs)
    if not len(gold_N):
        return {}
    groups = {name: groups_N == name for name in sorted(set(groups_N.tolist()) - {""})}
    return _summary(gold_N, predicted_NM) | {
        "confusion": metrics.confusion_matrix(gold_N, predicted_NM[:, 0], labels=range(runs[0].shape[1])).tolist(),
        "groups": {name: _summary(gold_N[member_N], predicted_NM[member_N]) for name, member_N in groups.items()},
    }


def _score_generation(task: Task, test: Sequence[Row], generation: Generation) -> tuple[list[Json], Json, Json]:
    """Each pattern over its repetitions, all the pattern models together, and the ensemble."""
    rows, members = [test[i] for i in generation.test_indices], generation.members
    patterns = [member.test_NC for member in members if member.pair is not None]
    by_pair = [[member.test_NC for member in members if member.pair == pair.id] for pair in task.pairs]
    return (
        [score(rows, runs) if runs else {} for runs in by_pair],
        score(rows, patterns) if patterns else {},
        score(rows, [generation.test_NC]),
    )


def _comparisons(kind: str, patterns: Sequence[Json], mean: Json, ensemble: Json) -> Json:
    ranked = sorted(filter(None, patterns), key=lambda pattern: pattern["accuracy"]) or [{}]
    return {f"{kind}_worst": ranked[0], f"{kind}_mean": mean, f"{kind}_best": ranked[-1], f"{kind}_ensemble": ensemble}


def _pattern_entries(task: Task, outcome: PetOutcome, scored: Sequence[Json]) -> list[Json]:
    """A pattern that wasn't scored on test rows has the accuracy that it had on the labelled rows before training."""
    weights = {member.pair: member.weight for member in outcome.generations[-1].members}
    before: Sequence[float | None] = outcome.accuracies_before or [None] * len(scored)
    return [
        {
            "id": pair.id,
            "pattern": pair.pattern,
            "verbalizer": dict(zip(task.label_names, map(list, pair.words), strict=True)),
            "used": pair.id in weights,
            "weight": weights.get(pair.id, 0.0),
            "accuracy_before_training": before[pair.id],
            "scored_on": "test" if scored[pair.id] else "train" if outcome.accuracies_before else None,
            "accuracy": before[pair.id],
            **scored[pair.id],
        }
        for pair in task.pairs
    ]


def summarise(task: Task, test: Sequence[Row], outcome: PetOutcome, predicted: Sequence[Prediction]) -> Json:
    """`accuracy` and `macro_f1` are those of `final`, which names the run's product among the `systems`.

    `tasks` has an evaluation's figures for what was `predicted`.
    """
    systems: Json = {}
    patterns, generations, final = [], [], "supervised"
    if outcome.untrained:
        systems |= _comparisons("untrained", *_score_generation(task, test, outcome.untrained))
    if outcome.baselines:
        systems["supervised"] = score(test, outcome.baselines)
    for generation in outcome.generations:
        each, mean, ensemble = _score_generation(task, test, generation)
        sizes = {"generation": generation.number, "examples": generation.examples, "models": len(generation.members)}
        generations.append(sizes | {"mean": mean, "ensemble": ensemble})
        if generation is outcome.generations[-1]:
            kind = "pattern" if generation.trained else "untrained"
            systems |= _comparisons(kind, each, mean, ensemble)
            if embedders := [member.test_NC for member in generation.members if member.pair is None]:
                systems["embedder"] = score([test[i] for i in generation.test_indices], embedders)
            patterns, final = _pattern_entries(task, outcome, each), f"{kind}_ensemble"
    if outcome.classifiers:
        systems["classifier"], final = score(test, outcome.classifiers), "classifier"
    gain = None
    if systems[final] and outcome.baselines and final != "supervised":
        gold_N, _, ours_NM = _labelled(test, outcome.classifiers or [outcome.generations[-1].test_NC])
        theirs_NM = _labelled(test, outcome.baselines)[2]
        gain = paired_difference(ours_NM == gold_N[:, None], theirs_NM == gold_N[:, None])._asdict()
    return {
        **figures(classified_samples(predicted, task.name)),
        "task": task.name,
        "labels": list(task.label_names),
        "final": final,
        "accuracy": systems[final].get("accuracy"),
        "macro_f1": systems[final].get("macro_f1"),
        "gain_over_supervised": gain,
        "patterns": patterns,
        "embedder_weight": sum(
            one.weight for last in outcome.generations[-1:] for one in last.members if one.pair is None
        ),
        "systems": {name: system for name, system in systems.items() if system},
        "generations": generations,
    }
