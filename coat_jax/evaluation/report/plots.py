"""The paper's figures 3 to 9 for a comparison, as SVG."""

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
from coat_jax.evaluation.statistics import Interval
from coat_jax.evaluation.task import CONCEPT, CONCEPTS, FLIPPED, LABELS, NONSENSE

# Text stays text, for the browser to set in any script, and a dollar sign in a name starts no formula.
_STYLE: Any = {"svg.fonttype": "none", "svg.hashsalt": "coat", "text.parse_math": False, "font.size": 9}
_OUTCOMES = {"wins": "#2a7f62", "ties": "#8a8f98", "losses": "#c8553d"}
_WIDTH_INCHES = 10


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


def _say_empty(panel: Axes) -> None:
    panel.text(
        0.5, 0.5, "no such task was evaluated", ha="center", va="center", color="grey", transform=panel.transAxes
    )
    panel.set_xticks([])


def _change_bar(panel: Axes, place: int, change: Interval | None) -> None:
    if change is None:
        panel.text(0, place, " undefined: the plain score is 0", va="center", color="grey")
        return
    value, low, high = (100 * number for number in change)
    panel.barh(place, value, 0.6, color=f"C{place}", xerr=[[value - low], [high - value]], capsize=3)


def _changes(of: Comparison, cases: Mapping[str, tuple[Sequence[str], str]]) -> Figure:
    figure, panels = _panels(list(cases), of.models)
    for panel, (tasks, condition) in zip(panels, cases.values(), strict=True):
        if not tasks:
            _say_empty(panel)
            continue
        for place, model in enumerate(of.models):
            _change_bar(panel, place, of.change(model, tasks, condition))
        panel.axvline(0, color="black", linewidth=0.8)
        panel.set_xlabel("relative change, %")
    return figure


def _wins(of: Comparison, titles: Sequence[str]) -> Figure:
    figure, panels = _panels(titles, [f"{a} against {b}" for a, b in of.pairs])
    for panel, tasks in zip(panels, map(of.win_groups().__getitem__, titles), strict=True):
        if not tasks:
            _say_empty(panel)
            continue
        for place, pair in enumerate(of.pairs):
            counts = of.wins(*pair, tasks)
            for i, colour in enumerate(_OUTCOMES.values()):
                bar = panel.barh(place, counts[i], 0.7, left=sum(counts[:i]), color=colour)
                panel.bar_label(bar, [str(counts[i] or "")], label_type="center", color="white")
        panel.set(xlim=(0, len(tasks)), xticks=[], xlabel="wins (green), ties, losses (red)")
    return figure


def _figures(of: Comparison) -> Iterator[tuple[str, Figure]]:
    if tasks := of.tasks(CONCEPTS):
        groups = {title: (some, CONCEPT) for title, some in of.concept_groups().items()}
        yield "Figure 3. The gain from concept-sharing demonstrations", _changes(of, groups)
        each = {task.removeprefix("concepts_"): ([task], CONCEPT) for task in tasks}
        yield "Figure 7. That gain for each dataset", _changes(of, each)
    if tasks := of.tasks(LABELS):
        cases = {"Nonsense labels": (tasks, NONSENSE), "Flipped labels": (tasks, FLIPPED)}
        yield "Figure 4. Reliance on label meaning", _changes(of, cases)
    if of.pairs and of.win_groups()["NI, all"]:
        title = "Figures 5 and 6. Wins on Natural-Instructions"
        yield title, _wins(of, ["NI, all", "NI, reasoning", "NI, unseen labels"])
        yield "Figures 8 and 9. Those wins by language", _wins(of, ["NI, non-English", "NI, English"])
    if of.pairs and (others := [title for title in ("SuperGLUE", "Your tasks") if of.win_groups()[title]]):
        yield "Wins on the other tasks", _wins(of, others)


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


def plots(of: Comparison) -> list[Plot]:
    """The figures that the evaluated tasks allow, numbered as in the paper."""
    with style():
        return [as_plot(title, figure) for title, figure in _figures(of)]
