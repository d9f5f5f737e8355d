"""Draws the README's picture from the table of the study of real tasks in docs/results.md."""

import re
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

DOCS = Path(__file__).parents[1] / "docs"
_TRAINED, _BASELINE = "#1f6fb2", "#b0b7c3"


def scores_of(page: str) -> dict[str, list[float]]:
    """Each row's score and the ends of its interval, by its first cell."""
    table = next(block for block in page.split("\n\n") if block.startswith("| Trained with | All prompts"))
    rows = [line.strip("| ").replace("`", "").split(" | ") for line in table.splitlines()[2:]]
    return {name: list(map(float, re.findall(r"[\d.]+", score))) for name, score, *_ in rows}


def main() -> None:
    scores = scores_of((DOCS / "results.md").read_text(encoding="utf-8"))
    values_R, lows_R, highs_R = np.array(list(scores.values())).T
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    axes, colours = figure.subplots(), [_BASELINE if name.startswith("No ") else _TRAINED for name in scores]
    bars = axes.barh(list(scores), values_R, xerr=[values_R - lows_R, highs_R - values_R], color=colours, capsize=2)
    axes.bar_label(bars, fmt="%.0f", padding=3)
    axes.set(xlim=(0, 45), xlabel="ROUGE-L on 18 unseen tasks, with 95% intervals")
    axes.invert_yaxis()
    axes.spines[["top", "right"]].set_visible(False)
    figure.suptitle("T5 small, by the demonstrations that it was trained with")
    figure.savefig(DOCS / "images" / "tasks.png", dpi=110)


if __name__ == "__main__":
    main()
