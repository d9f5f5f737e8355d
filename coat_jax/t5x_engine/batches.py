"""A run's picked batches as the iterator that T5X's loop hands to the trainer."""

import concurrent.futures
from collections.abc import Iterator, Mapping
from typing import Any

import airio.core as airio
import numpy as np
from clu.data import ArraySpec

from coat_jax.devices.buckets import pad_rows
from coat_jax.selection.picking import Picks
from coat_jax.training.job import Job

_PROMPTS, _TARGETS = "encoder_input_tokens", "decoder_target_tokens"


class PickedBatch(Mapping[str, np.ndarray]):
    """T5X's features of a batch. The trainer takes its `picks`, to pad each microbatch to its own length."""

    def __init__(self, picks: list[Picks], spec: Mapping[str, ArraySpec]) -> None:
        self.picks, self._spec = picks, spec

    def __getitem__(self, name: str) -> np.ndarray:
        requests = [one.request() for one in self.picks]
        return pad_rows(
            [one.prompt if name == _PROMPTS else one.targets[0] for one in requests], *self._spec[name].shape
        )

    def __iter__(self) -> Iterator[str]:
        return iter(self._spec)

    def __len__(self) -> int:
        return len(self._spec)


class TrainingIterator(airio.AirIODatasetIterator):
    """T5X would put any other kind of iterator behind one that reads ahead, and so picks under stale weights."""

    def __init__(self, job: Job, *t5x_arguments: Any) -> None:
        self._batches, self._rules = job.batches, job.recipe.rules

    @property
    def element_spec(self) -> dict[str, ArraySpec]:
        lengths = {_PROMPTS: self._rules.max_prompt_tokens, _TARGETS: self._rules.max_target_tokens}
        return {name: ArraySpec(np.dtype(np.int32), (self._batches.size, most)) for name, most in lengths.items()}

    def __next__(self) -> PickedBatch:
        return PickedBatch(next(self._batches), self.element_spec)

    def peek_async(self) -> concurrent.futures.Future[None]:
        """T5X warms its input up before the weights exist, when nothing can be picked yet."""
        done: concurrent.futures.Future[None] = concurrent.futures.Future()
        done.set_result(None)
        return done
