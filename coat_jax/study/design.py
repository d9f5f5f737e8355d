"""The training runs that a study file stands for, and where each one's files go."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.errors import CoatError, did_you_mean
from coat_jax.storage.files import StrPath
from coat_jax.storage.paths import local_output
from coat_jax.study import short_tasks, toy
from coat_jax.study.spec import Arm, Stage, Study
from coat_jax.training.gin_files import Macros
from coat_jax.training.recipe import Recipe

SHARED = "shared"
_SET_BY_THE_STUDY = ("model_dir", "random_seed")
_AT_THE_END_ALONE = 10**9


@dataclasses.dataclass(frozen=True)
class Replicate:
    """An arm under one seed: its runs in order, each starting from the one before."""

    arm: str
    seed: int
    recipes: tuple[Recipe, ...]

    @property
    def name(self) -> str:
        return f"{self.arm}-{self.seed}"


class Design:
    """`gin_files`, `bindings` and `settings` go on top of every run's own, to choose data, a model or hardware."""

    def __init__(
        self,
        study: Study,
        out: StrPath,
        gin_files: Sequence[str] = (),
        bindings: Sequence[str] = (),
        search_paths: Sequence[str] = (),
        settings: Mapping[str, Any] | None = None,
    ) -> None:
        self.study, self.out, self._search_paths = study, local_output(out).resolve(), search_paths
        self.data = self.out / "data"
        self.overrides = self._macros(gin_files, bindings) | dict(settings or {})
        stages = [*study.stages.values(), *filter(None, [study.shared])]
        parts: list[Stage | Arm] = [*stages, *study.arms.values()]
        given = {*self.overrides, *study.settings, *(name for part in parts for name in part.settings)}
        of_arms = {"strategy", *(name for arm in study.arms.values() for name in arm.settings)}
        if taken := sorted(given.intersection(_SET_BY_THE_STUDY) | of_arms.intersection(self.overrides)):
            raise CoatError(f"A study sets {taken[0].upper()} for each run itself. Use --out, --seeds or its `arms`.")
        if self.asks_held_out and "eval_period" in (settings or {}):
            raise CoatError("The validation rows are this study's test, so they choose nothing. Leave out EVAL_PERIOD.")
        self.shared = self._recipe(study.shared, self.out / "runs" / SHARED) if study.shared else None
        self.replicates = [self._replicate(arm, seed) for seed in study.seeds for arm in study.arms]
        firsts = [replicate.recipes[0] for replicate in self.replicates]
        if study.untrained and (
            len({one.pretrained_model for one in firsts}) > 1 or any(one.random_model for one in firsts)
        ):
            raise CoatError("`untrained` scores the one pretrained model that all arms start from, and there is none.")

    def _macros(self, gin_files: Sequence[str], bindings: Sequence[str] = ()) -> dict[str, Any]:
        return Macros.of(gin_files, bindings, self._search_paths).settings()

    def _recipe(self, stage: Stage, folder: Path, **fixed: Any) -> Recipe:
        # A study says how long its arms train, unless it asks for that to be fitted.
        settings = {"fit_to_data": False} | self._macros(stage.gin_files) | {"initial_checkpoint_path": None}
        if self.study.toy:
            files = {
                "mixture_or_task_name": toy.TRAIN,
                "validation_file": toy.VALIDATION,
                "pretrained_model": toy.MODEL,
            }
            settings |= {name: os.fspath(self.data / file) for name, file in files.items()}
        if self.study.collection:
            settings["mixture_or_task_name"] = os.fspath(self.data / short_tasks.TRAIN)
        settings |= self.study.settings | stage.settings | self.overrides | fixed
        if self.asks_held_out:
            settings["eval_period"] = _AT_THE_END_ALONE
        return Recipe.from_settings(settings | {"model_dir": os.fspath(folder)})

    def _replicate(self, name: str, seed: int) -> Replicate:
        arm, recipes = self.study.arms[name], list[Recipe]()
        for stage in arm.stages or self.study.stages:
            before = recipes[-1] if recipes else self.shared
            start = {"initial_checkpoint_path": before.model_dir} if before else {}
            folder = self.out / "runs" / f"{name}-{seed}" / stage
            fixed = arm.settings | {"strategy": arm.strategy, "random_seed": seed, **start}
            if arm.near_copies:
                fixed["mixture_or_task_name"] = os.fspath(self.data / short_tasks.WITH_COPIES)
            recipes.append(self._recipe(self.study.stages[stage], folder, **fixed))
        return Replicate(name, seed, tuple(recipes))

    def chosen(self, names: Sequence[str]) -> list[Replicate]:
        known = {replicate.name: replicate for replicate in self.replicates}
        if unknown := [name for name in names if name not in known]:
            raise CoatError(f"The study has no {unknown[0]}, only {', '.join(known)}.{did_you_mean(unknown[0], known)}")
        return [known[name] for name in names]

    def evaluation_folder(self, name: str) -> Path:
        return self.out / "evaluations" / name

    @property
    def asks_held_out(self) -> bool:
        return self.study.evaluation.held_out and not self.study.evaluation.tasks

    @property
    def tasks(self) -> list[str]:
        return list(self.study.evaluation.tasks) or [os.fspath(self.data / toy.TEST_CONCEPTS)]

    @property
    def control_task(self) -> str | None:
        generated = os.fspath(self.data / toy.VALIDATION_CONCEPTS) if self.study.toy and self.shared else None
        return self.study.evaluation.control or generated
