"""A comparison's charts, as SVG."""

import contextlib
import dataclasses
import io
import warnings
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.text import printable
from coat_jax.evaluation.report.verdict import chance_level
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.task import CONCEPT, CONCEPTS, FLIPPED, LABELS, NONSENSE

# Text stays text, for the browser to set in any script, and a dollar sign in a name starts no formula.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "coat", "text.parse_math": False, "font.size": 9}
_OUTCOMES = {"wins": "#2a7f62", "ties": "#8a8f98", "losses": "#c8553d"}
_WIDTH_INCHES, _NARROW_INCHES = 10, 6
_MOST_TASKS, _NAME_CHARS = 12, 26
_WIN_FIGURES = {
    "Who wins more tasks of Natural-Instructions (NI)?": ["NI, all", "NI, reasoning", "NI, unseen labels"],
    "Who wins more of those, by language?": ["NI, non-English", "NI, English"],
    "Who wins more of the other tasks?": ["SuperGLUE", "Your tasks"],
}


@dataclasses.dataclass(frozen=True)
class Plot:
    title: str
    svg: str


def _panels(titles: Sequence[str], names: Sequence[str]) -> tuple[Figure, list[Axes]]:
    """Panels side by side, with a bar's place for each name."""
    figure = Figure(figsize=(_WIDTH_INCHES, 1.1 + 0.36 * len(names)), layout="constrained")
    panels = list(figure.subplots(1, len(titles), sharey=True, squeeze=False)[0])
    for panel, title in zip(panels, titles, strict=True):
        panel.set_title(title, fontsize=10)
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].set_yticks(range(len(names)), list(map(printable, names)))
    panels[0].set_ylim(len(names) - 0.4, -0.6)
    return figure, panels


def _scores(of: Comparison) -> Figure:
    """A bar for each task and model. It is narrow enough to be read on a phone."""
    tasks = list(of.families)[:_MOST_TASKS]
    heights = 0.55 + 0.28 * len(of.models)
    figure = Figure(figsize=(_NARROW_INCHES, 0.5 + heights * len(tasks)), layout="constrained")
    for panel, task in zip(figure.subplots(len(tasks), sharex=True, squeeze=False)[:, 0], tasks, strict=True):
        for place, model in enumerate(of.models):
            value, low, high = (100 * number for number in of.score(model, task))
            panel.barh(place, value, 0.6, color=f"C{place}", xerr=[[value - low], [high - value]], capsize=3)
            panel.annotate(f"{value:.1f}", (min(high, 100), place), (5, 0), textcoords="offset points", va="center")
        if (guessing := chance_level(of, task)) is not None:
            panel.axvline(100 * guessing, color="black", linestyle="--", linewidth=1)
            panel.set_title(f"dashed: guessing, {100 * guessing:.1f}", loc="right", fontsize=8)
        panel.set_title(_short(task), loc="left", fontsize=10)
        panel.set_yticks(range(len(of.models)), list(map(_short, of.models)))
        panel.set(xlim=(0, 100), ylim=(len(of.models) - 0.4, -0.6))
        panel.spines[["top", "right"]].set_visible(False)
    figure.axes[-1].set_xlabel("score, with its 95% interval")
    return figure


def _short(name: str) -> str:
    return printable(name if len(name) <= _NAME_CHARS else f"{name[:8]}…{name[9 - _NAME_CHARS :]}")


def _change_bar(panel: Axes, place: int, change: Interval | None) -> None:
    if change is None:
        panel.text(0, place, " undefined: the plain score is 0", va="center", color="grey")
        return
    value, low, high = (100 * number for number in change)
    panel.barh(place, value, 0.6, color=f"C{place}", xerr=[[value - low], [high - value]], capsize=3)


def _changes(of: Comparison, cases: Mapping[str, tuple[Sequence[str], str]]) -> Figure:
    figure, panels = _panels(list(cases), of.models)
    for panel, (tasks, condition) in zip(panels, cases.values(), strict=True):
        for place, model in enumerate(of.models):
            _change_bar(panel, place, of.change(model, tasks, condition))
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set_xlabel("relative change, %")
    return figure


def _wins(of: Comparison, titles: Sequence[str]) -> Figure:
    figure, panels = _panels(titles, [f"{a} against {b}" for a, b in of.pairs])
    for panel, tasks in zip(panels, map(of.win_groups().__getitem__, titles), strict=True):
        for place, pair in enumerate(of.pairs):
            counts = of.wins(*pair, tasks)
            for i, colour in enumerate(_OUTCOMES.values()):
                bar = panel.barh(place, counts[i], 0.7, left=sum(counts[:i]), color=colour)
                panel.bar_label(bar, [str(counts[i] or "")], label_type="center", color="white")
        panel.set(xlim=(0, len(tasks)), xticks=[], xlabel="wins (green), ties, losses (red)")
    return figure


def _figures(of: Comparison) -> Iterator[tuple[str, Figure]]:
    if tasks := of.tasks(CONCEPTS):
        groups = {title: (some, CONCEPT) for title, some in of.concept_groups().items() if some}
        yield "How much do demonstrations of the same concept help?", _changes(of, groups)
        if len(tasks) > len(groups):
            each = {task.removeprefix("concepts_"): ([task], CONCEPT) for task in tasks}
            yield "How much do they help on each dataset?", _changes(of, each)
    if tasks := of.tasks(LABELS):
        cases = {"Nonsense labels": (tasks, NONSENSE), "Flipped labels": (tasks, FLIPPED)}
        yield "How much is lost when the labels are renamed?", _changes(of, cases)
    for title, names in _WIN_FIGURES.items():
        if of.pairs and (having := [name for name in names if len(of.win_groups()[name]) > 1]):
            yield title, _wins(of, having)


@contextlib.contextmanager
def style() -> Iterator[None]:
    """Figures are to be made and saved inside this."""
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from|Matplotlib currently does not support")
        yield


def as_plot(title: str, figure: Figure) -> Plot:
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"]))
    return Plot(title, svg.getvalue()[svg.getvalue().index("<svg") :])


def score_chart(of: Comparison) -> Plot:
    with style():
        return as_plot("Scores" + f" on the first {_MOST_TASKS} tasks" * (len(of.families) > _MOST_TASKS), _scores(of))


def plots(of: Comparison) -> list[Plot]:
    """The further charts that the evaluated tasks allow."""
    with style():
        return [as_plot(title, figure) for title, figure in _figures(of)]
