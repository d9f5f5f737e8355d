"""Carries a study out. Every run and evaluation resumes by itself, so the study keeps no record of its progress."""

import contextlib
import dataclasses
import logging
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data.readers.rows import DATA_SUFFIXES
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.evaluation.catalogue import Reading, find_tasks
from coat_jax.evaluation.prompts import Protocol
from coat_jax.evaluation.run import evaluate
from coat_jax.evaluation.suites import own
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.task import CONCEPT, EvaluationTask
from coat_jax.models.loading import open_model
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.storage.formats import changed_settings
from coat_jax.storage.outputs import Folder
from coat_jax.storage.run_folder import METRICS, RunFolder
from coat_jax.study import report, short_tasks
from coat_jax.study.design import SHARED, Design, Replicate
from coat_jax.study.findings import Control, Findings
from coat_jax.study.spec import UNTRAINED
from coat_jax.study.toy import make_toy
from coat_jax.training.data import RatedSource, training_sources
from coat_jax.training.embedded import train
from coat_jax.training.recipe import Recipe, default_settings

logger = logging.getLogger(__name__)

# A lone run may change these as it goes. An arm that did would be compared with others after different training.
_SCHEDULE = ("train_steps", "patience", "eval_period", "fit_to_data")


class StudyFolder(Folder):
    holds, manifest = "a study", "study.json"


def _label(setting: str, stage: str) -> str:
    return f"{setting.upper()} of the stage {stage}"


def _schedules(design: Design) -> dict[str, Any]:
    """Each stage's, as it was asked for. One that is to be fitted to the data is None."""
    return {
        _label(name, Path(recipe.model_dir).name): (
            None if recipe.fit_to_data and name not in recipe.given else getattr(recipe, name)
        )
        for replicate in design.replicates
        for recipe in replicate.recipes
        for name in _SCHEDULE
    }


def common_files(design: Design) -> contextlib.AbstractContextManager[None]:
    """Processes that work on different arms take turns at the manifest, the data and the shared model."""
    return StudyFolder(design.out).locked("working on what the arms share in", wait=True)


def record(design: Design) -> None:
    content = {"study": design.study.model_dump(), "overrides": design.overrides, "schedules": _schedules(design)}
    StudyFolder(design.out).write_manifest(content)


def claim(design: Design) -> None:
    """Makes the folder this study's. Once an arm has a checkpoint, only a finished study is recorded anew."""
    folder, now = StudyFolder(design.out), _schedules(design)
    with common_files(design):
        earlier = folder.read_manifest()["schedules"] if folder.exists() else {}
        if not any(RunFolder(run).steps() for run in design.out.glob("runs/*-*/*")):
            record(design)
            return
    # A stage that is new has nothing to differ from.
    stages, usual = {name.rpartition(" ")[2] for name in earlier}, default_settings()
    defaults = now | {_label(name, stage): usual[name] for stage in stages for name in _SCHEDULE}
    if changed := changed_settings(earlier, now, defaults):
        name, (then, value) = next(iter(changed.items()))
        raise CoatError(
            f"{design.out} has arms that were trained when {name} was {then}, and it is now {value}. "
            "Restore it, or use a new folder."
        )


def continued(recipe: Recipe, design: Design) -> Recipe:
    """The recipe as its run knows it, which names its start by where the study's folder was then.

    Refuses a run whose start has since been trained further.
    """
    folder, start = RunFolder(recipe.model_dir), recipe.initial_checkpoint_path
    if not (folder.exists() and folder.steps()):
        return recipe
    manifest = folder.read_manifest()
    if start and RunFolder(start).exists():
        then, now = Path(manifest["started_from"]).name, RunFolder(start).best_checkpoint().name
        if then != now:
            raise CoatError(
                f"{folder.path} started from {then} of {start}, whose best is now {now}. Move that run and its "
                "evaluation out of the study, to have them made again."
            )
    moved = {}
    for name in ("initial_checkpoint_path", "pretrained_model"):
        path, old = Path(getattr(recipe, name) or ""), manifest["recipe"][name] or ""
        if path.is_relative_to(design.out) and Path(old).match(str(path.relative_to(design.out))):
            moved[name] = old
    return recipe.changed(**moved)


def _seconds_trained(replicate: Replicate) -> float:
    """Of picking and of gradient steps, with the compiling that they waited for."""
    updates = [row for recipe in replicate.recipes for row in RunFolder(recipe.model_dir).log(METRICS).rows()]
    return float(sum(row["selection_seconds"] + row["step_seconds"] for row in updates))


class Conductor:
    """Finds all of a study's data first, so that nothing missing comes to light after hours of training.

    `train` runs one recipe, and `on_answers` gets an evaluation's progress.
    """

    def __init__(
        self,
        design: Design,
        train: Callable[[Recipe], object] = train,
        on_answers: OnProgress = ignore_progress,
    ) -> None:
        self._design, self._train, self._on_answers = design, train, on_answers
        claim(design)
        recipes = [recipe for replicate in design.replicates for recipe in replicate.recipes]
        self._folders = Folders(recipes[-1].data_dir)
        with common_files(design):
            if design.study.toy:
                make_toy(design.study.toy, design.data)
            if design.study.collection:
                short_tasks.make_training_files(design.study.collection, self._folders, design.data)
        by_data = {tuple(one.data_names): one for one in filter(None, [design.shared, *recipes])}
        sources = {names: training_sources(recipe) for names, recipe in by_data.items()}
        self._tasks = self._test_tasks(recipes[-1], sources[tuple(recipes[-1].data_names)])
        self._control_tasks = self._find([design.control_task]) if design.control_task else []
        if self._control_tasks and [CONCEPT in task.conditions for task in self._control_tasks] != [True]:
            raise CoatError(f"The control, {design.control_task}, must be one task with concepts: set its `concept`.")

    def _test_tasks(self, last: Recipe, sources: Sequence[RatedSource]) -> list[EvaluationTask]:
        study = self._design.study
        if self._design.asks_held_out:
            if last.held_out_concepts:
                raise CoatError("Each seed would hold out other concepts. Name the test's file with --tasks.")
            return [own.held_out(Path(one.name).stem, one.source) for one in sources]
        if study.collection and not study.evaluation.tasks:
            return short_tasks.unseen_tasks(study.collection, self._folders)
        return self._find(self._design.tasks)

    def _reading(self, name: str) -> Reading:
        """A data file is read as the last stage's is, with its instruction. A task file has settings of its own."""
        design, path = self._design, Path(name)
        if path.is_relative_to(design.data):
            return Reading(options=DataOptions(concept=CONCEPT))
        is_data = path.suffix.lower() in DATA_SUFFIXES
        options = design.replicates[-1].recipes[-1].data if is_data else DataOptions()
        return Reading(
            options=dataclasses.replace(options, validation_file=None, concept=design.study.evaluation.concept)
        )

    def _find(self, names: Sequence[str]) -> list[EvaluationTask]:
        return find_tasks(names, self._folders, self._reading)

    def _evaluate(self, run: str, tasks: Sequence[EvaluationTask], name: str) -> dict[str, Any]:
        logger.info("Evaluating %s.", name)
        model, wanted = open_model(run), self._design.study.evaluation
        return evaluate(
            model,
            tasks,
            self._design.evaluation_folder(name),
            Protocol(k=wanted.k, limit=wanted.limit, prompt_format=model.prompt_format),
            name=name,
            max_target_tokens=wanted.max_target_tokens,
            on_progress=self._on_answers,
            allow_unknown=self._design.replicates[-1].recipes[-1].allow_unknown,
        )

    def _run(self, recipe: Recipe) -> None:
        logger.info("Training %s.", recipe.model_dir)
        self._train(continued(recipe, self._design))

    def control(self) -> Control | None:
        """Trains the shared model, and asks it about the validation concepts. No test task is touched."""
        if (shared := self._design.shared) is None:
            return None
        with common_files(self._design):
            self._run(shared)
            if not self._control_tasks:
                return None
            # Named after the checkpoint, so that the shared model may be trained further until the control holds.
            step = RunFolder(shared.model_dir).best_checkpoint().name.rpartition("_")[2]
            (task,) = self._evaluate(shared.model_dir, self._control_tasks, f"control-{step}")["tasks"].values()
        return Control.of(task["conditions"], self._design.study.evaluation.control_points)

    def replicates(self, names: Sequence[str]) -> None:
        """Trains and evaluates the named ones, such as "coat-1". Call `control` first."""
        for replicate in self._design.chosen([names] if isinstance(names, str) else names):
            for recipe in replicate.recipes:
                self._run(recipe)
            self._evaluate(replicate.recipes[-1].model_dir, self._tasks, replicate.name)

    def finish(self, control: Control | None) -> Findings:
        """Trains and evaluates all that is left, and writes the results and the report."""
        design = self._design
        self.replicates([replicate.name for replicate in design.replicates])
        arms = {arm: [one.name for one in design.replicates if one.arm == arm] for arm in design.study.arms}
        if design.shared:
            self._evaluate(design.shared.model_dir, self._tasks, SHARED)
        if design.study.untrained:
            self._evaluate(design.replicates[0].recipes[0].pretrained_model, self._tasks, UNTRAINED)
            arms = {UNTRAINED: [UNTRAINED], **arms}
        seconds = {one.name: _seconds_trained(one) for one in design.replicates}
        findings = Findings(design, arms, control, seconds)
        with common_files(design):
            record(design)
            report.write(findings, design.out)
        return findings


def run_study(design: Design) -> Findings:
    """The whole study. Where the control fails, it goes on, and its findings say that they are uninformative."""
    conductor = Conductor(design)
    return conductor.finish(conductor.control())
