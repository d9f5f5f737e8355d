"""Shows the contents of `results.json`: a few lines of text, or a page that needs no other file."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jinja2

SYSTEMS = {
    "untrained_worst": "Untrained, worst pattern",
    "untrained_mean": "Untrained, mean of the patterns",
    "untrained_best": "Untrained, best pattern",
    "untrained_ensemble": "Untrained, ensemble",
    "supervised": "Supervised baseline",
    "pattern_worst": "Worst pattern",
    "pattern_mean": "Mean of the pattern models",
    "pattern_best": "Best pattern",
    "pattern_ensemble": "Ensemble, without distillation",
    "embedder": "Sentence embedder alone",
    "classifier": "Final classifier",
}


def _percent(share: float | None) -> str:
    return "" if share is None else f"{100 * share:.1f}"


def _line(title: str, score: Mapping[str, Any]) -> str:
    interval = "-".join(map(_percent, score["interval"]))
    spread = "" if score["deviation"] is None else f"  sd {_percent(score['deviation'])}"
    return (
        f"{title:<46} accuracy {_percent(score['accuracy']):>5} ({interval})  macro-F1 "
        f"{_percent(score['macro_f1']):>5}  {score['rows']} rows{spread}"
    )


def as_text(results: Mapping[str, Any]) -> str:
    if not results["systems"] and results.get("test_copies"):
        return "Every labelled test row is also a training row, so nothing was scored."
    if not results["systems"]:
        return "No test row has a label, so nothing was scored."
    lines = [
        _line(f"{pattern['id']}: {pattern['pattern']}", pattern) for pattern in results["patterns"] if "rows" in pattern
    ]
    if len(results["generations"]) > 1:
        lines += [_line(f"Generation {g['generation']}, mean", g["mean"]) for g in results["generations"] if g["mean"]]
    lines += [_line(SYSTEMS[name], score) for name, score in results["systems"].items()]
    final = results["systems"][results["final"]]
    lines += [_line(f"  {name}", score) for name, score in final["groups"].items()]
    if len(results["systems"]) > 1:
        lines.append(f'This run\'s result is "{SYSTEMS[results["final"]]}": {_percent(final["accuracy"])}% right.')
    return "\n".join(lines)


def _plot(generations: Sequence[Mapping[str, Any]]) -> str:
    from matplotlib.figure import Figure  # Slow to import, and only iPET has a plot.

    figure = Figure(figsize=(6, 3.2), layout="constrained")
    axes, numbers = figure.subplots(), [generation["generation"] for generation in generations]
    for number, generation in zip(numbers, generations, strict=True):
        models = [100 * accuracy for accuracy in generation["mean"]["accuracies"]]
        axes.plot([number] * len(models), models, ".", color="0.7", label="a model" if number == 0 else None)
    for key, title in (("mean", "mean of the models"), ("ensemble", "ensemble")):
        axes.plot(numbers, [100 * generation[key]["accuracy"] for generation in generations], "o-", label=title)
    axes.set(xlabel="Generation", ylabel="Accuracy (%)", xticks=numbers)
    axes.legend(frameon=False)
    svg = io.StringIO()
    figure.savefig(svg, format="svg", metadata={"Date": None})
    return svg.getvalue()[svg.getvalue().index("<svg") :]


def as_html(results: Mapping[str, Any]) -> str:
    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    environment.filters["percent"] = _percent
    template = environment.from_string(Path(__file__).with_name("report.html.jinja").read_text(encoding="utf-8"))
    generations = [generation for generation in results["generations"] if generation["mean"]]
    return template.render(r=results, titles=SYSTEMS, plot=_plot(generations) if len(generations) > 1 else "")
