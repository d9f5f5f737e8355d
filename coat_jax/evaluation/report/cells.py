"""A table before it is given a format, and its usual cells. Figures are in points or per cent."""

import dataclasses
from collections.abc import Iterator, Sequence

from coat_jax.evaluation import results
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.task import RANDOM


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
