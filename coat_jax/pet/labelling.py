"""What `coat pet predict` does: reads files and lone texts, labels them, and scores those that have a label."""

import os
from collections.abc import Sequence

import numpy as np

from coat_jax.data.readers.files import named_file
from coat_jax.data.readers.rows import names_a_file
from coat_jax.data.task_source import DataOptions
from coat_jax.errors import CoatError
from coat_jax.pet.outputs import results
from coat_jax.pet.predict import Predictor
from coat_jax.pet.rows import Row, read_rows, text_record, to_row, unscored_if_among
from coat_jax.pet.splits import Files
from coat_jax.pet.stages.folder import PREDICTIONS, RESULTS, PetFolder
from coat_jax.pet.stages.pipeline import Generation, PetOutcome
from coat_jax.pet.task import Task, make_task
from coat_jax.progress import OnProgress, ignore_progress
from coat_jax.storage.formats import Json


def read_by(task: Task, options: DataOptions) -> Task:
    """The task with the fields and the encoding that the options name in place of its own."""
    named = dict(zip(task.text_fields, (options.input_field, options.context_field), strict=False))
    changes: Json = {"texts": {place: named.get(place) or fields for place, fields in task.text_fields.items()}}
    changes |= {"label": options.target_field or task.label, "encoding": options.encoding or task.encoding}
    return make_task(task.model_dump() | changes, task.name)


def read_inputs(task: Task, inputs: Sequence[str], files: Files, limit: int | None = None) -> list[Row]:
    """The rows of the inputs, then the unlabelled and the test file's. With none of them, the task's test rows."""
    rows: list[Row] = []
    for number, item in enumerate(inputs, 1):
        if names_a_file(item):
            rows += read_rows(task, named_file(item), labels=False)
        else:
            rows.append(to_row(task, text_record(task, item, f"Input {number}"), len(rows) + 1))
    if files.unlabeled:
        rows += files.read(task, "unlabeled", labels=False)
    if not (rows or files.test or task.splits):
        raise CoatError("There is nothing to label. Give files or texts, or --test to score a labelled file.")
    return rows + (files.read(task, "test")[:limit] if files.test or not rows else [])


def label_rows(
    predictor: Predictor,
    rows: Sequence[Row],
    out: str | os.PathLike[str] | None = None,
    on_progress: OnProgress = ignore_progress,
) -> tuple[list[Json], Json]:
    """The predictions and the results, which are also written into `out` if it is given."""
    folder, done = PetFolder(out) if out else None, 0.0
    if folder:
        if taken := [name for name in (PREDICTIONS, RESULTS) if (folder.path / name).exists()]:
            raise CoatError(f"{folder.path} already holds {taken[0]}. Name a new folder, or remove it first.")
        folder.path.mkdir(parents=True, exist_ok=True)

    def tick(count: float) -> None:
        nonlocal done
        done += count
        on_progress(int(done), len(rows) * len(predictor.voters), "")

    members = predictor.members(rows, tick)
    if predictor.voters[0].pair is None:
        scores_NC, outcome = members[0].test_NC, PetOutcome(classifiers=[members[0].test_NC])
    else:
        generation = Generation(0, 0, np.arange(len(rows)), members, trained=predictor.trained)
        scores_NC, outcome = results.ensemble_scores(generation), PetOutcome(generations=[generation])
    scored = unscored_if_among(rows, predictor.trained_on)
    predictions = results.predictions(predictor.task, rows, scores_NC, scored)
    summary: Json = results.summarise(predictor.task, scored, outcome, predictions) | {"generations": []}
    if folder:
        folder.write_lines(PREDICTIONS, predictions)
        folder.write(RESULTS, summary)
    return predictions, summary
