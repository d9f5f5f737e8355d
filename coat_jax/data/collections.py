"""Instruction collections: the rows of many tasks, where a row's task is its concept and may have an instruction."""

import dataclasses
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

from coat_jax.data import field_names
from coat_jax.data.readers.records import Doubts, Record
from coat_jax.data.readers.rows import read_records
from coat_jax.data.task_file import TaskSpec
from coat_jax.errors import CoatError

_TASKS = ("task", "task_name", "task_id")
_INSTRUCTIONS = ("definition", "task_definition", "instruction")
_ROWS_READ = 2000


def is_task(record: Record) -> bool:
    """Whether it is a whole task in the layout of Natural-Instructions."""
    return "definition" in record.fields and isinstance(record.fields.get("instances"), list)


def task_files(folder: Path) -> list[Path]:
    """The JSON files in a folder and below it, without hidden ones."""
    files = sorted(folder.rglob("*.json"))
    return [file for file in files if not any(part.startswith(".") for part in file.relative_to(folder).parts)]


def _first(value: Any) -> Any:
    return next(iter(value), "") if isinstance(value, list) else value


def read_tasks(folder: Path, encoding: str | None) -> Iterator[Record]:
    """A row for each instance of the folder's tasks."""
    doubts, names = Doubts(), dict[str, Path]()
    for file in task_files(folder):
        task = next(read_records(file, encoding=encoding), None)
        if task is None or not is_task(task):
            raise CoatError(
                f"{folder} is read as a folder of Natural-Instructions tasks, but {file} has no Definition and "
                "Instances. Move that file, or name one file in place of the folder."
            )
        if names.setdefault(file.stem, file) != file:
            raise CoatError(f"{names[file.stem]} and {file} are two tasks of one name. Remove or rename one.")
        about = {"task": file.stem, "definition": _first(task.fields["definition"])}
        for number, instance in enumerate(task.fields["instances"], 1):
            row = Record.of(f"{file}, instance {number}", instance)
            if row.fields.get("input") == "" or _first(row.fields.get("output")) == "":
                doubts.note(row.where, "the input or the output is empty", "Such an instance is left out.")
            else:
                yield dataclasses.replace(row, fields=row.fields | about | {"id": f"{file.stem}-{number}"})
    doubts.report()


def as_collection(records: Iterable[Record], spec: TaskSpec) -> dict[str, str]:
    """The fields of the `task`, and of its `instruction` if it has one. Empty unless the rows are of several tasks.

    An instruction that differs within a task, or stands beside an empty input, is a row's own, and so is its input.
    """
    instructions: dict[str, set[str]] = {}
    task = instruction = None
    for number, record in enumerate(records):
        if number == 0:
            names = field_names.guess_names(record, spec)
            task = next((name for name in _TASKS if isinstance(record.fields.get(name), str)), None)
            if task is None or names.get("concept", task if not spec.concept else None) != task:
                return {}
            instruction = next((name for name in _INSTRUCTIONS if name in record.fields), None)
            without = Record(record.where, {name: one for name, one in record.fields.items() if name != instruction})
            text = field_names.guess_names(without, spec).get("input", instruction)
        instruction = instruction if text != instruction and record.fields.get(text or "") else None
        instructions.setdefault(str(record.fields.get(task or "")), set()).add(
            str(record.fields.get(instruction or ""))
        )
        if number >= _ROWS_READ and len(instructions) > 1:
            break
    if task is None or len(instructions) < 2:
        return {}
    is_shared = all(len(some) == 1 for some in instructions.values())
    return {"task": task, "instruction": instruction} if instruction and is_shared else {"task": task}
