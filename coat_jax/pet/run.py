"""A whole PET run, from a task and its rows to a folder of results. The same call resumes it."""

import dataclasses
import logging
import os
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from coat_jax.devices.inventory import log_devices
from coat_jax.errors import CoatError
from coat_jax.models.families import load_sentence_model
from coat_jax.pet.general_task import as_yaml
from coat_jax.pet.modelling.language_models import LanguageModel, save_language_model
from coat_jax.pet.outputs import report, results
from coat_jax.pet.predict import NOTES_KEY
from coat_jax.pet.rows import Row, keys_of
from coat_jax.pet.settings import PetSettings
from coat_jax.pet.splits import Data
from coat_jax.pet.stages import folder as files
from coat_jax.pet.stages.check import checked_plan, describe
from coat_jax.pet.stages.ensemble import unlabeled_scores
from coat_jax.pet.stages.familiar import Familiar
from coat_jax.pet.stages.folder import OUTPUT_FORMAT, PetFolder
from coat_jax.pet.stages.pipeline import PetOutcome, Pipeline
from coat_jax.pet.stages.plan import RunPlan
from coat_jax.pet.stages.runner import StageRunner
from coat_jax.pet.task import Task
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.storage.files import StrPath, replacing, write_whole
from coat_jax.storage.formats import Json
from coat_jax.storage.identity import Identity, record
from coat_jax.storage.migrations import edition_entry, has_first_defaults
from coat_jax.storage.paths import lasting_name

logger = logging.getLogger(__name__)


def _write_outputs(folder: PetFolder, plan: RunPlan, outcome: PetOutcome, model: str, scored: Sequence[Row]) -> Json:
    """`scored` are the test rows, with the labels that count."""
    task, data = plan.task, plan.data
    last = outcome.generations[-1] if outcome.generations else None
    if last and data.unlabeled:
        scores_NC = last.scale * unlabeled_scores(last.members)
        folder.write_lines(files.UNLABELED, results.predictions(task, data.unlabeled, scores_NC, data.unlabeled))
    if last and not plan.students:
        untrained = files.PRETRAINED if plan.pretraining else None
        members = [
            {"pair": member.pair, "weight": member.weight, "folder": stage.weights or untrained}
            for member, (stage, _) in zip(last.members, plan.members[last.number], strict=False)
        ]
        ensemble: Json = {"trained": last.trained, "members": [] if plan.distills else members}
        if last.probe:
            ensemble["scale"] = 1.0 if plan.distills else last.scale
            if familiar := Familiar.of(plan.settings.embedder[-1], data.labeled):
                with replacing(folder.path / files.FAMILIAR) as file:
                    np.savez(file, allow_pickle=False, **familiar._asdict())
            with replacing(folder.path / files.PROBE) as file:
                np.savez(file, allow_pickle=False, **last.probe._asdict())
            ensemble["embedder"] = {
                "models": list(map(lasting_name, plan.settings.embedder)),
                "digests": [load_sentence_model(name).digest() for name in plan.settings.embedder],
                "weight": last.members[-1].weight,
                "tuned": plan.embedding[0].weights,
            }
        folder.write(files.ENSEMBLE, ensemble)
    predicted = []
    if data.test:
        final = outcome.classifiers or ([last.test_NC] if last else outcome.baselines)
        predicted = results.predictions(task, data.test, final[0], scored)
        folder.write_lines(files.PREDICTIONS, predicted)
    summary = results.summarise(task, scored, outcome, predicted) | {
        "model": model,
        "chosen": outcome.vote and {"embedders": list(plan.settings.embedder), **dataclasses.asdict(outcome.vote)},
        "rows": {"labeled": len(data.labeled), "unlabeled": len(data.unlabeled), "test": len(data.test)},
        "test_copies": sum(one.label != row.label for one, row in zip(scored, data.test, strict=True)),
        "settings": plan.settings.model_dump(mode="json"),
    }
    folder.write(files.RESULTS, summary)
    write_whole(folder.path / files.REPORT, report.as_page(summary, Path(folder.path)).encode())
    return summary


def _input_identities(model: LanguageModel, task: Task, described: Json, data: Data) -> dict[str, Identity]:
    running = {"model": model.identity(), "mask": model.tokenizer.mask, "dtype": model.config.dtype}
    # Labels and texts are numbered in the order in which the task's mappings name them.
    ordered = {"task": described, "labels": task.label_names, "texts": list(task.text_fields)}
    return {
        "model": Identity("PET model", running),
        "task": Identity("PET task", ordered),
        **{f"{name} rows": Identity("PET rows", {"rows": list(rows)}) for name, rows in vars(data).items()},
    }


def run_pet(
    task: Task,
    data: Data,
    model: StrPath,
    out: StrPath,
    settings: PetSettings,
    *,
    tokenizer: str | None = None,
    reuse: Sequence[StrPath] = (),
    on_progress: OnProgress | None = None,
    write_task: bool = False,
) -> Json:
    """Checks everything, trains what isn't finished in `out` or in a folder of `reuse`, and gives the results.

    `write_task` leaves the task in `out`, as a file to edit.
    """
    folder, reusable = PetFolder(out), [PetFolder(path) for path in reuse]
    folder.require_ours_or_free()
    if absent := [other.path for other in reusable if not other.exists()]:
        raise CoatError(f"{absent[0]} isn't the folder of a PET run, so nothing in it can be reused.")
    earlier = folder.read_manifest() if folder.exists() else {}
    settings = settings.resuming(earlier["settings"]) if earlier else settings
    first_defaults = has_first_defaults(earlier)
    plan, model_files, scored = checked_plan(task, data, model, tokenizer, settings, first_defaults)
    settings = plan.settings
    logger.info("%s", describe(plan, model_files.family))
    log_devices(jax.local_devices())
    # "auto" and "fastest" may mean another type on another machine.
    same_choice = earlier and earlier["settings"]["dtype"] == settings.dtype
    dtype = earlier.get("dtype", settings.dtype) if same_choice else settings.dtype
    language_model = model_files.load(dtype, settings.batch_tokens)
    described = record(task, without={"splits", "obtain", "description", "examples", "encoding", "preset"})
    inputs = _input_identities(language_model, task, described, data)
    notes = {"task": described, "settings": settings.model_dump(mode="json")}

    def save(trained: LanguageModel, path: Path) -> None:
        in_config = {NOTES_KEY: OUTPUT_FORMAT.stamped(notes)}
        save_language_model(trained, path, labels=task.label_names, max_length=settings.max_length, notes=in_config)

    common = {"model": inputs["model"], "texts": list(task.text_fields), "max_length": settings.max_length}
    identity = Identity("PET run", common)
    manifest = {
        "model": lasting_name(model),
        "tokenizer": tokenizer and lasting_name(tokenizer),
        "dtype": language_model.config.dtype,
        **notes,
        **edition_entry(first_defaults),
        "weights": inputs["model"].parts["model"].key,
        "trained_on": sorted(keys_of(data.labeled)),
    }
    with folder.opened(manifest, inputs):
        if write_task and not (folder.path / files.TASK).exists():
            write_whole(folder.path / files.TASK, as_yaml(task).encode())
        runner = StageRunner(plan, language_model, identity, folder, reusable, save, on_progress or ignore_progress)
        return _write_outputs(folder, plan, Pipeline(runner).run(), os.fspath(model), scored)
