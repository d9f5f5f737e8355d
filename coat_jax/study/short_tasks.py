"""The material of a study of real tasks: short rows of Natural-Instructions, without their instructions."""

import dataclasses
import json
import random
from collections.abc import Iterator, Sequence
from pathlib import Path

from coat_jax.data.generator.rows import json_lines, write_lines
from coat_jax.errors import CoatError
from coat_jax.evaluation.suites import natural_instructions
from coat_jax.evaluation.suites.files import Folders
from coat_jax.evaluation.task import EvaluationTask, Item
from coat_jax.study.spec import Collection

TRAIN, WITH_COPIES = "train.jsonl", "train_with_copies.jsonl"
_MADE_FROM = "collection.json"


def _task(collection: Collection, number: int, folders: Folders) -> EvaluationTask:
    """Its score is ROUGE-L, which gives a written answer credit for being partly right."""
    task = natural_instructions.built_in(f"ni_task{number:03}", folders)
    rows = [
        row
        for row in task.samples[: collection.rows_a_task]
        if 0 < len(row.fields["input"].split()) <= collection.max_input_words
        and len(row.fields["references"][0].split()) <= collection.max_target_words
    ]
    if not rows:
        raise CoatError(f"No row of {task.name} is short enough. Leave it out, or allow more words.")
    exact_match, rouge_l, *_ = task.metrics
    return dataclasses.replace(task, samples=rows, pool=rows, instruction="", metrics=(rouge_l, exact_match))


def unseen_tasks(collection: Collection, folders: Folders) -> list[EvaluationTask]:
    return [_task(collection, number, folders) for number in collection.test]


def near_copy(text: str, rng: random.Random) -> str:
    """With two words typed twice, or one three times.

    >>> near_copy("Who wrote the letter?", random.Random(1))
    'Who Who wrote the letter? letter?'
    """
    words = text.split()
    for _ in range(2):
        place = int(rng.random() * len(words))
        words.insert(place, words[place])
    return " ".join(words)


def _row(task: EvaluationTask, row: Item, name: object, text: str) -> dict[str, str]:
    return {"id": f"{task.name}-{name}", "task": task.name, "input": text, "target": row.fields["references"][0]}


def _copies(collection: Collection, tasks: Sequence[EvaluationTask]) -> Iterator[dict[str, str]]:
    rng = random.Random(0)
    for task in tasks:
        for number, row in enumerate(task.samples[: collection.copied_rows]):
            for copy in range(collection.copies):
                yield _row(task, row, f"{number}-copy{copy}", near_copy(row.fields["input"], rng))


def make_training_files(collection: Collection, folders: Folders, folder: Path) -> None:
    """Fills `folder`, unless it is whole already."""
    record, made_from = folder / _MADE_FROM, collection.model_dump(mode="json", exclude={"test"})
    if record.exists():
        if json.loads(record.read_bytes()) != made_from:
            raise CoatError(f"{folder} was made from other `collection` settings. Restore them, or use a new folder.")
        return
    tasks = [_task(collection, number, folders) for number in collection.train]
    rows = [_row(task, row, number, row.fields["input"]) for task in tasks for number, row in enumerate(task.samples)]
    write_lines(json_lines(rows), folder / TRAIN, overwrite=True)
    write_lines(json_lines([*rows, *_copies(collection, tasks)]), folder / WITH_COPIES, overwrite=True)
    write_lines([json.dumps(made_from)], record)
