"""Teacher-forced log-probabilities of many targets, compiled and spread over devices."""

import collections
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from coat_jax.data.limits import DEFAULT_SCORER_MEMORY_MB
from coat_jax.devices.layout import Params, PmapLayout, RowLayout
from coat_jax.errors import out_of_memory_advice
from coat_jax.models.family import Family, Request
from coat_jax.models.working import placed_for_inference

if TYPE_CHECKING:  # The self-test scores without what loading imports.
    from coat_jax.models.loading import Model

# `Scorer.log_probs` or `Scorer.as_made` with the weights filled in.
LogProbs = Callable[[Sequence[Request]], Iterable[np.ndarray]]


class Scorer:
    """Scores under whatever weights each call is given, fastest if they are `WorkingCopy.for_inference`'s.

    `memory_mb` bounds a device's memory beside them.
    """

    def __init__(
        self, family: Family, layout: RowLayout | None = None, memory_mb: int = DEFAULT_SCORER_MEMORY_MB
    ) -> None:
        layout = layout or PmapLayout()
        self.of_family = family.for_inference(layout.platform).scorer(layout, memory_mb)
        self._advice = f"Lower SCORER_MEMORY_MB, now {memory_mb}."

    def log_probs(self, params: Params, requests: Sequence[Request]) -> list[np.ndarray]:
        """Of each token, for one target after another, in the requests' order. Equal requests get equal results."""
        return list(self.as_made(params, requests))

    def as_made(self, params: Params, requests: Sequence[Request]) -> Iterator[np.ndarray]:
        """`log_probs`, each as soon as it is known. The devices go on meanwhile, from the longest prompts down."""
        keys = [tuple(ids.tobytes() for ids in (one.prompt, *one.targets)) for one in requests]
        distinct, found = dict(zip(keys, requests, strict=True)), {}
        waiting, numbered = collections.deque(keys), list(distinct)
        with out_of_memory_advice("scoring", self._advice):
            for index, targets in self.of_family.log_probs(params, list(distinct.values())):
                found[numbered[index]] = targets
                while waiting and waiting[0] in found:
                    yield from found[waiting.popleft()]


def scorer_of(
    model: "Model", dtype: str = "auto", memory_mb: int = DEFAULT_SCORER_MEMORY_MB
) -> Callable[[Sequence[Request]], list[np.ndarray]]:
    """Scores under a model's fixed weights, on all of this host's devices."""
    layout = PmapLayout()
    family = model.family.for_inference(layout.platform, dtype)
    weights = placed_for_inference(model.params, layout, family.config.execution)
    return functools.partial(Scorer(family, layout, memory_mb).log_probs, weights)
