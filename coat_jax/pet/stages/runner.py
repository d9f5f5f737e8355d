"""Runs each model of a run once: what is finished is read back, and the rest counts towards the progress."""

import dataclasses
import logging
import shutil
import zlib
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np

from coat_jax.pet.learning.updates import Snapshot, Trained, Trainer
from coat_jax.pet.modelling.language_models import LanguageModel
from coat_jax.pet.modelling.scoring import Tick
from coat_jax.pet.stages.folder import SNAPSHOT, PetFolder, Scores
from coat_jax.pet.stages.plan import PetStage, RunPlan
from coat_jax.progress import OnProgress
from coat_jax.storage.identity import Identity

logger = logging.getLogger(__name__)


@dataclasses.dataclass
class StageRunner:
    """All stages start from `model`, which `identity` describes. `save` writes a kept model into a folder.

    The unit of progress is scoring one row, and its note names the model in hand.
    """

    plan: RunPlan
    model: LanguageModel
    identity: Identity
    folder: PetFolder
    reusable: Sequence[PetFolder]
    save: Callable[[LanguageModel, Path], None]
    on_progress: OnProgress
    done: float = 0
    skipped: int = 0

    def rng(self, name: str) -> np.random.Generator:
        """A model's randomness depends on its name alone, so a resumed run ends as an unbroken one does."""
        return np.random.default_rng([self.plan.settings.seed, zlib.crc32(name.encode())])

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
        train: Callable[[Trainer], Trained],
        score: Callable[[LanguageModel, Tick], Scores],
        save: Callable[[LanguageModel, Path], None] | None = None,
    ) -> Scores:
        """Only a stage with a plan is trained. `score` ticks for each row, and `save` replaces ours."""
        common = {"run": self.identity, "seed": self.plan.settings.seed, "plan": stage.plan, "scored": stage.rows}
        identity = Identity("PET stage", {**common, **depends_on})
        if (scores := self._stored(stage, identity)) is not None:
            self.skipped += stage.cost
            return scores

        def tick(units: float) -> None:
            self.done += units
            self.on_progress(int(self.done), self.plan.cost - self.skipped, stage.name)

        # Repetitions of a pattern differ in their name alone.
        of_model = Identity("PET snapshot", {"name": stage.name, "stage": identity})
        snapshot = Snapshot(Path(self.folder.path, SNAPSHOT), of_model)
        model, scores = self.model, {}
        if plan := stage.plan:
            trainer = Trainer(model, plan, self.rng(stage.name), lambda count: tick(count * plan.update_cost), snapshot)
            model, scores["losses"] = train(trainer)
        scores |= score(model, tick)
        if stage.weights:
            (save or self.save)(model, self.folder.clear_weights(stage.weights))
        self.folder.finish(stage.name, identity, scores)
        snapshot.remove()
        return scores
