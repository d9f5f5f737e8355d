"""Runs each model of a run once: what is finished is read back, and the rest counts towards the progress."""

import dataclasses
import logging
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from coat_jax.pet.learning.training import UpdatePlan
from coat_jax.pet.learning.updates import Snapshot, Watch
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.modelling.scoring import Tick
from coat_jax.pet.stages.folder import SNAPSHOT, PetFolder, Scores
from coat_jax.progress import OnProgress
from coat_jax.storage.identity import Identity

logger = logging.getLogger(__name__)

# A backward pass takes twice as long as a forward one, and the optimiser about as long as a few rows.
_TRAINING_COST, _UPDATE_COST = 3, 8


def update_cost(plan: UpdatePlan) -> int:
    return (plan.labeled + plan.unlabeled) * _TRAINING_COST + _UPDATE_COST


@dataclasses.dataclass(frozen=True)
class PetStage:
    """A model to train by `plan`, if it has one, and to score `rows` with. `weights` is the folder to keep it in."""

    name: str
    plan: UpdatePlan | None
    rows: int
    weights: str | None = None

    @property
    def cost(self) -> int:
        return self.rows + (self.plan.steps * update_cost(self.plan) if self.plan else 0)


@dataclasses.dataclass
class StageRunner:
    """`identity` holds all that the stages depend on alike, and `save` writes a kept model into a folder.

    The unit of progress is scoring one row, and its note names the model in hand.
    """

    folder: PetFolder
    reusable: Sequence[PetFolder]
    identity: Identity
    seed: int
    save: Callable[[LanguageModel, Path], None]
    on_progress: OnProgress
    total: int
    done: float = 0

    def rng(self, name: str) -> np.random.Generator:
        """A model's randomness depends on its name alone, so a resumed run ends as an unbroken one does."""
        return np.random.default_rng([self.seed, zlib.crc32(name.encode())])

    def _stored(self, stage: PetStage, identity: Identity) -> Scores | None:
        for source in (self.folder, *self.reusable):
            if (scores := source.finished(stage.name, identity, stage.weights)) is None:
                continue
            if source is not self.folder:
                if stage.weights:
                    shutil.copytree(source.path / stage.weights, self.folder.clear_weights(stage.weights))
                self.folder.finish(stage.name, identity, scores)
            logger.info("%s is already finished in %s.", stage.name, source.path)
            return scores
        return None

    def run(
        self,
        stage: PetStage,
        depends_on: Mapping[str, object],
        work: Callable[[Watch, Tick], tuple[LanguageModel, Scores]],
        save: Callable[[LanguageModel, Path], None] | None = None,
    ) -> Scores:
        """`work` gets what follows its updates, and a function to tick for each row scored. `save` replaces ours."""
        common = {"run": self.identity, "seed": self.seed, "plan": stage.plan, "scored": stage.rows}
        identity = Identity("PET stage", {**common, **depends_on})
        if (scores := self._stored(stage, identity)) is not None:
            self.total -= stage.cost
            return scores

        def tick(units: float) -> None:
            self.done += units
            self.on_progress(int(self.done), self.total, stage.name)

        # Repetitions of a pattern differ in their name alone.
        of_model = Identity("PET snapshot", {"name": stage.name, "stage": identity})
        snapshot = Snapshot(Path(self.folder.path, SNAPSHOT), of_model)
        cost = update_cost(stage.plan) if stage.plan else 0
        model, scores = work(Watch(lambda updates: tick(updates * cost), snapshot), tick)
        if stage.weights:
            (save or self.save)(model, self.folder.clear_weights(stage.weights))
        self.folder.finish(stage.name, identity, scores)
        snapshot.remove()
        return scores
