"""The training loop that all of PET's models share. It saves now and then, so that a stopped run loses only minutes."""

import dataclasses
import itertools
import logging
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from coat_jax.devices.layout import Params
from coat_jax.errors import TrainingDiverged
from coat_jax.models.cloze import Arrays, ClozeFamily, Query
from coat_jax.pet.modelling.heads import Head, Loss
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.modelling.scoring import Tick, no_tick
from coat_jax.storage.arrays import read_arrays, write_arrays
from coat_jax.storage.files import DRAFT
from coat_jax.storage.identity import Identity, recorded
from coat_jax.training.optimizer import OptaxLearner
from coat_jax.training.step import Microbatch, stop_requests, take_step
from coat_jax.training.workload import OptimizerSettings

logger = logging.getLogger(__name__)

PERIOD_SECONDS = 600.0
# A backward pass takes twice as long as a forward one, and the optimiser about as long as a few rows.
_TRAINING_COST, _UPDATE_COST = 3, 8
Trained = tuple[LanguageModel, np.ndarray]


@recorded("Plan", "schedule labeled unlabeled alpha")
@dataclasses.dataclass(frozen=True)
class UpdatePlan:
    """The updates of one model. Each has `labeled` rows, and `unlabeled` ones whose loss has the weight `alpha`."""

    schedule: OptimizerSettings
    labeled: int
    unlabeled: int = 0
    alpha: float = 0.0

    @property
    def steps(self) -> int:
        return self.schedule.decay_steps

    @property
    def update_cost(self) -> int:
        """In rows scored."""
        return (self.labeled + self.unlabeled) * _TRAINING_COST + _UPDATE_COST


class Snapshot:
    """The state of the model that `identity` describes, in a file that all of a run's models take turns in."""

    def __init__(self, path: Path, identity: Identity) -> None:
        self._path, self._identity, self._saved_at = path, identity, time.monotonic()

    def is_due(self, *, last_update: bool) -> bool:
        """Scoring follows the last update, and can take long, so less work is put at risk there."""
        return time.monotonic() - self._saved_at >= PERIOD_SECONDS / (5 if last_update else 1)

    def save(self, state: Any, losses: list[float]) -> None:
        arrays = {f"arr_{i}": leaf for i, leaf in enumerate(jax.tree.leaves(state))}
        write_arrays(self._path, self._identity, arrays | {"losses": np.array(losses)})
        self._saved_at = time.monotonic()

    def load(self, like: Any) -> tuple[Any, list[float]] | None:
        """The saved state, shaped `like` this one, and the losses of the updates made."""
        if (saved := read_arrays(self._path, self._identity)) is None:
            return None
        fresh, structure = jax.tree.flatten(like)
        return jax.tree.unflatten(structure, [saved[f"arr_{i}"] for i in range(len(fresh))]), saved["losses"].tolist()

    def remove(self) -> None:
        for path in (self._path, self._path.with_name(self._path.name + DRAFT)):
            path.unlink(missing_ok=True)


@dataclasses.dataclass(frozen=True)
class Term:
    """A part of an update's loss: `weight` times the sum of `loss` over the queries, as `head` reads them."""

    head: Head
    loss: Loss
    queries: Sequence[Query]
    weight: float
    targets_NC: np.ndarray | None = None
    tokens_CK: np.ndarray | None = None


@dataclasses.dataclass(frozen=True)
class _TermLoss:
    """An `Objective`. Slots index a whole batch, so the compiler gathers their states from all devices."""

    family: ClozeFamily
    head: Head
    loss: Loss

    def __call__(self, params: Params, rows: tuple[Any, ...], shared: tuple[Any, ...]) -> jax.Array:
        slots, tokens_CK, targets_NC, weight, seed = shared
        scores = self.head(self.family, params, Arrays(*rows, *slots), tokens_CK, jax.random.key(seed))
        return weight * self.loss(scores if targets_NC is None else scores[: len(targets_NC)], targets_NC)


def _decayed(params: Params) -> Params:
    return jax.tree.map_with_path(lambda path, _: path[-1].key not in ("bias", "scale"), params)


def _microbatches(model: LanguageModel, terms: Sequence[Term], rng: np.random.Generator) -> Iterator[Microbatch]:
    for term in terms:
        for batch in model.batches(term.queries):
            (rows, slots), targets_NC = batch.arrays.dealt(model.layout.shards), term.targets_NC
            if targets_NC is not None:
                targets_NC = np.pad(targets_NC[batch.members], ((0, batch.capacity - len(batch.members)), (0, 0)))
            shared = slots, term.tokens_CK, targets_NC, np.float32(term.weight), rng.integers(2**31, dtype=np.int32)
            yield Microbatch(_TermLoss(model.family, term.head, term.loss), rows, shared)


@dataclasses.dataclass(frozen=True)
class Trainer:
    """Makes one model from the run's `model`. It calls `tick` for each update, and `snapshot` keeps them in a stop."""

    model: LanguageModel
    plan: UpdatePlan
    rng: np.random.Generator
    tick: Tick = no_tick
    snapshot: Snapshot | None = None

    def draws(self, total: int, size: int) -> Iterator[list[int]]:
        """Batches from shuffled epochs laid end to end, so that they are full however few the rows are."""
        order = (i for _ in itertools.count() for i in self.rng.permutation(total).tolist())
        return (list(itertools.islice(order, size)) for _ in range(self.plan.steps))

    def run(self, start: LanguageModel, updates: Iterable[Sequence[Term]]) -> Trained:
        """A trained copy of `start`, and each update's loss. An update is made however many batches its terms take."""
        layout, losses, snapshot = start.layout, list[float](), self.snapshot
        learner = OptaxLearner(layout, self.plan.schedule, start.params, _decayed)
        learner.start(start.params)
        if snapshot and (saved := snapshot.load((learner.params, learner.optimizer_state))):
            (learner.params, learner.optimizer_state), losses = layout.replicate(saved[0]), saved[1]
            logger.info("Resuming a model after update %d.", len(losses))

        def save() -> None:
            if snapshot:
                snapshot.save((learner.params, learner.optimizer_state), losses)

        with stop_requests() as stop:
            for step, terms in enumerate(updates, 1):
                # The batches of updates already made are still drawn, which brings `rng` to where it was.
                parts = list(_microbatches(start, terms, self.rng))
                if step <= len(losses):
                    self.tick(1)
                    continue
                try:
                    losses.append(take_step(learner, parts, f"Lower --batch-tokens, now {start.batch_tokens}.")[0])
                except TrainingDiverged as error:
                    raise TrainingDiverged(
                        f"Training diverged at update {step}. {error} Lower the learning rate."
                    ) from error
                self.tick(1)
                if snapshot and snapshot.is_due(last_update=step == self.plan.steps):
                    save()
                stop.if_asked(save, f"Stopped after update {step} of a model. The same command resumes.")
        return dataclasses.replace(start, params=learner.params), np.array(losses, np.float32)
