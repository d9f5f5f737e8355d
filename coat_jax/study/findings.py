"""What a study shows: each arm's scores over its seeds, and the differences between arms."""

import dataclasses
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from scipy import stats

from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.statistics import Interval, mean_interval
from coat_jax.evaluation.task import CONCEPT, FLIPPED, NEW_LABELS, NONSENSE, RANDOM

GAIN = "gain"
# The samples of all tasks of new labels, as one task.
ALL_SETS = "all sets"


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


class Findings:
    """`arms` names each arm's evaluations, in one order of seeds. The `shared` model is shown, but not contrasted.

    A measure is a task's score with `random` or `concept` demonstrations, or the `gain` from one to the other, or
    its score under `nonsense` or `flipped` labels.
    """

    def __init__(
        self,
        folder_of: Callable[[str], Path],
        arms: Mapping[str, Sequence[str]],
        control: Control | None,
        shared: str | None = None,
        contrasts: Sequence[tuple[str, str]] = (),
    ) -> None:
        self.control, self._models = control, ({shared: [shared]} if shared else {}) | dict(arms)
        folders = [folder_of(name) for names in self._models.values() for name in names]
        self.comparison = Comparison(folders, reference=list(arms.values())[-1])
        by_task = {
            task: {arm: self._measures(task, names) for arm, names in self._models.items()}
            for task in self.comparison.families
        }
        if len(of_labels := [by_task[task] for task in self.comparison.tasks(NEW_LABELS)]) > 1:
            by_task[ALL_SETS] = {
                arm: {name: np.concatenate([one[arm][name] for one in of_labels]) for name in measures}
                for arm, measures in of_labels[0].items()
            }
        pairs = contrasts or [(a, b) for b, a in itertools.combinations(arms, 2)]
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

    @property
    def is_uninformative(self) -> bool:
        return bool(self.control and not self.control.holds)

    @property
    def notice(self) -> str:
        if ALL_SETS in self.scores and not self.control:
            return "Only the demonstrations tell what a made-up or flipped label means, so those need no control."
        return self.control.describe() if self.control else "No control was run to show that demonstrations matter."

    def as_json(self) -> dict[str, Any]:
        def plain(measures: Mapping[str, Estimate]) -> dict[str, Any]:
            return {name: estimate.as_json() for name, estimate in measures.items()}

        return {
            "control": self.control and {"holds": self.control.holds, **dataclasses.asdict(self.control)},
            "models": self._models,
            "scores": {task: {arm: plain(one) for arm, one in arms.items()} for task, arms in self.scores.items()},
            "differences": {
                task: {f"{a} - {b}": plain(one) for (a, b), one in pairs.items()}
                for task, pairs in self.differences.items()
            },
        }
