"""What keeps a study's folder to one experiment, however often and from wherever it is resumed."""

import contextlib
from pathlib import Path
from typing import Any

from coat_jax.errors import CoatError
from coat_jax.storage.folder import Folder
from coat_jax.storage.formats import changed_settings
from coat_jax.storage.run_folder import RunFolder
from coat_jax.study.design import Design
from coat_jax.training.recipe import Recipe, default_settings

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
