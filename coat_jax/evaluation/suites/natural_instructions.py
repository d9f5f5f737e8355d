"""Natural-Instructions (Wang et al., 2022): a task's instances under its instruction."""

import functools
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from coat_jax.data.copies import copy_key
from coat_jax.data.readers.files import shipped_table
from coat_jax.data.readers.rows import read_records, suffix_of
from coat_jax.errors import CoatError
from coat_jax.evaluation.official import CROSS_LINGUAL_ROUGE_L
from coat_jax.evaluation.suites.files import Folders, layout_of, prepared_tfds
from coat_jax.evaluation.task import ANSWER_METRICS, NATURAL_INSTRUCTIONS, EvaluationTask, Item
from coat_jax.text.words import words


def _table() -> dict[str, Any]:
    return shipped_table("evaluation/natural_instructions.yaml")


def task_name(file_name: str) -> str:
    """Upstream's numbers are prefixes of each other, and its names hold dots and hyphens.

    >>> task_name("task1529_scitail1.1_classification"), task_name("mine")
    ('ni_task1529', 'mine')
    """
    return f"ni_{match[1]}" if (match := re.match(r"(task\d+)_", file_name)) else file_name


def known_tasks() -> dict[str, str]:
    """Upstream's name of each task that is known here by name."""
    return {task_name(name): name for name in _table()["sha256"]}


def groups() -> dict[str, list[str]]:
    """Our groups of tasks; the paper doesn't list its own."""
    listed = {name: [f"ni_task{int(n):03}" for n in numbers.split()] for name, numbers in _table()["groups"].items()}
    return {NATURAL_INSTRUCTIONS: listed["ni_english"] + listed["ni_non_english"], **listed}


def answers_stand_in(instruction: str, references: Iterable[Sequence[str]]) -> bool:
    """Whether each instance has a reference that is in the instruction as whole words, case and punctuation aside."""
    text = f" {' '.join(words(instruction))} "
    return all(any(f" {' '.join(words(one))} " in text for one in answers) for answers in set(map(tuple, references)))


def _texts(value: Any) -> list[str]:
    """Older revisions have a string where newer ones have a list."""
    return [text.strip() for text in (value if isinstance(value, list) else [value]) if text.strip()]


def _metrics(name: str, languages: Sequence[str]) -> tuple[str, ...]:
    """The official exact match is the score. The official ROUGE-L is another in the cross-lingual track."""
    if name in known_tasks():
        cross_lingual = name.removeprefix("ni_task") in _table()["cross_lingual"].split()
    else:
        cross_lingual = any(language != "English" for language in languages)
    return ("ni_exact_match", CROSS_LINGUAL_ROUGE_L if cross_lingual else "ni_rouge_l", *ANSWER_METRICS)


def _task(name: str, about: Mapping[str, Any], instances: Sequence[Mapping[str, Any]], where: str) -> EvaluationTask:
    with layout_of("Natural-Instructions", where):
        instruction = _texts(about["definition"])[0]
        metrics = _metrics(name, _texts(about.get("output_language") or []))
    read = []
    for number, instance in enumerate(instances, 1):
        with layout_of("Natural-Instructions", f"{where}, instance {number}"):
            read.append((str(instance.get("id", number)), instance["input"].strip(), _texts(instance["output"])))
            if not read[-1][2]:
                raise ValueError("its output is empty")
    all_references = [references for _, _, references in read]
    closed = answers_stand_in(instruction, all_references)
    labels = sorted({one for references in all_references for one in references}) if closed else []
    rows = [
        Item(row_id, copy_key(text), {"input": text, "references": references, "labels": labels})
        for row_id, text, references in read
    ]
    return EvaluationTask(
        name=name,
        family=NATURAL_INSTRUCTIONS,
        dataset=name,
        samples=rows,
        pool=rows,
        metrics=metrics,
        instruction=instruction,
    )


def read_file(path: Path, encoding: str | None = None) -> EvaluationTask | None:
    """The task in a `.json` file of Natural-Instructions' layout; None for any other file."""
    if suffix_of(path) != ".json":
        return None
    first = next(read_records(path, encoding=encoding), None)
    if first is None or not {"definition", "instances"} <= first.fields.keys():
        return None
    name = task_name(path.name[: path.name.lower().rindex(".json")])
    return _task(name, first.fields, first.fields["instances"], str(path))


@functools.cache
def _tfds_instances() -> dict[str, list[dict[str, Any]]]:
    """TFDS has all tasks in one split of millions of rows, which is read once."""
    found: dict[str, list[dict[str, Any]]] = {name: [] for name in known_tasks()}
    for record in prepared_tfds("natural_instructions", "train") or ():
        found.get(task_name(record.fields["task_name"]), []).append(record.fields)
    return found


def built_in(name: str, folders: Folders) -> EvaluationTask:
    """A task by its name here, such as `ni_task020`."""
    number = name.removeprefix("ni_")
    if path := folders.find(f"natural_instructions/tasks*/{number}_*.json"):
        if task := read_file(path):
            return task
        raise CoatError(f"{path} isn't a Natural-Instructions task: it needs a Definition and Instances.")
    if instances := _tfds_instances().get(name):
        return _task(name, instances[0], instances, f"{name} in TFDS")
    raise folders.missing(f"natural_instructions/tasks/{number}_*.json", "natural_instructions")
