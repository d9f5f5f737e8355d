"""The fixed prompts that a run is validated on, and each source's loss and accuracy on them."""

import dataclasses
import itertools
import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from coat_jax.errors import TrainingDiverged
from coat_jax.inference.scoring import LogProbs
from coat_jax.models.family import Request
from coat_jax.selection.episode import EpisodeSet, at_step
from coat_jax.selection.mixtures import Mixture


@dataclasses.dataclass(frozen=True)
class SourcePrompts:
    """A request's first target is the right one, and any others are its episode's other labels."""

    name: str
    share: float
    requests: list[Request]


def _requests(episodes: EpisodeSet, count: int) -> list[Request]:
    requests = []
    for episode in at_step(episodes, 0, min(count, episodes.size)):
        request = episode.request(episode.unpicked())
        requests.append(request._replace(targets=request.targets + episode.wrong_targets()))
    return requests


def validation_prompts(episodes: EpisodeSet, count: int) -> list[SourcePrompts]:
    """The sources of a mixture get equal parts of the `count`."""
    if not isinstance(episodes, Mixture):
        return [SourcePrompts("", 1.0, _requests(episodes, count))]
    each = math.ceil(count / len(episodes.parts))
    return [
        SourcePrompts(name, rate, _requests(part, each))
        for name, rate, part in zip(episodes.names, episodes.rates, episodes.parts, strict=True)
    ]


def _figures(requests: list[Request], log_probs: LogProbs) -> dict[str, float]:
    found = iter(log_probs(requests))
    by_request = [list(itertools.islice(found, len(request.targets))) for request in requests]
    figures = {"loss": -float(np.mean([right.mean(dtype=np.float64) for right, *_ in by_request]))}
    if hits := [right.sum() > max(one.sum() for one in wrong) for right, *wrong in by_request if wrong]:
        figures["accuracy"] = float(np.mean(hits))
    return figures


def validate(prompts: list[SourcePrompts], log_probs: LogProbs) -> dict[str, Any]:
    """The `loss`, and the `accuracy` where there are labels. A mixture's are its `sources`' weighted by their rates."""
    by_source = {one.name: _figures(one.requests, log_probs) for one in prompts}
    row: dict[str, Any] = {}
    for figure in ("loss", "accuracy"):
        if having := [one for one in prompts if figure in by_source[one.name]]:
            values = [by_source[one.name][figure] for one in having]
            row[figure] = float(np.average(values, weights=[one.share for one in having]))
    if not math.isfinite(row["loss"]):
        raise TrainingDiverged(f"The validation loss is {row['loss']}.")
    return row | ({"sources": by_source} if len(prompts) > 1 else {})


def as_scalars(row: Mapping[str, Any]) -> dict[str, float]:
    """For TensorBoard, the trackers and `on_update`."""
    scalars = {f"validation_{figure}": row[figure] for figure in ("loss", "accuracy") if figure in row}
    for name, figures in row.get("sources", {}).items():
        scalars |= {f"validation_{figure}/{name}": value for figure, value in figures.items()}
    return scalars


def describe(figures: Mapping[str, Any]) -> str:
    accuracy = f", accuracy {figures['accuracy']:.1%}" if "accuracy" in figures else ""
    return f"loss {figures['loss']:.4f}{accuracy}"
