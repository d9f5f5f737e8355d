"""A comparison's tables, before they are given a format. Figures are in points or per cent."""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any

from coat_jax.evaluation import official, results
from coat_jax.evaluation.prompts import REASONS
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.results import chance, class_figures
from coat_jax.evaluation.shortfalls import SHORTFALLS
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.suites import super_glue
from coat_jax.evaluation.suites.super_glue import DATASETS
from coat_jax.evaluation.task import (
    CONCEPT,
    CONCEPTS,
    FLIPPED,
    LABEL_METRICS,
    LABELS,
    NATURAL_INSTRUCTIONS,
    NEW_LABELS,
    NONSENSE,
    OWN,
    RANDOM,
    SUPER_GLUE,
)

# A wider matrix doesn't fit a page. `results.json` has it.
_MOST_COLUMNS = 12
_MISTAKES_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Cell:
    """`numbers` are a value, and its bounds if it has any. `behind` is the task, condition and template of a score."""

    text: str
    numbers: tuple[float, ...] = ()
    behind: tuple[str, str, str | None] | None = None
    significant: bool = False


@dataclasses.dataclass(frozen=True)
class Table:
    """The first `keys` columns name a row. A `detail` table is left out of the terminal."""

    name: str
    title: str
    note: str
    header: Sequence[str]
    rows: Sequence[Sequence[Cell]]
    keys: int = 2
    detail: bool = False


def _points(numbers: Sequence[float]) -> tuple[float, ...]:
    return tuple(100 * number for number in numbers)


def count_cell(number: int) -> Cell:
    return Cell(str(number), (number,))


def share_cell(share: float | None) -> Cell:
    return Cell("-") if share is None else Cell(f"{100 * share:.1f}", _points([share]))


def signed_cell(interval: Interval | None, unit: str = "") -> Cell:
    if interval is None:
        return Cell("undefined")
    value, low, high = numbers = _points(interval)
    return Cell(f"{value:+.1f}{unit} [{low:+.0f}, {high:+.0f}]", numbers, significant=bool(interval.sign))


def interval_cell(interval: Interval) -> Cell:
    value, low, high = numbers = _points(interval)
    return Cell(f"{value:.1f} [{low:.0f}, {high:.0f}]", numbers)


def score_cell(of: Comparison, model: str, task: str, condition: str = RANDOM, template: str | None = None) -> Cell:
    value, low, high = numbers = _points(of.score(model, task, condition, template))
    text = f"{value:.1f}±{high - value:.1f}" if of.bootstrap == "paper" else f"{value:.1f} [{low:.0f}, {high:.0f}]"
    return Cell(text, numbers, (task, condition, template))


def heads(of: Comparison, tasks: Sequence[str]) -> Iterator[tuple[str, str, list[Cell]]]:
    """Each task with each model, and the cells that open their row."""
    for task in tasks:
        for model in of.models:
            yield model, task, [Cell(task), Cell(model), count_cell(len(results.grouped(of.rows(model, task), "id")))]


def _new_labels(of: Comparison) -> Table:
    rows = [
        [
            *head,
            *(score_cell(of, model, task, condition) for condition in (RANDOM, NONSENSE, FLIPPED)),
            share_cell(chance(of.rows(model, task))),
        ]
        for model, task, head in heads(of, of.tasks(NEW_LABELS))
    ]
    note = (
        "The same rows under three kinds of labels. Only the demonstrations tell what a made-up or flipped one means."
    )
    header = ["Task", "Model", "Samples", "Real labels", "Made-up", "Flipped", "Chance"]
    return Table(NEW_LABELS, "Learning new labels, accuracy", note, header, rows)


def _confusion(task: str, model: str, labels: list[str], counts: list[list[int]]) -> Table:
    keys = [Cell(task), Cell(model)]
    if len(labels) <= _MOST_COLUMNS:
        columns = [*labels, "(no label)"] if any(row[-1] for row in counts) else labels
        rows = [
            [*keys, Cell(label), *map(count_cell, row[: len(columns)])]
            for label, row in zip(labels, counts, strict=True)
        ]
        note = "A row is a true label, and a column an answer."
        return Table("confusion", "Confusion matrix", note, ["Task", "Model", "True label", *columns], rows, keys=3)
    mistakes = [
        (count, f"{true} -> {answer}")
        for true, row in zip(labels, counts, strict=True)
        for answer, count in zip([*labels, "(no label)"], row, strict=True)
        if count and answer != true
    ]
    commonest = sorted(mistakes, key=lambda one: -one[0])[:_MISTAKES_SHOWN]
    rows = [[*keys, Cell(pair), count_cell(count)] for count, pair in commonest]
    note = "The whole confusion matrix is in the evaluation's results.json."
    return Table("mistakes", "The commonest mistakes", note, ["Task", "Model", "True -> answer", "Count"], rows, keys=3)


def class_tables(of: Comparison) -> Iterator[Table]:
    rows, confusions, confidences, coverages = [], [], [], []
    for model, task, head in heads(of, of.tasks(OWN)):
        figures: dict[str, Any] = class_figures(of.rows(model, task)) or {}
        if "confusion" in figures:
            shares = [share_cell(figures[name]) for name in ("macro_f1", "chance", "majority")]
            rows.append([*head, score_cell(of, model, task), *shares])
            confusions.append(_confusion(task, model, **figures["confusion"]))
        if "coverage" in figures:
            shares = [share_cell(figures[name]) for name in ("mean_confidence", "calibration_error")]
            confidences.append([*head[:2], score_cell(of, model, task), *shares])
            coverages += [[*head[:2], *map(share_cell, point.values())] for point in figures["coverage"]]
    note = "Chance is a guess among the labels. Majority is always answering the commonest label of these samples."
    header = ["Task", "Model", "Samples", "Accuracy", "Macro-F1", "Chance", "Majority"]
    yield Table("classes", "Classification", note, header, rows)
    note = "The calibration error is the mean gap between confidence and accuracy. On few samples it runs high."
    header = ["Task", "Model", "Accuracy", "Mean confidence", "Calibration error"]
    yield Table("confidence", "Confidence", note, header, confidences)
    header = ["Task", "Model", "% answered", "Least confidence", "Accuracy"]
    yield Table("coverage", "Answering only the surest", "", header, coverages, keys=3)
    yield from confusions
    yield _new_labels(of)


def _outside(of: Comparison, model: str, task: str, condition: str = RANDOM, template: str | None = None) -> Cell:
    return share_cell(results.outside_labels(of.rows(model, task, condition, template)))


def _super_glue(of: Comparison) -> Iterator[Table]:
    summary, every = [], []
    for model, task, head in heads(of, of.tasks(SUPER_GLUE)):
        best, templates = of.best_template(model, task), of.templates(task)
        scores = [score_cell(of, model, task, RANDOM, best), score_cell(of, model, task)]
        summary.append([*head, *scores, count_cell(len(templates)), _outside(of, model, task)])
        for name in templates:
            cells = [score_cell(of, model, task, RANDOM, name), _outside(of, model, task, RANDOM, name)]
            every.append([*head[:2], Cell(name), count_cell(len(of.rows(model, task, RANDOM, name))), *cells])
    yield Table(
        "super_glue",
        "SuperGLUE, ROUGE-L",
        "The best template is chosen on the samples that it is scored on, which flatters a model. The mean doesn't.",
        ["Task", "Model", "Samples", "Best template", "Mean over templates", "Templates", "% no label"],
        summary,
    )
    header = ["Task", "Model", "Template", "Samples", "ROUGE-L", "% no label"]
    yield Table("templates", "SuperGLUE under every template", "", header, every, keys=3, detail=True)
    if summary:
        rows = [[Cell(model), *map(Cell, cells)] for model, cells in super_glue.published_scores().items()]
        header = ["Model", *(dataset.folder for dataset in DATASETS.values())]
        title = "Published SuperGLUE scores of other models"
        yield Table("paper", title, super_glue.PROTOCOL_NOTE, header, rows, 1, detail=True)


def _metrics(of: Comparison, task: str) -> list[str]:
    return list(of.rows(of.models[0], task)[0]["metrics"])


def _answers(of: Comparison, family: str, title: str) -> Table:
    rows = [
        [
            *head,
            score_cell(of, model, task),
            share_cell(results.metric_mean("token_f1", of.rows(model, task))),
            _outside(of, model, task),
        ]
        for model, task, head in heads(of, of.tasks(family))
        if _metrics(of, task) != list(LABEL_METRICS)
    ]
    scored_by = {_metrics(of, task)[0] for task in of.tasks(family)}
    # A study's short tasks of Natural-Instructions are scored by ROUGE-L.
    score = "ROUGE-L" if all(name.endswith("rouge_l") for name in scored_by) else "Exact match"
    note = "Exact match is the official script's, in which articles count." if "ni_exact_match" in scored_by else ""
    return Table(family, title, note, ["Task", "Model", "Samples", score, "Token F1", "% no label"], rows)


def _official(of: Comparison) -> Table:
    rows = [
        [Cell(task), Cell(model), Cell(name), share_cell(results.metric_mean(name, of.rows(model, task)))]
        for task in of.families
        for name in _metrics(of, task)
        if name in official.NAMES
        for model in of.models
    ]
    note = "Means over templates, with random demonstrations."
    if not all(row[-1].numbers for row in rows):
        note += " A dash is for a metric that needs every sample of its task, or GPT-2's tokenizer."
    return Table("official", "The benchmarks' own metrics", note, ["Task", "Model", "Metric", "Value"], rows, keys=3)


def _gave_way(of: Comparison) -> Table:
    rows = [
        [Cell(task), Cell(model), Cell(wording.get(reason, reason)), count_cell(count)]
        for task in of.families
        for model, summary in of.summaries.items()
        for part, wording in (("left_out", REASONS), ("shortfalls", SHORTFALLS))
        for reason, count in summary.get(part, {}).get(task, {}).items()
    ]
    note = "Counted over each whole evaluation."
    return Table("gave_way", "What was left out, cut or unwritable", note, ["Task", "Model", "What", "Count"], rows, 3)


def _concepts(of: Comparison) -> Table:
    tasks = [task for task in of.families if CONCEPT in of.conditions(task)]
    rows = [
        [
            *head,
            *(score_cell(of, model, task, c) for c in (RANDOM, CONCEPT)),
            signed_cell(of.change(model, [task], CONCEPT), "%"),
        ]
        for model, task, head in heads(of, tasks)
    ]
    header = ["Task", "Model", "Samples", "Random", "Concept-sharing", "Relative change"]
    note = "The same samples under two kinds of demonstration. The change is from the first score to the second."
    return Table(CONCEPTS, "Use of concepts, exact match", note, header, rows)


def _labels(of: Comparison) -> Table:
    rows = []
    for model, task, head in heads(of, of.tasks(LABELS)):
        rows.append([*head, score_cell(of, model, task)])
        for condition in (NONSENSE, FLIPPED):
            change = signed_cell(of.change(model, [task], condition), "%")
            rows[-1] += [score_cell(of, model, task, condition), change]
        rows[-1].append(_outside(of, model, task, NONSENSE))
    header = ["Task", "Model", "Samples", "Own labels", "Nonsense", "Nonsense, change", "Flipped", "Flipped, change"]
    note = "A model that learns the mapping from its demonstrations loses nothing."
    return Table(LABELS, "Reliance on label meaning, ROUGE-L", note, [*header, "% no nonsense label"], rows)


def _differences(of: Comparison) -> Iterator[Table]:
    rule = (
        "A task is won when the best templates' intervals don't overlap."
        if of.bootstrap == "paper"
        else "A task is won when the interval of the difference excludes 0. Between equal models about "
        "one task in twenty is won or lost by chance."
    )
    groups = {title: tasks for title, tasks in of.win_groups().items() if tasks}
    wins = [
        [Cell(title), Cell(a), Cell(b), *map(count_cell, of.wins(a, b, tasks))]
        for title, tasks in groups.items()
        for a, b in of.pairs
    ]
    yield Table("wins", "Wins over tasks", rule, ["Tasks", "Model", "Against", "Wins", "Ties", "Losses"], wins, keys=3)
    rows = [
        [Cell(task), Cell(a), Cell(b), signed_cell(of.difference(a, b, task))]
        for task in dict.fromkeys(task for tasks in groups.values() for task in tasks)
        for a, b in of.pairs
    ]
    header = ["Task", "Model", "Against", "Difference"]
    yield Table("differences", "Differences by task", "", header, rows, keys=3, detail=len(rows) > 10)


def tables(of: Comparison) -> list[Table]:
    """The tables that have rows."""
    every = [
        _answers(of, OWN, "Your tasks"),
        *class_tables(of),
        *_super_glue(of),
        _answers(of, NATURAL_INSTRUCTIONS, "Natural-Instructions"),
        _concepts(of),
        _labels(of),
        _official(of),
        *_differences(of),
        _gave_way(of),
    ]
    return [table for table in every if table.rows]


def legend(of: Comparison) -> str:
    brackets = "Brackets hold 95% bootstrap intervals, paired for changes and differences."
    paper_sign = " ± is the deviation of 200 means of 100 samples, as in the paper." if of.bootstrap == "paper" else ""
    return f"{brackets}{paper_sign} '% no label' counts answers outside a task's labels."
