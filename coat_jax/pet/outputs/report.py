"""A run's own tables and plot, which lead the report that evaluations have too."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.evaluation.report import page, plots, text
from coat_jax.evaluation.report.comparison import Comparison
from coat_jax.evaluation.report.tables import Cell, Table, count_cell, interval_cell, share_cell
from coat_jax.evaluation.statistics import Interval

_Results = Mapping[str, Any]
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
_FIGURES = ["Accuracy", "Deviation", "Macro-F1", "Test rows"]


def _cells(score: _Results) -> list[Cell]:
    if "rows" not in score:
        return [share_cell(None)] * len(_FIGURES)
    shares = [share_cell(score[name]) for name in ("deviation", "macro_f1")]
    return [interval_cell(Interval(score["accuracy"], *score["interval"])), *shares, count_cell(score["rows"])]


def _tables(results: _Results) -> list[Table]:
    systems, generations = results["systems"], [one for one in results["generations"] if one["mean"]]
    note = "The deviation is over models. The best and the worst pattern are picked on the test rows."
    by_system = [[Cell(SYSTEMS[name]), *_cells(score)] for name, score in systems.items()]
    by_group = [[Cell(name), *_cells(one)] for name, one in systems.get(results["final"], {}).get("groups", {}).items()]
    by_pattern = [
        [Cell(f"{one['id']}: {one['pattern']}"), Cell(f"{one['weight']:.2f}", (one["weight"],)), *_cells(one)]
        for one in results["patterns"]
    ]
    words = [
        [Cell(str(one["id"])), Cell(", ".join(map("/".join, one["verbalizer"].values())))]
        for one in results["patterns"]
    ]
    by_generation = [
        [
            Cell(str(one["generation"])),
            count_cell(one["examples"]),
            share_cell(one["ensemble"]["accuracy"]),
            *_cells(one["mean"]),
        ]
        for one in (generations if len(generations) > 1 else [])
    ]
    weight = results["embedder_weight"]
    embedder = f"The sentence embedder votes too, with the weight {weight:.2f}." if weight else ""
    if not all(one["used"] for one in results["patterns"]):
        why = "outweighed by the embedder" if weight == 1 else "not among the best before training"
        embedder = f"{embedder} A pattern without a weight was {why}.".strip()
    settings = [[Cell(name), Cell(str(value))] for name, value in results.get("settings", {}).items()]
    every = [
        Table("systems", "Comparison", note, ["System", *_FIGURES], by_system, 1),
        Table("groups", "The run's result, by group", "", ["Group", *_FIGURES], by_group, 1),
        Table("patterns", "Patterns", embedder, ["Pattern", "Weight", *_FIGURES], by_pattern, 1),
        Table("words", "The labels' words", "", ["Pattern", "Words"], words, detail=True),
        Table("generations", "Generations", "", ["Number", "Training rows", "Ensemble", *_FIGURES], by_generation, 1),
        Table("settings", "Settings", "", ["Setting", "Value"], settings, detail=True),
    ]
    return [table for table in every if table.rows]


def _verdict(results: _Results) -> str:
    if not results["systems"] and results.get("test_copies"):
        return "Every labelled test row is also a training row, so nothing was scored."
    if not results["systems"]:
        return "No test row has a label, so nothing was scored."
    sentence = f'This run\'s result is "{SYSTEMS[results["final"]]}": {100 * results["accuracy"]:.1f}% right.'
    if gain := results["gain_over_supervised"]:
        value, low, high = (100 * gain[name] for name in ("value", "low", "high"))
        return f"{sentence} Its gain over the supervised baseline is {value:.1f} points ({low:.1f} to {high:.1f})."
    return sentence


def show(results: _Results, closing: str) -> None:
    text.show_tables([one for one in _tables(results) if not one.detail], f"{_verdict(results)}\n{closing}")


def _plot(generations: Sequence[_Results]) -> plots.Plot:
    figure = plots.Figure(figsize=(6, 3.2), layout="constrained")
    axes, numbers = figure.subplots(), [generation["generation"] for generation in generations]
    for number, generation in zip(numbers, generations, strict=True):
        models = [100 * accuracy for accuracy in generation["mean"]["accuracies"]]
        axes.plot([number] * len(models), models, ".", color="0.7", label="a model" if number == 0 else None)
    for key, title in (("mean", "mean of the models"), ("ensemble", "ensemble")):
        axes.plot(numbers, [100 * generation[key]["accuracy"] for generation in generations], "o-", label=title)
    axes.set(xlabel="Generation", ylabel="Accuracy (%)", xticks=numbers)
    axes.legend(frameon=False)
    return plots.as_plot("Accuracy by generation", figure)


def as_page(results: _Results, folder: Path) -> str:
    """For the finished run in the `folder`."""
    generations = [generation for generation in results["generations"] if generation["mean"]]
    with plots.style():
        own_plots = [_plot(generations)] if len(generations) > 1 else []
    comparison = Comparison(folder) if results["systems"] else None
    return page.as_page(comparison, 50, _verdict(results), _tables(results), own_plots)
