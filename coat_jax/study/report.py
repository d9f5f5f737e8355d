"""What a study shows: each arm's scores over its seeds, as findings, as tables and as a plot."""

import dataclasses
import io
import itertools
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from scipy import stats

from coat_jax.evaluation.report import page, plots
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.tables import Cell, Table
from coat_jax.evaluation.results import chance
from coat_jax.evaluation.statistics import Interval, mean_interval
from coat_jax.evaluation.task import CONCEPT, FLIPPED, NEW_LABELS, NONSENSE, RANDOM
from coat_jax.storage.files import write_whole
from coat_jax.storage.formats import Format

GAIN = "gain"
# The samples of all tasks of new labels, as one task.
ALL_SETS = "all sets"
RESULTS, REPORT, PLOT = "results.json", "report.html", "concepts.png"
LABELS_PLOT = "labels.png"
_TITLES = {CONCEPT: "Concept-sharing", RANDOM: "Random", GAIN: "Gain"}
_OF_LABELS = {RANDOM: "Real labels", NONSENSE: "Made-up", FLIPPED: "Flipped"}
_FAILED = "The control failed: this study is uninformative. "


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


def _cell(interval: Interval | None, sign: str = "", *, significant: bool = False) -> Cell:
    if interval is None:
        return Cell("-")
    value, low, high = numbers = tuple(100 * number for number in interval)
    return Cell(f"{value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]", numbers, significant=significant)


def tables(findings: Findings) -> list[Table]:
    arms, of_labels, differences = [], [], []
    for task, by_arm in findings.scores.items():
        titles = _OF_LABELS if NONSENSE in next(iter(by_arm.values())) else _TITLES
        for arm, measures in by_arm.items():
            if titles is _OF_LABELS:
                seeds = ", ".join(f"{100 * value:.1f}" for value in measures[NONSENSE].by_seed)
                of_labels.append(
                    [Cell(task), Cell(arm), *(_cell(measures[m].over_samples) for m in titles), Cell(seeds)]
                )
                continue
            cells = [_cell(measures[m].over_samples if m in measures else None, "+" * (m == GAIN)) for m in _TITLES]
            seeds = ", ".join(f"{100 * value:.1f}" for value in measures.get(GAIN, measures[RANDOM]).by_seed)
            arms.append([Cell(task), Cell(arm), *cells, Cell(seeds)])
        for (a, b), measures in findings.differences[task].items():
            for name, one in measures.items():
                cells = [_cell(each, "+", significant=one.is_clear) for each in (one.over_samples, one.over_seeds)]
                verdict = Cell("yes" if one.is_clear else "no")
                differences.append([Cell(task), Cell(f"{a} - {b}"), Cell(titles[name]), *cells, verdict])
    # A table's CSV keeps only its name, and its LaTeX only its title and note.
    prefix, failed = ("uninformative_", _FAILED) if findings.is_uninformative else ("", "")
    every = [
        Table(
            f"{prefix}label_arms",
            "Arms, by their labels at test time",
            f"{failed}Means over seeds, with 95% intervals over samples. By seed is the score under made-up labels.",
            ["Task", "Arm", *_OF_LABELS.values(), "By seed"],
            of_labels,
        ),
        Table(
            f"{prefix}arms",
            "Arms, by their demonstrations at test time",
            f"{failed}Means over seeds, with 95% intervals over samples. By seed is the gain, or else the score.",
            ["Task", "Arm", *_TITLES.values(), "By seed"],
            arms,
        ),
        Table(
            f"{prefix}arm_differences",
            "Differences between arms",
            f"{failed}Paired by sample and by seed. A difference is clear when both 95% intervals exclude 0.",
            ["Task", "Arms", "Measure", "Over samples", "Over seeds", "Clear"],
            differences,
            keys=3,
        ),
    ]
    return [table for table in every if table.rows]


def _bars(panel: Axes, estimates: list[Estimate], shift: float, width: float, colour: str, label: str) -> None:
    places = [place + shift for place in range(len(estimates))]
    values, lows, highs = zip(*([100 * number for number in one.over_samples] for one in estimates), strict=True)
    errors = [[value - low for value, low in zip(values, lows, strict=True)]]
    errors += [[high - value for value, high in zip(values, highs, strict=True)]]
    panel.bar(places, values, width, yerr=errors, color=colour, label=label, capsize=3, ecolor="#555")
    for place, one in zip(places, estimates, strict=True):
        panel.plot([place + width / 4] * len(one.by_seed), [100 * value for value in one.by_seed], "k.", markersize=4)


def _figure(findings: Findings) -> Figure | None:
    tasks = {task: arms for task, arms in findings.scores.items() if GAIN in next(iter(arms.values()))}
    if not tasks:
        return None
    figure = Figure(figsize=(9, 0.4 + 3 * len(tasks)), layout="constrained")
    for (scores, gains), (task, arms) in zip(figure.subplots(len(tasks), 2, squeeze=False), tasks.items(), strict=True):
        for measure, shift, colour in ((CONCEPT, -0.2, "#4c8fbd"), (RANDOM, 0.2, "#b9bec7")):
            _bars(scores, [one[measure] for one in arms.values()], shift, 0.4, colour, _TITLES[measure])
        _bars(gains, [one[GAIN] for one in arms.values()], 0, 0.6, "#5aa486", "")
        scores.set(title=task, ylabel="exact match, %")
        gains.set(title="Gain from concept-sharing demonstrations", ylabel="points")
        scores.margins(y=0.25)
        scores.legend(ncols=2, frameon=False, loc="upper center")
        for panel in (scores, gains):
            panel.set_xticks(range(len(arms)), list(arms))
            panel.spines[["top", "right"]].set_visible(False)
    failed = _FAILED * findings.is_uninformative
    figure.supxlabel(f"{failed}Lines are 95% intervals over samples, and dots are seeds.", fontsize=9)
    return figure


def _labels_figure(findings: Findings) -> Figure | None:
    if not (arms := findings.scores.get(ALL_SETS)):
        return None
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panel = figure.subplots()
    for measure, shift, colour in ((RANDOM, -0.27, "#b9bec7"), (NONSENSE, 0, "#4c8fbd"), (FLIPPED, 0.27, "#5aa486")):
        _bars(panel, [one[measure] for one in arms.values()], shift, 0.27, colour, _OF_LABELS[measure])
    of = findings.comparison
    rows = [row for task in of.tasks(NEW_LABELS) for row in of.rows(of.models[0], task)]
    panel.axhline(100 * chance(rows), color="#555", linestyle=":", label="Chance")
    panel.set(ylabel="accuracy over all sets, %", ylim=(0, 100))
    panel.set_xticks(range(len(arms)), list(arms))
    panel.spines[["top", "right"]].set_visible(False)
    panel.legend(ncols=4, frameon=False, loc="upper center")
    figure.supxlabel("Lines are 95% intervals over samples, and dots are seeds.", fontsize=9)
    return figure


def write(findings: Findings, out: Path) -> None:
    drawn = []
    with plots.style():
        for file, title, figure in (
            (PLOT, "Concept-sharing and random demonstrations, by arm", _figure(findings)),
            (LABELS_PLOT, "Real, made-up and flipped labels, by arm", _labels_figure(findings)),
        ):
            if figure:
                drawn.append(plots.as_plot(title, figure))
                figure.savefig(image := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
                write_whole(out / file, image.getvalue())
    page.write_report(
        findings.comparison, out / REPORT, notice=findings.notice, first_tables=tables(findings), first_plots=drawn
    )
    Format().write(out / RESULTS, findings.as_json())
