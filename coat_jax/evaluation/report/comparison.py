"""Evaluations of the same prompts, and the statistics across them."""

import collections
import dataclasses
import functools
import itertools
import logging
import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from coat_jax.errors import CoatError, did_you_mean
from coat_jax.evaluation import metrics, results, statistics
from coat_jax.evaluation.catalogue import SYNTHETIC_CONCEPTS, groups
from coat_jax.evaluation.folder import SAMPLES, EvaluationFolder
from coat_jax.evaluation.prompts import BEYOND_POSITIONS, Protocol
from coat_jax.evaluation.results import Sample
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.task import CONCEPTS, NATURAL_INSTRUCTIONS, OWN, RANDOM, SUPER_GLUE
from coat_jax.inference.choice import Choice
from coat_jax.storage.formats import changed_settings

logger = logging.getLogger(__name__)

_KEY = ("task", "condition", "template", "id")
_FIELDS = {*_KEY, "prompt", "references", "metrics", "family", "labels", "prediction", "score"}
_Key = tuple[str, ...]


def _whole(samples: Sequence[Sample], folder: str) -> Sequence[Sample]:
    for number, sample in enumerate(samples, 1):
        if lacking := _FIELDS - sample.keys():
            raise CoatError(f"{folder}/{SAMPLES}, line {number}: there is no {min(lacking)!r}.")
    return samples


def _by_key(samples: Sequence[Sample]) -> dict[_Key, Sample]:
    return {tuple(sample[field] for field in _KEY): sample for sample in samples}


def _differing_settings(a: Mapping[str, Any], b: Mapping[str, Any]) -> str:
    if "labels" in a or "labels" in b:
        return " A classifier compares with an evaluation of the same test file."
    defaults = dataclasses.asdict(Protocol())
    names = list(changed_settings(a["protocol"], defaults | b["protocol"], defaults))
    if {"choice", "for_labels"} & {*names}:
        names = [name for name in names if name not in ("choice", "for_labels")]
        usual = dataclasses.asdict(Choice())
        first, second = (one["protocol"].get("choice") or usual for one in (a, b))
        names += [name for name in changed_settings(first, second, usual) if name not in names]
    changed = [f"--{name.replace('_', '-')}" for name in names]
    if not changed and any(BEYOND_POSITIONS in counts for one in (a, b) for counts in one.get("left_out", {}).values()):
        return " One model has too few positions for some. Evaluate both with a lower --max-prompt-chars or --k."
    return f" They were run with another {' and '.join(changed)}." if changed else ""


def _rescored(sample: Sample, scoring: Sample) -> Sample:
    taken = {field: scoring[field] for field in ("metrics", "group", "group_size") if field in scoring}
    return results.answered({**sample, **taken}, sample["prediction"])


def _under_one_metric(
    folders: Sequence[str], summaries: Sequence[Mapping[str, Any]], samples: Sequence[Sequence[Sample]]
) -> list[list[Sample]]:
    """Each evaluation's answers to the same prompts, under today's form of the longest list of metrics among them."""
    scorings = [max(answers, key=lambda one: len(one["metrics"])) for answers in zip(*samples, strict=True)]
    if unknown := {name for one in scorings for name in one["metrics"]} - results.METRIC_NAMES:
        raise CoatError(f"An evaluation has the metric {min(unknown)!r}, which is unknown here. Upgrade coat_jax.")
    aligned = []
    for folder, summary, stored in zip(folders, summaries, samples, strict=True):
        is_current = summary.get("metrics_version", 1) == metrics.VERSION
        now = [
            one if is_current and one["metrics"] == scoring["metrics"] else _rescored(one, scoring)
            for one, scoring in zip(stored, scorings, strict=True)
        ]
        if changed := sum(old["score"] != new["score"] for old, new in zip(stored, now, strict=True)):
            message = "%s was scored by other metrics, so its answers are scored again here. %d of %d scores change."
            logger.warning(message, folder, changed, len(now))
        aligned.append(now)
    return aligned


def _in_the_evaluations_task(all_samples: Sequence[Sequence[Sample]]) -> list[list[Sample]]:
    """A classifier's rows belong to the evaluated task that has their ids, whatever it called them itself."""
    asked = [one for samples in all_samples for one in samples if not one.get("classified")] or all_samples[0]
    ids = {task: {one["id"] for one in rows} for task, rows in results.grouped(asked, "task").items()}

    def renamed(samples: Sequence[Sample]) -> list[Sample]:
        own = {one["id"] for one in samples}
        task = max(ids, key=lambda name: (len(ids[name] & own), -len(ids[name])))
        return [{**one, "task": task} if one.get("classified") else one for one in samples]

    return list(map(renamed, all_samples))


def _ask_alike(a: Sample, b: Sample) -> bool:
    """A classifier's prompt is its row's texts alone, which the other one must hold."""
    if a["references"] != b["references"]:
        return False
    if not (a.get("classified") or b.get("classified")):
        return bool(a["prompt"] == b["prompt"])
    shorter, longer = sorted((a["prompt"], b["prompt"]), key=len)
    return all(text.strip() in longer for text in shorter.split("\t"))


def _shared_keys(
    folders: Sequence[str], summaries: Sequence[Mapping[str, Any]], keyed: Sequence[Mapping[_Key, Sample]], common: bool
) -> list[_Key]:
    shared = [key for key in keyed[0] if all(key in other for other in keyed)]
    for number, (folder, summary, other) in enumerate(zip(folders, summaries, keyed, strict=True)):
        refusal = f"{folders[0]} and {folder} can't be compared: their prompts differ."
        refusal += _differing_settings(summaries[0], summary)
        for key in shared:
            if not all(_ask_alike(one[key], other[key]) for one in keyed[:number]):
                raise CoatError(f"{refusal} The first is that of id {key[3]} in {key[0]}.")
        if not common and (odd := keyed[0].keys() ^ other.keys()):
            mend = " Add --common to compare the samples that both have." if shared else ""
            raise CoatError(f"{refusal} {len(odd)} are in only one of them, such as in {min(odd)[0]}.{mend}")
    if not shared:
        raise CoatError(f"The prompts of {', '.join(folders)} differ: none is in all of them.")
    return shared


class Comparison:
    """`samples` holds each model's answers to the same prompts, in one order.

    `bootstrap` is "paired", or "paper" for the paper's statistics: there a difference is that of the best templates,
    and counts when the two `paper_interval`s don't overlap. `reference` names the models to compare the others with.
    """

    def __init__(
        self,
        folders: Sequence[str | os.PathLike[str]] | str | os.PathLike[str],
        *,
        common: bool = False,
        bootstrap: str = "paired",
        reference: Sequence[str] = (),
        seed: int | None = None,
    ) -> None:
        folders = [folders] if isinstance(folders, str | os.PathLike) else folders
        reference = [reference] if isinstance(reference, str) else reference
        paths = [os.path.normpath(folder) for folder in folders]
        if not paths:
            raise CoatError("There is no evaluation to compare.")
        if len(set(map(os.path.realpath, paths))) < len(paths):
            raise CoatError("An evaluation is named twice.")
        summaries, samples = zip(*(EvaluationFolder(path).read() for path in paths), strict=True)
        keyed = list(map(_by_key, _in_the_evaluations_task(list(map(_whole, samples, paths)))))
        shared = _shared_keys(paths, summaries, keyed, common)
        aligned = _under_one_metric(paths, summaries, [[one[key] for key in shared] for one in keyed])
        given = [summary["name"] for summary in summaries]
        self.models = [n if given.count(n) == 1 else f"{n} ({path})" for n, path in zip(given, paths, strict=True)]
        self.summaries = dict(zip(self.models, summaries, strict=True))
        self.samples = dict(zip(self.models, aligned, strict=True))
        self.bootstrap, self.seed = bootstrap, summaries[0]["protocol"]["seed"] if seed is None else seed
        self.families = {sample["task"]: sample["family"] for sample in self.samples[self.models[0]]}
        for name in reference:
            if name not in self.models:
                raise CoatError(f"No model is called {name}.{did_you_mean(name, self.models)}")
        pairs = itertools.combinations(sorted(self.models, key=lambda model: model not in reference), 2)
        self.pairs = [(a, b) for a, b in pairs if not reference or a in reference]
        self._cells = collections.defaultdict(list)
        for model, rows in self.samples.items():
            for row in rows:
                self._cells[model, row["task"], row["condition"]].append(row)
        self.difference = functools.cache(self._difference)

    def tasks(self, family: str) -> list[str]:
        return [task for task, its_family in self.families.items() if its_family == family]

    def conditions(self, task: str) -> list[str]:
        return [condition for model, name, condition in self._cells if (model, name) == (self.models[0], task)]

    def rows(self, model: str, task: str, condition: str = RANDOM, template: str | None = None) -> list[Sample]:
        return [row for row in self._cells[model, task, condition] if template in (None, row["template"])]

    def scores(self, model: str, task: str, condition: str = RANDOM, template: str | None = None) -> np.ndarray:
        return results.score_matrix(self.rows(model, task, condition, template))

    def templates(self, task: str) -> list[str]:
        return list(results.grouped(self.rows(self.models[0], task), "template"))

    def best_template(self, model: str, task: str) -> str:
        return max(self.templates(task), key=lambda template: self.scores(model, task, RANDOM, template).mean())

    def score(self, model: str, task: str, condition: str = RANDOM, template: str | None = None) -> Interval:
        """A template's score, or the mean over templates."""
        interval = statistics.paper_interval if self.bootstrap == "paper" else statistics.mean_interval
        return interval(self.scores(model, task, condition, template), seed=self.seed)

    def change(self, model: str, tasks: Sequence[str], condition: str) -> Interval | None:
        """The relative change from the plain condition, over some tasks. None without tasks or from a score of 0."""
        pairs = [(self.scores(model, task, condition), self.scores(model, task)) for task in tasks]
        return statistics.relative_change(pairs, seed=self.seed) if pairs else None

    def _difference(self, a: str, b: str, task: str) -> Interval:
        if self.bootstrap != "paper":
            return statistics.paired_difference(self.scores(a, task), self.scores(b, task), seed=self.seed)
        first, second = (self.score(model, task, RANDOM, self.best_template(model, task)) for model in (a, b))
        return Interval(first.value - second.value, first.low - second.high, first.high - second.low)

    def wins(self, a: str, b: str, tasks: Sequence[str]) -> tuple[int, int, int]:
        """The numbers of tasks on which `a` is significantly better, similar and worse."""
        signs = [self.difference(a, b, task).sign for task in tasks]
        return signs.count(1), signs.count(0), signs.count(-1)

    def concept_groups(self) -> dict[str, list[str]]:
        tasks = self.tasks(CONCEPTS)
        return {
            "Unseen reasoning chains": [task for task in tasks if task in SYNTHETIC_CONCEPTS],
            "Natural concepts": [task for task in tasks if task not in SYNTHETIC_CONCEPTS],
        }

    def win_groups(self) -> dict[str, list[str]]:
        """The evaluated tasks of each group that wins are counted over; a group may be empty."""
        instructed = self.tasks(NATURAL_INSTRUCTIONS)
        titles = {"reasoning": "reasoning", "unseen_labels": "unseen labels", "english": "English"}
        titles |= {"non_english": "non-English"}
        return {
            "NI, all": instructed,
            **{f"NI, {title}": [t for t in instructed if t in groups()[f"ni_{key}"]] for key, title in titles.items()},
            "SuperGLUE": self.tasks(SUPER_GLUE),
            "Your tasks": self.tasks(OWN),
        }
