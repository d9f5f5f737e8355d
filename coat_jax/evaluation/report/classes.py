"""The tables of tasks whose answers are labels."""

from collections.abc import Iterator
from typing import Any

from coat_jax.evaluation.classes import chance, class_figures
from coat_jax.evaluation.report.cells import Cell, Table, count_cell, heads, score_cell, share_cell
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.task import FLIPPED, NEW_LABELS, NONSENSE, OWN, RANDOM

# A wider matrix doesn't fit a page. `results.json` has it.
_MOST_COLUMNS = 12
_MISTAKES_SHOWN = 10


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
    rows, confusions = [], []
    for model, task, head in heads(of, of.tasks(OWN)):
        figures: dict[str, Any] = class_figures(of.rows(model, task)) or {}
        if "confusion" in figures:
            shares = [share_cell(figures[name]) for name in ("macro_f1", "chance", "majority")]
            rows.append([*head, score_cell(of, model, task), *shares])
            confusions.append(_confusion(task, model, **figures["confusion"]))
    note = "Chance is a guess among the labels. Majority is always answering the commonest label of these samples."
    header = ["Task", "Model", "Samples", "Accuracy", "Macro-F1", "Chance", "Majority"]
    yield Table("classes", "Classification", note, header, rows)
    yield from confusions
    yield _new_labels(of)
