"""What a study shows: each arm's scores over its seeds, the differences between arms, and a verdict on each."""

import dataclasses
import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, Self

import numpy as np
from scipy import stats

from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.statistics import Interval, mean_interval
from coat_jax.evaluation.task import CONCEPT, FLIPPED, NATURAL_INSTRUCTIONS, NEW_LABELS, NONSENSE, RANDOM
from coat_jax.study.design import SHARED, Design

GAIN = "gain"
# The samples of all tasks of a family, as one task.
ALL_SETS, ALL_NI_TASKS = "all sets", "all NI tasks"
_POOLS = {NEW_LABELS: ALL_SETS, NATURAL_INSTRUCTIONS: ALL_NI_TASKS}


@dataclasses.dataclass(frozen=True)
class Control:
    """The shared model on validation concepts. One that ignores its demonstrations can't tell strategies apart."""

    concept: float
    random: float
    gain: Interval
    points_needed: float

    @classmethod
    def of(cls, conditions: Mapping[str, Any], points_needed: float) -> Self:
        gain = Interval(**conditions[CONCEPT]["difference"])
        return cls(conditions[CONCEPT]["score"], conditions[RANDOM]["score"], gain, points_needed)

    @property
    def holds(self) -> bool:
        return 100 * self.gain.value >= self.points_needed

    def describe(self) -> str:
        value, low, high = (100 * number for number in self.gain)
        verdict = "The control holds" if self.holds else "The control fails, so the study is uninformative"
        return (
            f"{verdict}: on validation concepts the shared model scores {100 * self.concept:.1f} with concept-sharing "
            f"demonstrations and {100 * self.random:.1f} with random ones. That is {value:+.1f} points "
            f"[{low:+.1f}, {high:+.1f}], and {self.points_needed:g} are needed."
        )


@dataclasses.dataclass(frozen=True)
class Estimate:
    """A mean with two 95% intervals: had other samples been asked, and had other seeds been trained."""

    over_samples: Interval
    over_seeds: Interval | None
    by_seed: tuple[float, ...]

    @classmethod
    def of(cls, scores_NTS: np.ndarray, extremes: tuple[int, int]) -> Self:
        """Of N samples under T templates and S seeds. A score can't lie beyond the `extremes`."""
        means_S, over_seeds = np.nanmean(scores_NTS, axis=0).mean(axis=0), None
        if (count := len(means_S)) > 1:
            mean, half = float(means_S.mean()), float(stats.t.ppf(0.975, count - 1) * stats.sem(means_S))
            over_seeds = Interval(mean, mean - half, mean + half)
        least, span = extremes[0], extremes[1] - extremes[0]
        shares = mean_interval((scores_NTS.mean(axis=2) - least) / span)
        return cls(Interval(*(least + span * share for share in shares)), over_seeds, tuple(means_S.tolist()))

    @property
    def value(self) -> float:
        return self.over_samples.value

    @property
    def is_clear(self) -> bool:
        """Whether both intervals exclude 0. One seed can show nothing."""
        return bool(self.over_seeds and self.over_seeds.sign and self.over_samples.sign)

    def as_json(self) -> dict[str, Any]:
        bounds = {"over_samples": self.over_samples[1:], "over_seeds": self.over_seeds and self.over_seeds[1:]}
        return {"value": self.value, **bounds, "by_seed": self.by_seed}


def _extremes(measure: str) -> tuple[int, int]:
    return (-1, 1) if measure == GAIN else (0, 1)


def _differences(a: Mapping[str, np.ndarray], b: Mapping[str, np.ndarray]) -> dict[str, Estimate]:
    """An untrained model's one set of scores stands against each seed's."""
    spans = {name: _extremes(name)[1] - _extremes(name)[0] for name in a}
    return {name: Estimate.of(a[name] - b[name], (-span, span)) for name, span in spans.items()}


def main_measure(measures: Mapping[str, Estimate]) -> Estimate:
    """The one that says best how well a model learns from its demonstrations."""
    return next(measures[name] for name in (CONCEPT, NONSENSE, RANDOM) if name in measures)


def in_words(a: str, b: str, difference: Estimate) -> str:
    value, low, high = (100 * number for number in difference.over_samples)
    points = f"{value:+.1f} points [{low:+.1f}, {high:+.1f}]"
    if difference.is_clear:
        return f"{a} is {'better' if value > 0 else 'worse'} than {b}: {points}."
    if not difference.over_seeds:
        return f"one seed can't tell {a} from {b}: {points}."
    doubt = ", which may be the luck of these seeds" if difference.over_samples.sign else ""
    return f"there is no clear difference between {a} and {b}: {points}{doubt}."


class Findings:
    """`arms` names each arm's evaluations, in one order of seeds, and `seconds` has the training time of each.

    A shared model is shown, but not contrasted.
    A measure is a task's score with `random` or `concept` demonstrations, or the `gain` from one to the other, or
    its score under `nonsense` or `flipped` labels.
    """

    def __init__(
        self, design: Design, arms: Mapping[str, Sequence[str]], control: Control | None, seconds: Mapping[str, float]
    ) -> None:
        study = design.study
        self.control, self._control_arms = control, study.control
        self._models = ({SHARED: [SHARED]} if design.shared else {}) | dict(arms)
        self.seconds = {arm: float(np.mean([seconds[name] for name in arms[arm]])) for arm in study.arms}
        folders = [design.evaluation_folder(name) for names in self._models.values() for name in names]
        self.comparison = Comparison(folders, reference=list(arms.values())[-1])
        by_task = {
            task: {arm: self._measures(task, names) for arm, names in self._models.items()}
            for task in self.comparison.families
        }
        self.main_tasks = list(by_task)
        for family, pool in _POOLS.items():
            if len(tasks := self.comparison.tasks(family)) > 1:
                by_task[pool] = {
                    arm: {name: np.concatenate([by_task[task][arm][name] for task in tasks]) for name in measures}
                    for arm, measures in by_task[tasks[0]].items()
                }
                self.main_tasks = [pool, *(task for task in self.main_tasks if task not in tasks)]
        contrasts = study.contrasts or [(a, b) for b, a in itertools.combinations(arms, 2)]
        pairs = [*contrasts, *filter(None, [study.control])]
        self.scores = {
            task: {
                arm: {name: Estimate.of(scores_NTS, _extremes(name)) for name, scores_NTS in measures.items()}
                for arm, measures in of_NTS.items()
            }
            for task, of_NTS in by_task.items()
        }
        self.differences = {
            task: {(a, b): _differences(of_NTS[a], of_NTS[b]) for a, b in pairs} for task, of_NTS in by_task.items()
        }

    def _measures(self, task: str, models: Sequence[str]) -> dict[str, np.ndarray]:
        """Each measure for N samples under T templates and S seeds."""
        of = self.comparison
        measures = {
            condition: np.stack([of.scores(model, task, condition) for model in models], axis=2)
            for condition in (CONCEPT, RANDOM, NONSENSE, FLIPPED)
            if condition in of.conditions(task)
        }
        return measures | ({GAIN: measures[CONCEPT] - measures[RANDOM]} if CONCEPT in measures else {})

    def _arms_hold(self, pair: tuple[str, str]) -> bool:
        differences = [main_measure(self.differences[task][pair]) for task in self.main_tasks]
        return all(one.is_clear and one.value > 0 for one in differences)

    @property
    def is_uninformative(self) -> bool:
        arms_fail = self._control_arms and not self._arms_hold(self._control_arms)
        return bool(arms_fail or (self.control and not self.control.holds))

    @property
    def notice(self) -> str:
        notices = [self.control.describe()] if self.control else []
        if self._control_arms:
            a, b = self._control_arms
            notices.append(
                f"The control holds: {a} is clearly better than {b}."
                if self._arms_hold(self._control_arms)
                else f"The control fails, so the study is uninformative: {a} isn't clearly better than {b}."
            )
        if notices:
            return " ".join(notices)
        if ALL_SETS in self.scores:
            return "Only the demonstrations tell what a made-up or flipped label means, so those need no control."
        return "No control was run to show that demonstrations matter."

    def verdicts(self) -> Iterator[str]:
        for task in self.main_tasks:
            for (a, b), measures in self.differences[task].items():
                verdict = f"On {task}, {in_words(a, b, main_measure(measures))}"
                if {a, b} <= self.seconds.keys():
                    minutes_a, minutes_b = self.seconds[a] / 60, self.seconds[b] / 60
                    verdict += f" Training took {minutes_a:.1f} minutes with {a}, and {minutes_b:.1f} with {b}."
                yield verdict

    def as_json(self) -> dict[str, Any]:
        def plain(measures: Mapping[str, Estimate]) -> dict[str, Any]:
            return {name: estimate.as_json() for name, estimate in measures.items()}

        return {
            "control": self.control and {"holds": self.control.holds, **dataclasses.asdict(self.control)},
            "uninformative": self.is_uninformative,
            "verdicts": list(self.verdicts()),
            "models": self._models,
            "training_seconds": self.seconds,
            "scores": {task: {arm: plain(one) for arm, one in arms.items()} for task, arms in self.scores.items()},
            "differences": {
                task: {f"{a} - {b}": plain(one) for (a, b), one in pairs.items()}
                for task, pairs in self.differences.items()
            },
        }
