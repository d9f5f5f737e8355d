"""A study's findings as tables, plots and a page."""

import io
from collections.abc import Collection
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coat_jax.evaluation.report import page, plots
from coat_jax.evaluation.report.tables import Cell, Table
from coat_jax.evaluation.results import chance
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.task import CONCEPT, FLIPPED, NEW_LABELS, NONSENSE, RANDOM
from coat_jax.storage.files import write_whole
from coat_jax.storage.formats import Format
from coat_jax.study.findings import ALL_NI_TASKS, ALL_SETS, GAIN, Estimate, Findings, main_measure

RESULTS, REPORT, PLOT = "results.json", "report.html", "concepts.png"
LABELS_PLOT, TASKS_PLOT = "labels.png", "tasks.png"
_TITLES = {CONCEPT: "Concept-sharing", RANDOM: "Random", GAIN: "Gain"}
_OF_LABELS = {RANDOM: "Real labels", NONSENSE: "Made-up", FLIPPED: "Flipped"}
_FAILED = "The control failed: this study is uninformative. "


def _cell(interval: Interval | None, sign: str = "", *, significant: bool = False) -> Cell:
    if interval is None:
        return Cell("-")
    value, low, high = numbers = tuple(100 * number for number in interval)
    return Cell(f"{value:{sign}.1f} [{low:{sign}.1f}, {high:{sign}.1f}]", numbers, significant=significant)


def tables(findings: Findings) -> list[Table]:
    arms: list[list[Cell]] = []
    of_labels: list[list[Cell]] = []
    differences = []
    for task, by_arm in findings.scores.items():
        titles, rows = (_OF_LABELS, of_labels) if NONSENSE in next(iter(by_arm.values())) else (_TITLES, arms)
        for arm, measures in by_arm.items():
            cells = [_cell(measures[m].over_samples if m in measures else None, "+" * (m == GAIN)) for m in titles]
            seeds = ", ".join(f"{100 * value:.1f}" for value in (measures.get(GAIN) or main_measure(measures)).by_seed)
            rows.append([Cell(task), Cell(arm), *cells, Cell(seeds)])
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
            f"{failed}Means over seeds, with 95% intervals over samples. By seed is the gain, or else the score. "
            "Random demonstrations are any rows of the sample's own task.",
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
    """A bar for each of A arms, with its interval and a dot for each seed."""
    places = [place + shift for place in range(len(estimates))]
    values_A, lows_A, highs_A = 100 * np.transpose([one.over_samples for one in estimates])
    errors = [values_A - lows_A, highs_A - values_A]
    panel.bar(places, values_A, width, yerr=errors, color=colour, label=label, capsize=3, ecolor="#555")
    for place, one in zip(places, estimates, strict=True):
        panel.plot([place + width / 4] * len(one.by_seed), [100 * value for value in one.by_seed], "k.", markersize=4)


def _by_arm(figure: Figure, findings: Findings, arms: Collection[str]) -> Figure:
    """Gives every panel the arms' names, and the figure its caption."""
    for panel in figure.axes:
        panel.set_xticks(range(len(arms)), list(arms))
        panel.spines[["top", "right"]].set_visible(False)
    failed = _FAILED * findings.is_uninformative
    figure.supxlabel(f"{failed}Lines are 95% intervals over samples, and dots are seeds.", fontsize=9)
    return figure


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
    return _by_arm(figure, findings, arms)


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
    panel.legend(ncols=4, frameon=False, loc="upper center")
    return _by_arm(figure, findings, arms)


def _tasks_figure(findings: Findings) -> Figure | None:
    if not (arms := findings.scores.get(ALL_NI_TASKS)):
        return None
    figure = Figure(figsize=(9, 3.6), layout="constrained")
    panel = figure.add_subplot(ylabel="score over all tasks, %")
    _bars(panel, [one[RANDOM] for one in arms.values()], 0, 0.6, "#4c8fbd", "")
    return _by_arm(figure, findings, arms)


def write(findings: Findings, out: Path) -> None:
    drawn = []
    with plots.style():
        for file, title, figure in (
            (PLOT, "Concept-sharing and random demonstrations, by arm", _figure(findings)),
            (LABELS_PLOT, "Real, made-up and flipped labels, by arm", _labels_figure(findings)),
            (TASKS_PLOT, "Scores on Natural-Instructions, by arm", _tasks_figure(findings)),
        ):
            if figure:
                drawn.append(plots.as_plot(title, figure))
                figure.savefig(image := io.BytesIO(), format="png", dpi=110, metadata={"Software": None})
                write_whole(out / file, image.getvalue())
    page.write_report(
        findings.comparison,
        out / REPORT,
        notice=" ".join([findings.notice, *findings.verdicts()]),
        first_tables=tables(findings),
        first_plots=drawn,
    )
    Format().write(out / RESULTS, findings.as_json())
